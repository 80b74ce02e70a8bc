"""Seeded random int8 networks, in the forms that the rules give, and the numpy engine's account of running them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ffmicro.layout.schedule import schedule_mode
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT, LABEL, SCORES, Exit, Layer, Loss, Mode, Network
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.normalize import Normalize
from ffruntime.graph.quantize import quantize
from ffruntime.graph.reference import execute
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Extent, Quantization
from ffruntime.inputs.preprocess import Preprocessing

FORMS = ("energy", "group", "hinton", "normed", "regression")


class Sketch:
    """Adds operations with random arrays."""

    def __init__(self, random, shape, classes):
        self.random, self.classes = random, classes
        self.arrays, self.ops, self.extents = {}, [], {INPUT: Extent(shape)}

    def add(self, kind, output, *inputs, **parts):
        for key in [key for key, part in parts.items() if isinstance(part, np.ndarray)]:
            self.arrays[f"{output}.{key}"] = parts.pop(key).astype(np.float32)
        self.ops.append(kind(output, inputs, **parts))
        self.extents[output] = self.ops[-1].extent(self.extents[inputs[0]], self.arrays)
        return output

    def conv(self, output, source, width, **fields):
        """Any kernel, padding, stride and pool that leaves an output. One filter may be dead, and one all zero."""
        *sides, channels = self.extents[source].shape
        if self.random.random() < 0.2:
            kernel, channels, shape = (1, 1), self.extents[source].size, {"flatten": True}
        else:
            padding = tuple(int(self.random.integers(3 if side > 1 else 1)) for side in sides)
            kernel = [
                self.random.integers(1, min(side + 2 * pad, 5) + 1) for side, pad in zip(sides, padding, strict=True)
            ]
            stride = tuple(self.random.choice([1, 1, 1, 2], 2).tolist())
            sides = [(n + 2 * p - k) // s + 1 for n, p, k, s in zip(sides, padding, kernel, stride, strict=True)]
            shape = {"padding": padding * 2, "stride": stride, "pool": self.pool(sides)}
        weight = self.random.normal(size=(width, *kernel, channels)) / np.sqrt(np.prod(kernel) * channels)
        bias = self.random.normal(size=width) / 4
        if width > 3:
            weight[0], weight[1], bias[1] = 0, 1e-9 * weight[1], -3
        return self.add(Conv, output, source, weight=weight, bias=bias, **shape | fields)

    def pool(self, sides):
        return tuple(min(int(self.random.choice([1, 2, 2, 3])), int(side)) for side in sides[:2])

    def affine(self, output, source, shape):
        return self.add(
            Affine, output, source, gain=self.random.normal(1, 0.3, shape), offset=self.random.normal(0, 0.3, shape)
        )

    def linear(self, output, source):
        size = self.extents[source].size
        weight = self.random.normal(size=(self.classes, size)) / np.sqrt(size)
        return self.add(Linear, output, source, weight=weight, bias=self.random.normal(size=self.classes) / 4)

    def layer(self, form, number, source):
        name, width = f"layer{number}.", int(self.random.integers(1, 12))
        shape = self.extents[source].shape
        if form == "group":
            activity = self.conv(
                name + "activity", self.affine(name + "normed", source, shape[2]), self.classes * (width // 4 + 1)
            )
        elif form == "hinton" and number == 1:
            sample = self.conv(
                name + "sample", self.affine(name + "masked", source, shape), width, pool=(1, 1), activation="none"
            )
            table = self.random.normal(size=(self.classes, self.extents[sample].size))
            shares = {"table": table, "neutral": table.mean(axis=0, keepdims=True)}
            activity = self.add(
                AddLabel, name + "activity", sample, LABEL, pool=self.pool(self.extents[sample].shape), **shares
            )
        elif form == "hinton":
            activity = self.conv(name + "activity", self.add(Normalize, name + "normed", source), width)
        elif form == "normed":
            encoding = self.conv(name + "encoding", source, width + 2, activation="none")
            activity = self.add(Normalize, name + "activity", encoding, relu=True)
        else:
            activity = self.conv(name + "activity", source, width)
        on = self.linear(
            name + "scores",
            self.add(Energy, name + "energy", activity) if form in ("energy", "regression") else activity,
        )
        if form in ("group", "hinton"):
            on = self.add(Goodness, name + "goodness", activity, groups=self.classes if form == "group" else 1)
        return activity, Loss("squared-error" if form == "regression" else "cross-entropy", on)


def random_network(seed, form="energy", preprocessing=None, task=None):
    """An int8 network of three layers, and samples that suit it."""
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 18, 2).tolist()
    preprocessing = (
        preprocessing
        or [
            Preprocessing("image", (height, width, 3), "uint8"),
            Preprocessing("image", (height, width, 1), "uint8"),
            Preprocessing("array", (1, 3 * width, int(random.integers(1, 7))), "float32"),
        ][seed % 3]
    )
    names = tuple("abcde"[: random.integers(2, 6)])
    task = task or (Task(targets=names) if form == "regression" else Task(names))
    sketch, source, layers = Sketch(random, preprocessing.shape, task.outputs), INPUT, []
    quantization = {}
    if preprocessing.dtype == "uint8":
        x = random.integers(0, 256, (40, *preprocessing.shape), np.uint8)
        quantization[INPUT] = Quantization(1 / 70, int(random.integers(256)) - 128)
    else:
        x = random.normal(size=(40, *preprocessing.shape)).astype(np.float32)
        source = sketch.affine("layer1.standard", INPUT, preprocessing.shape[2])
    for number in (1, 2, 3):
        source, loss = sketch.layer(form, number, source)
        readouts = {role: op.output for op in sketch.ops for role in ("scores", "goodness") if op.output.endswith(role)}
        layers.append(Layer(layers[-1].output if layers else INPUT, source, tuple(sketch.ops), readouts, loss))
        sketch.ops = []
    modes = {"one-pass": Mode("neutral", (Exit(3, ("layer2.scores", "layer3.scores"), 0.7),), 0.0)}
    if task.classifies:
        labels, on = "each" if form == "hinton" else "neutral", tuple(layer.loss.on for layer in layers)
        modes["multi-pass"] = Mode(labels, (Exit(3, on, 1.3),), 0.0)
        exits = Exit(1, on[:1], 2.0, share=0.25), Exit(2, on[:2], 1.0, share=0.25), Exit(3, on[2:], 0.9, share=0.5)
        modes["early-exit"] = Mode(labels, exits, 0.0)
    else:
        units = {"target.gain": random.uniform(1, 9, task.outputs), "target.offset": random.normal(size=task.outputs)}
        sketch.arrays |= {name: array.astype(np.float32) for name, array in units.items()}
    network = Network(preprocessing, task, tuple(layers), modes, sketch.arrays, quantization)
    network = replace(network, statistics=calibrate(network, x).statistics)
    # Ranges from a few of the samples, so that the others saturate.
    network = quantize(network, calibrate(network, x[:6]).ranges)
    return (_with_thresholds(network, x) if task.classifies else network), x


def _with_thresholds(network, x):
    """About a third of the samples are sure enough at each early exit."""
    mode, tensors, exits = network.modes["early-exit"], {INPUT: x}, []
    for graph, stop in zip(network.segments("early-exit"), mode.exits, strict=True):
        tensors |= execute(graph, tensors)
        exits.append(replace(stop, threshold=float(np.quantile(tensors[SCORES].max(axis=1), 0.67)) + 1e-4))
    exits[-1] = replace(exits[-1], threshold=0.0)
    return replace(network, modes=network.modes | {"early-exit": replace(mode, exits=tuple(exits))})


class Expected(NamedTuple):
    scores: np.ndarray
    layer: int
    activations: list  # an operation and its int8 output, in the order in which the C writes them


def expected(network, sample, mode):
    tensors, written = {INPUT: sample[None]}, []
    for graph, segment in zip(network.segments(mode), schedule_mode(network, mode).segments, strict=True):
        tensors |= execute(graph, tensors)
        before, each, after = segment.phases
        rows = [(step, 0) for step in before] + [(step, row) for row in range(network.task.outputs) for step in each]
        rows += [(step, 0) for step in after]
        written += [
            (step.op, tensors[step.op.output][row].ravel()) for step, row in rows if graph.is_quantized(step.op.output)
        ]
        if tensors[SCORES].max() >= segment.stop.threshold:
            break
    return Expected(tensors[SCORES][0], segment.stop.layer, written)
