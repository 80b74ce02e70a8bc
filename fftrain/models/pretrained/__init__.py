"""Networks that were trained on ImageNet, by name. Importing this does not import PyTorch."""

from pathlib import Path

from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.pretrained.builder import Builder
from fftrain.models.pretrained.presets import DEFAULT, PRETRAINED_PRESETS
from fftrain.models.pretrained.weights import read_weights

__all__ = ["DEFAULT", "PRETRAINED_PRESETS", "SIDE", "pretrained_network"]

SIDE = 160  # of the photos, unless a budget or --input-size says otherwise


def pretrained_network(name: str, preprocessing: Preprocessing, task: Task, weights: Path | None = None) -> Network:
    """A float network with a layer per block, and no readouts. `weights` is a folder to use in place of the hub."""
    if preprocessing.kind != "image":
        raise OptionError(f"{name} was trained on photos, and this is {preprocessing.kind} data. Leave out --model.")
    preset = PRETRAINED_PRESETS[name]
    builder = Builder(read_weights(name, weights), preprocessing.shape[2])
    try:
        preset.build(builder)
    except (KeyError, ValueError) as error:
        raise OptionError(
            f"These are not the weights of {name}: {error} is missing, or has another shape. "
            f"Give --weights a copy of {preset.repository}."
        ) from None
    return Network(preprocessing, task, tuple(builder.layers), {}, builder.parameters, builder.quantization)
