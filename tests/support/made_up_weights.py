"""Narrow random weights under the names of a pretrained preset's, so that no test needs a download."""

import numpy as np
from safetensors.numpy import save_file

from fftrain.models.pretrained import PRETRAINED_PRESETS
from fftrain.models.pretrained.builder import Builder


class _Inventing(dict):
    def __init__(self, width):
        self.width, self.random = width, np.random.default_rng(0)

    def __missing__(self, name):
        *_, owner, role = name.split(".")
        if role != "weight" or owner.startswith("bn") or owner == "1":
            low, high = (0.7, 1.3) if role in ("weight", "running_var") else (-0.1, 0.1)
            array = self.random.uniform(low, high, self.width)
        else:
            reads = 3 if name in ("conv_stem.weight", "conv1.weight") else 1 if "dw" in name else self.width
            side = 3 if reads < self.width or owner in ("conv1", "conv2") else 1
            array = self.random.normal(0, 1.2 / side / reads**0.5, (self.width, reads, side, side))
        return self.setdefault(name, array.astype(np.float32))


def write_weights(folder, name="mobilenet", width=16):
    """Returns the folder, which is what `weights=` takes."""
    weights = _Inventing(width)
    PRETRAINED_PRESETS[name].build(Builder(weights, 3))
    folder.mkdir(parents=True, exist_ok=True)
    save_file(dict(weights), folder / "model.safetensors")
    return folder
