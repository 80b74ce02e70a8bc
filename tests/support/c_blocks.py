"""A network that takes each C kernel through its corners."""

from dataclasses import replace

import numpy as np

from block_networks import Blocks
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.network import INPUT, Exit, Layer, Loss, Mode, Network
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.quantize import quantize
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Quantization
from ffruntime.inputs.preprocess import Preprocessing

STEEP = 0.2499, 0.25, 0.6, 3.0, 60.0  # multipliers on both sides of where the shift falls to 32


def corners(seed):
    """Each layer is one case. It reads the pixels, or a map of eight channels, and all of them are summed."""
    random = np.random.default_rng(seed)
    preprocessing = Preprocessing("image", (17 + seed % 3, 16 + seed % 4, 3), "uint8")
    sketch, layers = Blocks(random, preprocessing.shape, 3), []

    def layer(source, output):
        scores = sketch.linear(f"{output} scores", sketch.add(Mean, f"{output} mean", output))
        layers.append(Layer(source, output, tuple(sketch.ops), {"scores": scores}, Loss("cross-entropy", scores)))
        sketch.ops = []
        return output

    def conv(source, width, kernel, groups=1, **fields):
        drawn = {
            "padding": tuple(random.integers(0, 4, 4).tolist()),
            "stride": tuple(random.integers(1, 4, 2).tolist()),
            "activation": sketch.pick("none", "relu", "relu6"),
        }
        shape = (width, *kernel, sketch.channels(source) // groups)
        arrays = {
            "weight": 3 * random.normal(size=shape) / np.sqrt(np.prod(shape[1:])),
            "bias": random.normal(size=width),
        }
        return layer(source, sketch.add(Conv, f"{len(layers)}", source, groups=groups, **arrays, **drawn | fields))

    pixels = layer(INPUT, sketch.affine("pixels", INPUT, 3))
    wide = conv(pixels, 8, (3, 3), stride=(2, 2), activation="none")
    for kernel in (1, 1), (1, 1), (3, 3), (1, 5), (2, 3):
        conv(sketch.pick(INPUT, wide, wide), 6, kernel)
        conv(wide, 8, kernel, groups=8)
    conv(wide, 6, (1, 1), padding=(0, 0, 0, 0), stride=(1, 1))
    conv(wide, 8, (5, 5), groups=8, stride=(1, 1))
    conv(wide, 8, (3, 3), groups=8, stride=(1, 1), pool=(2, 3))
    conv(wide, 16, (3, 2), groups=8)
    conv(wide, 6, (2, 2), groups=2, stride=(1, 2), pool=(2, 1))
    conv(INPUT, 3, (3, 3), groups=3)
    conv(INPUT, 5, (2, 2))
    capped = [conv(wide, 8, (3, 3), groups, activation="relu6") for groups in (1, 8)]
    for statistic in "max", "average":
        layer(INPUT, sketch.add(Pool, statistic, INPUT, statistic=statistic, kernel=(2, 3), padding=(2, 1, 0, 2)))
    bent = sketch.add(Activation, "bent", INPUT, function="hard_swish")
    gated = sketch.add(Gate, "gated", INPUT, sketch.add(Mean, "factors", INPUT))
    layer(INPUT, sketch.add(Add, "all", sketch.add(Add, "both", INPUT, bent), gated, activation="relu6"))

    modes = {"one-pass": Mode("neutral", (Exit(len(layers), tuple(each.loss.on for each in layers), 0.1),), 50.0, 0.5)}
    quantization = {INPUT: Quantization(1 / 70, int(random.integers(-30, 30)))}
    network = Network(preprocessing, Task(tuple("abc")), tuple(layers), modes, sketch.arrays, quantization)
    x = random.integers(0, 256, (8, *preprocessing.shape), np.uint8)
    ranges, statistics = calibrate(network, x[:2])
    network = quantize(replace(network, statistics=statistics), ranges)
    loose = {name: Quantization(0.03, -100) for name in capped}  # so that ReLU6 cuts inside the range of int8
    network = replace(network, quantization=network.quantization | loose)
    for op in network.ops:
        if isinstance(op, Conv):
            _steepen(network, op, random)
    return network, x


def _steepen(network, op, random):
    """Two filters become a single small weight, with a multiplier so large that it shows."""
    weight, bias, unit = (op.array(network.parameters, role) for role in ("weight", "bias", "bias_scale"))
    for index in random.choice(len(weight), 2, replace=False):
        weight[index], bias[index] = 0, random.choice([-3, 0, 5, 2**20])
        weight[index].flat[random.integers(weight[0].size)] = random.choice([-1, 1, 2])
        unit[index] = random.choice(STEEP) * network.quantization[op.output].scale
