"""The examples of learning on the device run, and show what they claim."""

import re
import runpy
import sys
from pathlib import Path


def run(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--small"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    output = capsys.readouterr().out
    first, second = (int(count) for count in re.findall(r"Generation [01]: (\d+) of", output))
    assert second < first / 3
    return output


def test_the_camera_adapts_to_its_room_and_is_taught_a_part(monkeypatch, capsys):
    output = run("camera.py", monkeypatch, capsys)
    assert "Kept" in output and int(re.search(r"finds (\d+) of 50", output)[1]) >= 40


def test_the_keyword_spotter_adapts_to_a_voice(monkeypatch, capsys):
    assert "Heard: hey wow yeah" in run("keywords.py", monkeypatch, capsys)
