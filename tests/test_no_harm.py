"""What the commands leave alone: the user's files, and the user's privacy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ffexport.profile.cli import main as ffprofile
from ffreport.seal import MARK
from fftrain.cli import main as fftrain

QUICK = "digits", "--model", "d16", "--epochs", 1


@pytest.fixture
def model(checkpoint_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(checkpoint_of("energy"), "model.pt"))


@pytest.mark.parametrize("name", ["train.py", "notes", "mine.pt", "weights.pt"])
def test_training_replaces_no_file_but_a_checkpoint(cli, model, name):
    torch.save({"weight": torch.zeros(1)}, name) if name == "weights.pt" else Path(name).write_text("mine")
    before = Path(name).read_bytes()
    assert "stays as it is" in cli.error(fftrain, *QUICK, "-o", name)
    assert Path(name).read_bytes() == before


def test_training_finds_other_names_for_its_side_files(cli, model):
    names = "model.previous.pt", "model.pt.resume", "model.pt.resume.old"
    for name in names:
        Path(name).write_text(name)
    before = model.read_bytes()
    cli.json(fftrain, "digits", "--model", model, "--epochs", 1)
    assert {path.read_bytes() for path in Path().iterdir()} >= {before, *map(str.encode, names)}
    assert model.read_bytes() != before


@pytest.mark.parametrize("command", ["ffprofile", "fftrain"])
def test_a_report_replaces_only_an_untouched_report(cli, model, command):
    page = Path("page.html")
    arguments = (fftrain, *QUICK, "--report") if command == "fftrain" else (ffprofile, model, "--target", "rpi", "-o")
    cli.json(ffprofile, model, "--target", "pico", "-o", page)
    ours = page.read_bytes()
    for content in (b"<p>mine</p>", ours + b"more", ours.replace(b"<main>", b"<main>a note"))[command == "fftrain" :]:
        page.write_bytes(content)
        refused = cli(*arguments, page)
        assert refused.exit_code and "stays as it is" in refused.stderr and page.read_bytes() == content
    page.write_bytes(ours)
    cli.json(*arguments, page)
    assert page.read_bytes() != ours and len(list(Path().glob("*.html"))) == 1


def test_a_report_without_a_checksum_is_kept(cli, model):
    cli.json(ffprofile, model, "--target", "pico", "-o", "page.html")
    Path("page.html").write_bytes(unsealed := Path("page.html").read_bytes().rpartition(MARK)[0])
    cli.json(ffprofile, model, "--target", "pico", "-o", "page.html")
    assert Path("page.1.html").read_bytes() == unsealed and MARK in Path("page.html").read_bytes()


def offline(home, *arguments, **settings):
    """Run Python with no network, and without the setting that this process has. Return what it left at home."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("a process cannot be cut off from the network here")
    home.mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), **settings}
    subprocess.run(["unshare", "-n", sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return [path.name for path in home.rglob("*") if path.is_file() and "matplotlib" not in path.parts]


@pytest.mark.parametrize("way", ["export", "bundle", "import"])
def test_onnx_runtime_stores_nothing_for_its_maker(model, bundle_of, tmp_path, way):
    seven = Path(__file__).parents[1] / "examples/seven.png"
    arguments = {
        "export": ["-m", "ffexport", "--target", "rpi", model],
        "bundle": [bundle_of("energy"), "predict", seven, "--engine", "onnxruntime"],
        "import": ["-c", "import fftrain.models.importing.original"],
    }
    assert offline(tmp_path / "home", *arguments[way]) == []


def test_the_users_own_choice_of_telemetry_stands(tmp_path):
    program = "import os, ffruntime; assert os.environ['ORT_DISABLE_TELEMETRY'] == '0'"
    offline(tmp_path / "home", "-c", program, ORT_DISABLE_TELEMETRY="0")
