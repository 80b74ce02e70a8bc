"""fftrain, ffexport and ffprofile under an imitation of Windows. It shows the file rules, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
from ffexport.cli import main as ffexport
from ffexport.profile.cli import main as ffprofile
from fftrain.cli import main as fftrain

rows = "".join(f"{n % 2 + n / 999},{'猫犬'[n % 2]}\\n" for n in range(80))
Path("pets.csv").write_text("size,pet\\n" + rows, encoding="utf-8")
for seed, target in enumerate(["rpi", "pico"]):
    for command, line in [
        (fftrain, f"pets.csv --predict pet --model d8 --epochs 2 --seed {seed} --report train.html"),
        (ffexport, f"model.pt --target {target} --data pets.csv -o 猫"),
        (ffprofile, f"model.pt --target {target} -o profile.html"),
    ]:
        command(line.split(), standalone_mode=False)
"""


def test_the_commands_save_and_save_again_with_their_output_in_a_code_page(tmp_path):
    command = [sys.executable, Path(__file__).parent / "support/as_windows.py", PROGRAM]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="cp1252")
    assert run.returncode == 0, run.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"pets.csv", "model.pt", "train.html", "profile.html", "猫"}
    assert (tmp_path / "猫/CMakeLists.txt").is_file() and not (tmp_path / "猫/ffruntime").exists()
