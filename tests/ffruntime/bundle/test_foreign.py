"""An ONNX or TFLite file that is given to a command which cannot take it."""

import shutil

import numpy as np
import pytest

import ffruntime
import fftrain
from ffexport import export
from ffexport.cli import main as ffexport
from ffexport.profile.cli import main as ffprofile
from ffruntime.bundle.foreign import advice_for
from ffruntime.cli import main as ffrun
from fftrain.cli import main as fftrain_command


@pytest.mark.parametrize(
    ("source", "copy", "advice"),
    [
        ("model.onnx", "my net.bin", "`fftrain DATA --model 'my net.bin'`"),
        ("model.tflite", "net.pt", "ONNX or PyTorch model that it came from"),
        ("model.onnx", "energy/mine.onnx", "`fftrain DATA --model energy/mine.onnx`"),
        ("model.tflite", None, "energy INPUT`"),
        ("layers/2.onnx", None, "energy INPUT`"),
    ],
)
def test_every_command_names_the_right_one(cli, own_bundle, monkeypatch, source, copy, advice):
    folder = own_bundle()
    monkeypatch.chdir(folder.parent)
    path = shutil.copy(folder / source, copy) if copy else folder / source
    for command in (
        (ffexport, "--target", "rpi"),
        (ffprofile,),
        (ffrun, "status"),
        (fftrain_command,),
    ):
        assert advice in cli.error(*command, path), command
    for load in fftrain.load, ffruntime.load:
        with pytest.raises(ffruntime.FFError, match=r"fftrain DATA --model|whole folder"):
            load(path)


def test_a_c_library_is_called_one(cli, checkpoint_of, tmp_path):
    export(checkpoint_of("energy"), "nano33ble", tmp_path / "library")
    assert "it is a C library" in cli.error(ffrun, "eval", tmp_path / "library", "digits")


def test_other_files_get_no_advice(bundle_of, checkpoint_of, tmp_path):
    whole, random = (bundle_of("energy") / "model.onnx").read_bytes(), np.random.default_rng(0)
    for content in b"", b"a,b\n1,2\n", b"\x08" * 5000, b"\x0a" + b"\xff" * 20, whole[:-3000], random.bytes(9999):
        (tmp_path / "net.onnx").write_bytes(content)
        assert advice_for(tmp_path / "net.onnx") is None
    for path in checkpoint_of("energy"), tmp_path, tmp_path / "absent.onnx", "n" * 5000:
        assert advice_for(path) is None
