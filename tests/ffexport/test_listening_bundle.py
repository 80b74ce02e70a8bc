"""What a bundle shows of listening: its README, its example, and its Arduino sketch."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import c_host
from c_host import STRICT, run, unpack
from c_listener import build_listener, bursts, listening_network, sound_network
from ffboards import load_board
from ffexport.writers.c import write_library
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.schema import Schema
from ffruntime.inputs.sound import LogMel

pytest_plugins = ["c_fixtures"]

ARDUINO = Path(c_host.__file__).parent / "arduino"
SOUND, CENTRED = LogMel.covering(0.5, 16000), LogMel(8000, 4000, 800, 400, bands=12)
MOTION = Preprocessing("series", (1, 40, 6), "float32", rate=62.5)


def files_of(network):
    return write_library(network, load_board("nano33ble"), "model", "one")


def build_sketch(builder, network, *options):
    """A function from the sensor's data, and the milliseconds that a pass takes, to the lines printed."""
    build_listener(builder, network)
    run("gcc", "-c", "src/ff_model.c", "-o", "model.obj", cwd=builder.folder)
    flags = "-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", "-Isrc", f"-I{ARDUINO}", *options
    run("g++", *flags, ARDUINO / "main.cpp", "model.obj", *builder.folder.glob("*.o"), "-o", "ino", cwd=builder.folder)

    def printed(data, pass_ms):
        done = subprocess.run([builder.folder / "ino", str(pass_ms)], input=data.tobytes(), capture_output=True)
        assert done.returncode == 0
        return done.stdout.decode().splitlines()

    return printed


def lines_of(builder, network, data, rate):
    events = build_listener(builder, network)(data).events
    assert len(events) > 3
    return [
        f"{network.task.labels[index]}, {int(100 * np.float32(confidence))}% sure, at ms {int(start * 1000 / rate)}"
        for index, start, _, confidence in events
    ]


@pytest.mark.parametrize("every", [1, 2], ids=["16 kHz", "8 kHz"])
def test_the_sketch_loses_no_sound_while_the_network_runs_and_says_if_it_must(plain, every):
    rate = 16000 // every
    network, pcm = sound_network(LogMel.covering(0.5, rate)), bursts(rate, 16)
    printed, hop_ms = build_sketch(plain, network), 1000 * network.task.events.hop // rate
    assert printed(pcm.repeat(every), hop_ms - 1) == lines_of(plain, network, pcm, rate)
    assert any("lost" in line for line in printed(pcm.repeat(every), 3 * hop_ms))


@pytest.mark.parametrize("revision", [1, 2])
def test_the_sketch_loses_no_row_of_the_motion_sensor(plain, revision):
    network, random = listening_network(MOTION, lasting=False, hold=0), np.random.default_rng(0)
    rows = np.repeat(random.normal(0, 2, (30, 6)), 50, axis=0).astype(np.float32)
    printed = build_sketch(plain, network, f"-DREVISION={revision}")
    events, lines = lines_of(plain, network, rows, 62.5), printed(rows, 79)
    assert lines[: len(events)] == events
    assert "the sensor failed" in lines[len(events)]  # as its stand-in does when the rows run out
    slow = printed(rows, 200)
    assert "% sure" in "".join(slow[next(at for at, line in enumerate(slow) if "lost" in line) :])


def test_the_sketch_shows_the_ranges_of_training_in_the_order_of_a_row():
    schema = Schema(ranges=(("a", -20.0, 39.0), ("b", 0.0, 1.0), ("c", -690.0, 640.0)))
    motion = Preprocessing("series", (1, 40, 3), "float32", columns=("c", "a", "b"), rate=50, schema=schema)
    sketch = str(files_of(listening_network(motion))["examples/listen/listen.ino"])
    assert re.findall(r"from (\S+) to (\d+)", sketch) == [("-690", "640"), ("-20", "39"), ("0", "1")]


def test_the_example_takes_pcm_through_the_front_end(plain):
    build_listener(plain, sound_network(SOUND))
    objects = plain.folder.glob("*.o")
    run("gcc", *STRICT, "-Isrc", "examples/main.c", "src/ff_model.c", *objects, "-lm", cwd=plain.folder)
    assert b"ff_model_listen(" in (plain.folder / "examples/main.c").read_bytes()
    assert run(plain.folder / "a.out").endswith(b"matches Python\n")


@pytest.mark.parametrize(
    ("network", "call"),
    [(sound_network(SOUND), "listen"), (listening_network(MOTION), "listen"), (sound_network(CENTRED), "vote")],
    ids=["sound", "motion", "centred sound"],
)
def test_the_readmes_loop_compiles(tmp_path, network, call):
    readme = (unpack(files_of(network), tmp_path) / "README.md").read_text()
    predict, listen = re.findall("```c\n(.*?)```", readme, re.DOTALL)[:2]
    (include, setup), (callback, loop) = predict.split("\n", 1), listen.split("\n\n", 1)
    yours = "int next_block(int16_t *, int), next_row(float *), next_sample(float *);"
    (tmp_path / "main.c").write_text(f"{include}\n{yours}\n{callback}\nvoid example(void) {{\n{setup}{loop}}}\n")
    run("gcc", *STRICT, "-Wno-unused-parameter", "-Isrc", "-c", "main.c", cwd=tmp_path)
    assert f"ff_model_{call}".encode() in run("nm", tmp_path / "main.o")
    assert ("has no front end" in readme) == (call == "vote") != (tmp_path / "examples/listen").exists()
