"""Seeded random networks of blocks, which between them hold every operation that a body can."""

from dataclasses import replace

import numpy as np

from c_networks import Sketch
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT, Exit, Layer, Loss, Mode, Network
from ffruntime.graph.ops.activation import FUNCTIONS, Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.quantize import quantize
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Quantization
from ffruntime.inputs.preprocess import Preprocessing


class Blocks(Sketch):
    """Each kind of block gives its output, and the tensor that its readout reads."""

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def channels(self, name):
        return self.extents[name].shape[2]

    def convolve(self, output, source, width, kernel=1, groups=1, gain=1.5, **fields):
        """Without a stride it keeps the size. An even kernel is padded unevenly."""
        shape = (width, kernel, kernel, self.channels(source) // groups)
        fields = {"padding": ((kernel - 1) // 2,) * 2 + (kernel // 2,) * 2, "groups": groups, "exact": True} | fields
        weight = gain * self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        return self.add(Conv, output, source, weight=weight, bias=self.random.normal(size=width) / 4, **fields)

    def stem(self, name, source):
        padding = self.pick((1, 1, 1, 1), (0, 0, 1, 1), (2, 0, 1, 1))
        width, stride = self.pick(4, 6, 8, 16), self.pick((1, 1), (2, 2), (2, 1))
        wide = self.convolve(name + "wide", source, width, 3, padding=padding, stride=stride)
        shape = self.pick({"kernel": (3, 3), "padding": (1, 1, 1, 1)}, {"kernel": (2, 3), "stride": (1, 2)}, {})
        return self.add(Pool, name + "out", wide, statistic=self.pick("max", "average"), **shape), name + "out"

    def inverted(self, name, source):
        width = self.pick(1, 2, 3) * self.channels(source) + self.pick(0, 0, 1)
        wide = self.convolve(name + "wide", source, width, gain=5, activation="relu6")
        deep = self.convolve(name + "deep", wide, width, self.pick(3, 3, 5, 2), width, activation="relu6")
        thin = self.convolve(name + "thin", deep, self.channels(source), gain=0.5, activation="none")
        return self.add(Add, name + "out", source, thin), self.pick(deep, name + "out")

    def basic(self, name, source):
        width, stride = self.pick(6, 12), self.pick((1, 1), (2, 2))
        first = self.convolve(name + "first", source, width, 3, stride=stride)
        second = self.convolve(name + "second", first, width, 3, self.pick(1, 2, 3), activation="none")
        shortcut = self.convolve(name + "shortcut", source, width, stride=stride, activation="none")
        return self.add(Add, name + "out", shortcut, second, activation=self.pick("relu", "relu6")), name + "out"

    def excited(self, name, source):
        groups = self.channels(source)
        width, stride = groups * self.pick(1, 1, 2), self.pick((1, 1), (2, 2))
        deep = self.convolve(name + "deep", source, width, 3, groups, stride=stride, activation="none")
        function = self.pick("hard_swish", *FUNCTIONS)
        gains = {"gains": True, "input_gain": np.linspace(0.5, 2, width), "output_gain": np.linspace(1.5, 0.7, width)}
        bent = self.add(Activation, name + "bent", deep, function=function, **(gains if "swish" in function else {}))
        few = self.convolve(name + "few", self.add(Mean, name + "squeezed", bent), 4)
        factors = self.convolve(name + "factors", few, width, activation="none")
        factors = self.add(Activation, name + "share", factors, function=self.pick("hard_sigmoid", "sigmoid"))
        gated = self.add(Gate, name + "gated", bent, factors)
        return self.convolve(name + "out", gated, self.pick(5, 8), gain=3, activation="none"), gated


def float_blocks(seed, kinds=("stem", "inverted", "basic", "excited"), branch=False):
    """A float network, its ranges, and samples. With `branch`, a first layer that nothing else reads comes in front."""
    random = np.random.default_rng(seed)
    preprocessing = Preprocessing("image", (*random.integers(12, 24, 2).tolist(), 3), "uint8")
    sketch, source, layers = Blocks(random, preprocessing.shape, 4), INPUT, []
    for number, kind in enumerate(["stem"] * branch + list(kinds), 1):
        name = f"block{number}."
        output, read = getattr(sketch, kind)(name, source)
        scores = sketch.linear(name + "guess", sketch.add(sketch.pick(Mean, Energy), name + "pooled", read))
        layers.append(Layer(source, output, tuple(sketch.ops), {"scores": scores}, Loss("cross-entropy", scores)))
        sketch.ops, source = [], INPUT if branch and number == 1 else output
    terms, last = tuple(layer.readouts["scores"] for layer in layers), len(layers)
    modes = {
        "one-pass": Mode("neutral", (Exit(last, terms[-2:], 0.7),), 50.0, 0.5),
        "early-exit": Mode(
            "neutral", (Exit(1, terms[:1], 2.0, 0.6, 0.5), Exit(last, terms[-1:], 1.0, 0.0, 0.5)), 50.0, 0.5
        ),
    }
    pixels = {INPUT: Quantization(1 / 70, int(random.integers(-30, 30)))}
    network = Network(preprocessing, Task(tuple("abcd")), tuple(layers), modes, sketch.arrays, pixels)
    x = (random.integers(0, 128, (40, 1, 1, 3)) + random.integers(0, 128, (40, *preprocessing.shape))).astype(np.uint8)
    ranges, statistics = calibrate(network, x)
    return replace(network, statistics=statistics), ranges, x


def random_blocks(seed, **options):
    """The same as int8, and its samples."""
    network, ranges, x = float_blocks(seed, **options)
    return quantize(network, ranges), x
