"""Small models that the tests share: each is trained and exported once."""

import functools
import gc
import json
import os
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ffexport
import fftrain
from ffruntime.data import load_dataset

torch.set_num_threads(1)
gc.freeze()  # or each full collection walks through all of PyTorch
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.devnull)  # no test may come to rely on downloaded weights

MODELS = {
    "energy": {"model": "16,24p,32"},
    "backprop": {"model": "16,24p,d32", "rule": "backprop"},
    "group": {"model": "20,30p,30k2", "rule": "group"},
    "hinton": {"model": "16p,32,d64", "rule": "hinton", "epochs": 12},
    "hinton-dense": {
        "model": "d96,d64",
        "rule": "hinton",
        "rule_options": {"overlay": "pixels", "norm": "length"},
        "epochs": 12,
    },
    "mfan": {"model": "d96,d64,d32", "rule": "mfan"},
}


@pytest.fixture(scope="session")
def digits():
    return load_dataset("digits")


@pytest.fixture(scope="session")
def checkpoint_of(tmp_path_factory):
    """The path of a checkpoint on digits, by its name in MODELS. Do not change the file."""

    @functools.cache
    def train(name):
        path = tmp_path_factory.mktemp(name) / "model.pt"
        fftrain.fit("digits", output=path, device="cpu", **{"epochs": 6, **MODELS[name]})
        return path

    return train


@pytest.fixture(scope="session")
def bundle_of(checkpoint_of):
    """The folder of that checkpoint's bundle for rpi. Do not change it: `own_bundle` gives a copy."""

    @functools.cache
    def export(name, precision="int8"):
        path = checkpoint_of(name)
        return ffexport.export(path, "rpi", path.with_name(precision), precision=precision).folder

    return export


@pytest.fixture
def own_bundle(bundle_of, tmp_path):
    return lambda name="energy", precision="int8": shutil.copytree(bundle_of(name, precision), tmp_path / name)


@pytest.fixture
def stripes():
    """uint8 images and labels, of unequal height, width and channels, whose class is the brightest band."""
    random = np.random.default_rng(0)
    y = np.arange(240) % 3
    x = random.integers(0, 160, (240, 14, 11, 3))
    for band in range(3):
        x[y == band, 4 * band : 4 * band + 4, :, band] += 90
    return x.astype(np.uint8), y


class Commands:
    """Runs a click command in this process."""

    def __call__(self, command, *arguments, **options):
        return CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False, **options)

    def json(self, command, *arguments, **options):
        result = self(command, *arguments, "--json", **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def error(self, command, *arguments, **options):
        """The message of a command that must fail in one or two lines, after fftrain's account of the data, if any."""
        result = self(command, *arguments, **options)
        assert result.exit_code != 0
        account, start, message = result.stderr.partition("Error: ")
        assert start and (not account or "validate on" in account), result.stderr
        assert len(message.splitlines()) <= 2, result.stderr
        return start + message


@pytest.fixture
def cli():
    return Commands()
