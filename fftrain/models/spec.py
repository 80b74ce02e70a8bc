"""Architectures: the SPEC notation and the presets."""

import re
from dataclasses import dataclass
from itertools import pairwise

from ffruntime.base.limits import LAYERS
from ffruntime.errors import OptionError

WIDEST = 16384
INPUTS = "in"

PRESETS = {
    "nano": "16p,32p,48,64p,96",
    "tiny": "32p,48,56p,80p,88",
    "small": "32p,48,64p,96p,144",
    "medium": "48p,64,96p,144p,176",
    "large": "64p,96,128p,192p,192",
    "deep": "96p,192,192p,320,320p,512",
    "paper-tiny": "50p,50,50p,50k4",
    "paper-small": "50p,50,70p,70k4",
    "paper-medium": "50p,50,100p,150k4",
    "paper-optimal": "50p,50,100p,160k4,160",
    "paper-deep": "130p,130,260p,260k5m1,260,510p",
}


@dataclass(frozen=True)
class LayerSpec:
    width: int  # 0 for the inputs as they are, so that they get a readout
    dense: bool = False
    kernel: int = 3
    margin: int = 1  # the zero padding on each side
    stride: int = 1
    pool: int = 1
    expansion: int = 0  # above 0, it is an inverted residual block, this many times as wide inside as its input

    def __str__(self) -> str:
        if not self.width:
            return INPUTS
        if self.dense:
            return f"d{self.width}"
        kernel = f"k{self.kernel}" * (self.kernel != 3) + f"m{self.margin}" * (self.margin != (self.kernel - 1) // 2)
        expansion = f"x{self.expansion}" * (self.expansion > 0)
        return f"{self.width}{expansion}{kernel}{'s' * (self.stride == 2)}{'p' * (self.pool == 2)}"


def tensor_name(layer: int, role: str) -> str:
    """Layers count from 1. The name is for people: a `Layer` says which tensor does what."""
    return f"layer{layer}.{role}"


def parse_spec(model: str) -> tuple[LayerSpec, ...]:
    """The layers of a preset, or of a SPEC such as `16p,32p,32x4,48k5,d128`."""
    words = PRESETS.get(model.lower(), model).lower().replace(" ", "").split(",")
    if len(words) > LAYERS:
        raise OptionError(f"The model has {len(words)} layers; the limit is {LAYERS}.")
    layers = tuple(_parse_layer(word, model) for word in words)
    if not all(layer.width for layer in layers[1:]) or not layers[-1].width:
        raise OptionError(f"In {model!r}, {INPUTS} can only come first, with a layer after it.")
    if any(before.dense and not after.dense for before, after in pairwise(layers)):
        raise OptionError(f"In {model!r} a convolution follows a dense layer. Put the dense layers last.")
    return layers


def _parse_layer(word: str, model: str) -> LayerSpec:
    if word == INPUTS:
        return LayerSpec(0)
    match = re.fullmatch(r"d([1-9]\d*)|([1-9]\d*)((?:[kx][1-9]\d?|m\d|s|p)*)", word)
    if not match:
        raise OptionError(
            f"Cannot read {word!r} in the model {model!r}. Use a SPEC such as 16p,32p,48k5,d128, or a preset:\n"
            f"{', '.join(PRESETS)}."
        )
    width = int(match[1] or match[2])
    if width > WIDEST:
        raise OptionError(f"The layer {word!r} is wider than the limit of {WIDEST}.")
    if match[1]:
        return LayerSpec(width, dense=True, kernel=1, margin=0)
    flags = dict(re.findall(r"([kmspx])(\d*)", match[3]))
    kernel = int(flags.get("k", 3))
    margin = int(flags.get("m", (kernel - 1) // 2))
    stride, pool = 1 + ("s" in flags), 1 + ("p" in flags)
    return LayerSpec(width, False, kernel, margin, stride, pool, expansion=int(flags.get("x", 0)))
