"""Translations of the nodes that move elements, or work on each one alone."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.gate import Gate
from fftrain.models.importing.original import Node
from fftrain.models.importing.sketch import PADDED, Sketch, Unsupported, View, near

FUNCTIONS = {"Sigmoid": "sigmoid", "HardSwish": "hard_swish", "Swish": "swish"}
TIMES_INPUT = {"sigmoid": "swish", "hard_sigmoid": "hard_swish"}


def reshape(sketch: Sketch, node: Node, x: View) -> View:
    return replace(x, places=x.places.reshape(node.shape))


def cast(sketch: Sketch, node: Node, x: View) -> View:
    if node.settings.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE):
        raise Unsupported("it makes whole numbers")
    return x


def transpose(sketch: Sketch, node: Node, x: View) -> View:
    return replace(x, places=x.places.transpose(node.settings.get("perm")))


def pad(sketch: Sketch, node: Node, x: View) -> View:
    value = node.settings.get("constant_value", node.settings.get("value", 0))
    widths = np.zeros((x.places.ndim, 2), int)
    widths[node.settings.get("axes", slice(None))] = np.reshape(node.settings["pads"], (2, -1)).T
    if widths.any() and (node.settings.get("mode", b"constant") != b"constant" or np.any(value) or widths.min() < 0):
        raise Unsupported("it does something other than add zeros")
    x = sketch.settled(x)
    return replace(x, places=np.pad(x.places, widths, constant_values=PADDED))


def batch_norm(sketch: Sketch, node: Node, x: View) -> View:
    if node.settings.get("training_mode"):
        raise Unsupported("it was exported in training mode. Call eval() first")
    by_channel = (-1, *[1] * (x.places.ndim - 2))
    scale, bias, mean, variance = (
        node.settings[name].astype(np.float64).reshape(by_channel) for name in ("scale", "B", "input_mean", "input_var")
    )
    gain = scale / np.sqrt(variance + node.settings.get("epsilon", 1e-5))
    return x.scaled(x.spread(gain), x.spread(bias - mean * gain))


def arithmetic(sketch: Sketch, node: Node, x: View, other: View | None = None) -> View:
    """Add, Sub, Mul and Div: with a constant, as a residual, or as a gate."""
    sign = -1.0 if node.kind == "Sub" else 1.0
    if other is not None:
        if node.kind == "Div" or node.constants:
            raise Unsupported("it is neither a residual addition nor a gate")
        return _product(sketch, node, x, other) if node.kind == "Mul" else _residual(sketch, x, other.scaled(sign))
    first = "A" in node.settings
    if np.prod(node.shape) != x.places.size or (first and node.kind == "Div") or len(node.constants) != 1:
        raise Unsupported("it is more than a gain or an offset")
    x = reshape(sketch, node, x)
    constant = x.spread(node.constants[0])
    if node.kind in ("Mul", "Div"):
        return x.scaled(constant if node.kind == "Mul" else 1 / constant)
    return x.scaled(sign, constant) if first else x.scaled(1.0, sign * constant)


def _residual(sketch: Sketch, x: View, other: View) -> View:
    if x.shape != other.shape or not np.array_equal(x.places, other.places):
        raise Unsupported("its two inputs differ in shape or in order")
    if sketch.extents[x.tensor] != sketch.extents[other.tensor]:
        raise Unsupported("at this input size its two inputs differ in shape. Use the size that the network declares")
    shortcut, branch = (sketch.settled(view) for view in sorted((x, other), key=lambda view: sketch.depth(view.tensor)))
    return replace(shortcut, tensor=sketch.add(Add, shortcut.tensor, branch.tensor))


def _product(sketch: Sketch, node: Node, *views: View) -> View:
    x, factor = sorted(views, key=lambda view: (-view.places.size, sketch.depth(view.tensor)))
    x, factor = (sketch.settled(view) if view.offset.any() else view.scaled(1.0) for view in (x, factor))
    op, places = sketch.makers.get(factor.tensor), np.broadcast_to(factor.places, node.shape).ravel()
    if isinstance(op, Activation) and op.inputs == (x.tensor,) and op.function in TIMES_INPUT:
        output = sketch.add(Activation, x.tensor, function=TIMES_INPUT[op.function])
    elif factor.shape == (1, 1, x.shape[2]) and np.array_equal(places, x.places.ravel() % x.shape[2]):
        output = sketch.add(Gate, x.tensor, factor.tensor)
    else:
        raise Unsupported("it is neither a swish nor a factor for each channel")
    return replace(x, tensor=output, places=x.places.reshape(node.shape)).scaled(factor.gain)


def function(sketch: Sketch, node: Node, x: View) -> View:
    slope = node.settings.get("alpha", 1.0)  # of a Swish
    return _activated(sketch, x.scaled(slope), FUNCTIONS[node.kind]).scaled(1 / slope)


def hard_sigmoid(sketch: Sketch, node: Node, x: View) -> View:
    return _clipped(sketch, x.scaled(node.settings.get("alpha", 0.2), node.settings.get("beta", 0.5)), 0.0, 1.0)


def clip(sketch: Sketch, node: Node, x: View) -> View:
    """Relu, Clip, and Min or Max with a constant."""
    limits: dict[str, Any]
    if node.kind in ("Min", "Max"):
        limits = {"min" if node.kind == "Max" else "max": node.constants[0]}
    else:
        limits = {"min": 0.0} if node.kind == "Relu" else node.settings
    both = np.concatenate([np.unique(limits.get("min", -np.inf)), np.unique(limits.get("max", np.inf))])
    if len(both) > 2:
        raise Unsupported("its limit is not one number")
    endless = float(np.finfo(np.float32).max)  # as old opsets say it
    low, high = (each if abs(each) < endless else each * np.inf for each in both.tolist())
    op = sketch.makers.get(x.tensor)
    if isinstance(op, Activation) and op.function == "relu" and low <= 0 < high and x.is_plain:
        x, low = replace(x, tensor=op.inputs[0]), 0.0  # a ReLU6 in two steps
    return _clipped(sketch, x, low, high)


def _clipped(sketch: Sketch, x: View, low: float, high: float) -> View:
    """Every clip is a ReLU, a hard-sigmoid or a ReLU6, between gains and offsets that mostly cancel or fold away."""
    if np.isinf(low):
        return x if np.isinf(high) else _clipped(sketch, x.scaled(-1.0), -high, np.inf).scaled(-1.0)
    if np.isinf(high):
        return _activated(sketch, x.scaled(1.0, -low), "relu").scaled(1.0, low)
    to_six = x.scaled(1.0, -low).scaled(6 / (high - low))
    if near(to_six.offset, 3):
        centred = replace(to_six, offset=np.zeros(1))
        return _activated(sketch, centred, "hard_sigmoid").scaled(high - low, low)
    return _activated(sketch, to_six, "relu6").scaled((high - low) / 6, low)


def _activated(sketch: Sketch, x: View, name: str) -> View:
    x = sketch.settled(x)
    return replace(x, tensor=sketch.add(Activation, x.tensor, function=name))
