"""From a row of operations to layers and a classifier."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT, Layer
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.tensors import Quantization, Tensors
from fftrain.models.importing.sketch import Sketch
from fftrain.models.spec import tensor_name

# A letter per stage: p is a 1x1 convolution and d a depthwise one, in capitals if an activation follows.
# An inverted residual without its skip, a depthwise-separable pair, or any one stage.
BLOCK = re.compile("d?P[Dd]?p|[Dd][Pp]|.")


@dataclass(frozen=True)
class Backbone:
    """A trained network, as layers that have no readouts or losses yet."""

    layers: tuple[Layer, ...]
    parameters: Tensors
    quantization: dict[str, Quantization]  # of the input, if it is pixels
    classifier: tuple[Operation, ...]  # from the last layer's output to the network's own scores; or none


def cut(sketch: Sketch, quantization: dict[str, Quantization], classifies: bool) -> Backbone:
    """`classifies` says that the source made probabilities of the result."""
    classifier = _take_classifier(sketch, classifies)
    if not any(isinstance(op, Conv) for op in sketch.makers.values()):
        raise OptionError("The network has no convolution or hidden layer to build on. Train without it instead.")
    stages = _stages(sketch)
    letters = "".join(_letter(sketch, stage) for stage in stages)
    blocks = [[op for stage in stages[slice(*found.span())] for op in stage] for found in BLOCK.finditer(letters)]
    names = {INPUT: INPUT}
    for number, block in enumerate(blocks, 1):
        names |= {op.output: tensor_name(number, f"{op.kind}{index}") for index, op in enumerate(block, 1)}
        names[block[-1].output] = tensor_name(number, "activity")
    for op in classifier:
        names[op.output] = tensor_name(len(blocks), "classifier" if isinstance(op, Linear) else "classifier_input")

    def renamed(ops: list[Operation]) -> tuple[Operation, ...]:
        return tuple(
            replace(op, output=names[op.output], inputs=tuple(map(names.__getitem__, op.inputs))) for op in ops
        )

    layers = tuple(Layer(ops[0].inputs[0], ops[-1].output, ops) for ops in map(renamed, blocks))
    keys = ((key, *key.split(".")) for key in sketch.parameters)
    parameters = {
        f"{names[owner]}.{role}": np.ascontiguousarray(sketch.parameters[key], np.float32)
        for key, owner, role in keys
        if owner in names
    }
    return Backbone(layers, parameters, quantization, renamed(classifier))


def _take_classifier(sketch: Sketch, classifies: bool) -> list[Operation]:
    """Remove the last dense layer, with a mean before or after it, and return them as float operations."""
    mean = sketch.makers.popitem()[1] if isinstance(sketch.last, Mean) else None
    last, arrays = sketch.last, sketch.parameters
    if isinstance(last, Conv) and _is_dense(sketch, last, mean is not None):
        sketch.makers.popitem()
        source, weight, bias = last.inputs[0], last.array(arrays, "weight"), last.array(arrays, "bias")
        if isinstance(sketch.last, Mean):
            mean = sketch.makers.popitem()[1]
            source = mean.inputs[0]
    elif mean is not None and classifies:  # each class has a channel
        source, count = mean.inputs[0], sketch.extents[mean.output].size
        weight, bias = np.eye(count), np.zeros(count)
    else:
        return []
    arrays["linear.weight"], arrays["linear.bias"] = weight.reshape(len(bias), -1), bias
    if mean is None:
        return [Linear("linear", (source,))]
    return [Mean(mean.output, (source,)), Linear("linear", (mean.output,))]


def _is_dense(sketch: Sketch, op: Conv, averaged: bool) -> bool:
    """Whether it is a matrix on its whole input or, if a mean follows, on its input's mean."""
    if (op.activation, op.groups, op.pool) != ("none", 1, (1, 1)) or any(op.padding):
        return False
    kernel, sides = op.array(sketch.parameters, "weight").shape[1:3], sketch.extents[op.inputs[0]].shape[:2]
    return op.flatten or kernel == op.stride == (1, 1) if averaged else op.flatten or kernel == sides


def _stages(sketch: Sketch) -> list[list[Operation]]:
    """A convolution or a residual block each, with the lesser operations around it. One tensor passes between them."""
    ops = list(sketch.makers.values())
    last_read = {name: index for index, op in enumerate(ops) for name in op.inputs}
    stages: list[list[Operation]] = []
    waiting: list[Operation] = []
    start = needed_until = 0
    for index, op in enumerate(ops):
        needed_until = max(needed_until, *(last_read[name] for name in op.inputs))
        if needed_until <= index:
            piece, start = ops[start : index + 1], index + 1
            if any(isinstance(each, Conv) for each in piece) and not (stages and isinstance(op, Gate)):
                stages.append(waiting + piece)
                waiting = []
            elif waiting or not stages or isinstance(op, Affine | Mean):
                waiting += piece
            else:
                stages[-1] += piece
        needed_until = max(needed_until, last_read.get(op.output, 0))
    stages[-1] += waiting
    return stages


def _letter(sketch: Sketch, stage: list[Operation]) -> str:
    index, op = next((index, op) for index, op in enumerate(stage) if isinstance(op, Conv))
    _, height, width, reads = op.array(sketch.parameters, "weight").shape
    if any(isinstance(each, Add) for each in stage):
        return "-"
    letter = "d" if reads == 1 < op.groups else "p" if height == width == 1 and not op.flatten else "-"
    bent = op.activation != "none" or any(isinstance(each, Activation) for each in stage[index + 1 : index + 2])
    return letter.upper() if bent else letter
