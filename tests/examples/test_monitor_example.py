"""The machine monitor runs, and shows what it claims."""

import re
import runpy
from pathlib import Path


def test_the_monitor_finds_the_bearing_before_and_after_a_new_normal(capsys, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/monitor.py"))
    example["main"](["--folder", str(tmp_path)], standalone_mode=False)
    output = capsys.readouterr().out
    shares = [int(odd) / int(seen) for odd, seen in re.findall(r"(\d+) of (\d+) windows", output)]
    assert [round(share, 1) for share in shares[1:3] + shares[4:]] == [1, 1, 1] and max(shares[0], shares[3]) < 0.06
    assert re.search(r"Worn: .*\(across .* Hz\)", output)
