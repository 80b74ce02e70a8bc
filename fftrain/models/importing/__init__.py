"""Importing a trained network, from an ONNX file or a PyTorch module."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT, Layer, Network
from ffruntime.graph.probes import probes
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.importing.cut import Backbone, cut
from fftrain.models.importing.fuse import balance_input, fuse, opening_scale, scale_input
from fftrain.models.importing.layout import Declared, Entrance
from fftrain.models.importing.original import Original
from fftrain.models.importing.sketch import Sketch, View
from fftrain.models.importing.source import export_module, module_shape, read_file
from fftrain.models.importing.translation import TRANSLATIONS, translate

__all__ = ["Backbone", "declared_shape", "import_network"]

TOLERANCE, HALF_TOLERANCE = 1e-3, 2e-2  # of the largest score
GAIN_FOR_BYTES = 1 / 32  # a network that starts by scaling down further, as by 255, 127.5 or 58, takes 0-255


def declared_shape(source: Path | nn.Module) -> Declared | None:
    """The height, width and channels that the network fixes."""
    return module_shape(source) if isinstance(source, nn.Module) else Entrance(read_file(source)).declared


def import_network(
    source: Path | nn.Module,
    preprocessing: Preprocessing,
    mean: Sequence[float] = (),
    deviation: Sequence[float] = (),
    samples: np.ndarray | None = None,
) -> Backbone:
    """The network takes `(sample - mean) / deviation`, where pixels are 0-1.

    Some `samples` of the data let float inputs of unlike units share one int8 range. They change no float result.
    """
    shape, pixels = preprocessing.shape, preprocessing.dtype == "uint8"
    model = export_module(source, shape) if isinstance(source, nn.Module) else read_file(source)
    original = Original(model, Entrance(model).feed(shape), TRANSLATIONS)
    sketch, scores = translate(original, original.feed.shape)
    gain, offset = _input_scale(original, sketch, pixels, mean, deviation)

    def finished(sketch: Sketch) -> Backbone:
        quantization = scale_input(sketch, gain, offset, pixels)
        fuse(sketch, pixels)
        if samples is not None and not pixels:
            balance_input(sketch, samples)
        return cut(sketch, quantization, original.classifies)

    backbone = finished(sketch)
    _check(backbone, original, scores, gain, offset)
    return backbone if shape == original.feed.shape else finished(translate(original, shape)[0])


def _input_scale(
    original: Original, sketch: Sketch, pixels: bool, mean: Sequence[float], deviation: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The gain and offset from a sample's own values to those that the network takes."""
    channels, whole = original.feed.shape[2], original.feed.dtype.kind != "f"
    for name, values in ("mean", mean), ("deviation", deviation):
        if len(values) not in (0, 1, channels) or not np.isfinite(values).all():
            raise OptionError(f"The {name} is {list(values)}. Give one number, or one per channel: {channels}.")
    if min(deviation, default=1) <= 0:
        raise OptionError(f"The deviation is {list(deviation)}. Give numbers above 0.")
    given = len(mean) or len(deviation)
    if whole and (given or not pixels or original.feed.dtype != np.uint8):
        raise OptionError(
            f"The network takes {original.feed.dtype}. Whole numbers can only be pixels, as uint8, with no mean or "
            "deviation. Export it with a float input."
        )
    takes_bytes = whole or (not given and np.abs(opening_scale(sketch)[0]).max() < GAIN_FOR_BYTES)
    spread, centre = np.array([*deviation] or [1.0]), np.array([*mean] or [0.0])
    return 1 / spread / (255 if pixels and not takes_bytes else 1), -centre / spread


def _check(backbone: Backbone, original: Original, scores: View, gain: np.ndarray, offset: np.ndarray) -> None:
    """Hold the translation to the source network's own results."""
    if not all(np.isfinite(array).all() for array in backbone.parameters.values()):
        raise OptionError("The network's weights hold NaN or infinity. Export it from earlier in its training.")
    shape = original.feed.shape
    preprocessing = (
        Preprocessing("image", shape, "uint8") if backbone.quantization else Preprocessing("array", shape, "float32")
    )
    ops = (*(op for layer in backbone.layers for op in layer.ops), *backbone.classifier)
    whole = Layer(INPUT, ops[-1].output, ops)
    network = Network(preprocessing, Task(("a", "b")), (whole,), {}, backbone.parameters, backbone.quantization)
    with np.errstate(divide="ignore", invalid="ignore"):  # an input that the network ignores has a gain of 0
        x = np.nan_to_num(probes(network, 3), posinf=0, neginf=0)
    ours = execute(network.graph([whole.output]), {INPUT: x})[whole.output]
    if not backbone.classifier and scores.shape[:2] == (1, 1):
        ours = ours.mean(axis=(1, 2))
    ours, theirs = ours.reshape(len(x), -1), original.answers(x * gain + offset)
    difference, largest = np.abs(ours[:, scores.places.ravel()] - theirs).max(), np.abs(theirs).max()
    if not difference <= (HALF_TOLERANCE if theirs.dtype == np.float16 else TOLERANCE) * largest:
        raise OptionError(
            f"The imported network does not give the original's results: they differ by {difference:.3g}, on values "
            f"up to {largest:.3g}. Export it in evaluation mode. If it was, report this as a fault in ffedge."
        )
