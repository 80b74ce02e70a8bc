"""Translations of the nodes that mix places or channels: convolutions, dense layers, pools and means."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.windows import NO_PADDING, Padding, Pair
from fftrain.models.importing.original import Node
from fftrain.models.importing.sketch import PADDED, Sketch, Unsupported, View, numbered

REARRANGED = "a reshape or transpose before it mixes places with channels"


@dataclass(frozen=True)
class Axes:
    """How a node that takes [1, channels, *sides] sees a map."""

    order: tuple[int, int, int]  # of our height, width and channels: the node's channels, then its two sides
    padding: np.ndarray  # [2, 2] from Pad nodes: before and after, by the node's sides

    @classmethod
    def of(cls, view: View) -> "Axes":
        if view.places.ndim not in (3, 4):
            raise Unsupported("it is neither 1-D nor 2-D")
        places = view.places[0].reshape(view.places.shape[1], -1, view.places.shape[-1])
        filled = [np.flatnonzero((places != PADDED).any(axis=others)) for others in ((0, 2), (0, 1))]
        (top, bottom), (left, right) = ((each[0], each[-1] + 1) for each in filled)
        padding = np.array([[top, left], [places.shape[1] - bottom, places.shape[2] - right]])
        bands = [(0, 2, 1), (0, 1, 2)] if view.shape[2] == 1 else []  # a spectrogram's rows as channels
        for order in (2, 0, 1), (2, 1, 0), *bands:
            if np.array_equal(numbered(view.shape).transpose(order), places[:, top:bottom, left:right]):
                return cls(order, padding)
        raise Unsupported(REARRANGED)

    def pair(self, sides: Any, default: int = 1) -> Pair:
        """From the node's sides to our height and width."""
        by_axis = dict(zip(self.order[1:], map(int, sides), strict=True))
        return by_axis.get(0, default), by_axis.get(1, default)

    def ours(self, padding: np.ndarray) -> Padding:
        return *self.pair(padding[0], 0), *self.pair(padding[1], 0)

    def result(self, tensor: str, node: Node) -> View:
        shape = (*self.pair(_two(node.shape[2:], 1)), node.shape[1])
        order = self.order if self.order[0] == 2 else (2, *(axis % 2 for axis in self.order[1:]))
        return View(tensor, shape, numbered(shape).transpose(order).reshape(node.shape))


def _two(sides: Any, default: int) -> np.ndarray:
    """A 1-D node is a 2-D one with a single row."""
    return np.array([default, default, *sides][-2:])


def _geometry(sketch: Sketch, node: Node, x: View, axes: Axes, kernel: np.ndarray) -> tuple[np.ndarray, ...]:
    """The stride, the node's own padding, and what `ceil_mode` adds to that."""
    if (_two(node.settings.get("dilations", ()), 1)[kernel > 1] > 1).any():
        raise Unsupported("it is dilated")
    sides = np.take(sketch.extents[x.tensor].shape, axes.order[1:]) + axes.padding.sum(axis=0)
    stride, rule = _two(node.settings.get("strides", ()), 1), node.settings.get("auto_pad", b"NOTSET")
    if rule.startswith(b"SAME"):
        total = np.maximum(kernel - 1 - (sides - 1) % stride, 0)
        padding = np.array([total // 2, total - total // 2])[:: 1 if rule == b"SAME_UPPER" else -1]
    else:
        padding = np.array([_two(end, 0) for end in np.reshape(node.settings.get("pads", (0, 0)), (2, -1))])
    rest = (kernel - sides - padding.sum(axis=0)) % stride * node.settings.get("ceil_mode", 0)
    rest *= padding[1] + rest < kernel  # no window starts in the padding
    return stride, padding, np.array([[0, 0], rest])


def convolution(sketch: Sketch, node: Node, x: View) -> View:
    x, weight, groups = sketch.settled(x), node.settings["W"], node.settings.get("group", 1)
    axes, weight = Axes.of(x), weight.reshape(*weight.shape[:2], -1, weight.shape[-1])
    stride, padding, _ = _geometry(sketch, node, x, axes, np.array(weight.shape[2:]))
    if axes.order[0] != 2 and (groups > 1 or weight.shape[1 + axes.order.index(2)] > 1):
        raise Unsupported(REARRANGED)
    output = sketch.add(
        Conv,
        x.tensor,
        weight=weight.transpose(0, *np.argsort(axes.order) + 1),
        bias=node.settings.get("B", np.zeros(len(weight))),
        padding=axes.ours(padding + axes.padding),
        stride=axes.pair(stride),
        groups=groups,
        activation="none",
        exact=True,
    )
    return axes.result(output, node)


def dense(sketch: Sketch, node: Node, x: View) -> View:
    """On the whole sample, or on the channels of each place."""
    if "B" not in node.settings or node.settings.get("transA") or node.settings["B"].ndim > 2:
        raise Unsupported("it does not multiply each sample by a fixed matrix")
    x.check_unpadded()
    x, matrix = sketch.settled(x), node.settings["B"].reshape(len(node.settings["B"]), -1)
    matrix = (matrix if node.settings.get("transB") else matrix.T) * node.settings.get("alpha", 1.0)
    rows = x.places.reshape(-1, matrix.shape[1])
    first, filters = rows.min(axis=1, keepdims=True), len(matrix)
    if len(rows) == 1:
        sketch.check_size(x)
    elif rows.shape[1] != x.shape[2] or (rows - first != rows[0] - first[0]).any() or np.ptp(rows[0]) >= x.shape[2]:
        raise Unsupported(REARRANGED)
    output = sketch.add(
        Conv,
        x.tensor,
        weight=matrix[:, None, None, rows[0].argsort()],
        bias=np.broadcast_to(node.settings.get("C", np.zeros(1)).ravel(), filters) * node.settings.get("beta", 1.0),
        flatten=rows.shape[1] != x.shape[2],
        activation="none",
        exact=True,
    )
    shape = (1, 1, filters) if len(rows) == 1 else (*x.shape[:2], filters)
    return View(output, shape, (first // rows.shape[1] * filters + np.arange(filters)).reshape(node.shape))


def pool(sketch: Sketch, node: Node, x: View) -> View:
    x, kernel = sketch.settled(x), _two(node.settings["kernel_shape"], 1)
    axes, maximum = Axes.of(x), node.kind == "MaxPool"
    if axes.order[0] != 2:
        raise Unsupported(REARRANGED)
    stride, padding, rest = _geometry(sketch, node, x, axes, kernel)
    total = axes.ours(padding + rest + axes.padding)
    if total == NO_PADDING and math.prod(node.shape[2:]) == 1 and axes.pair(kernel) == x.shape[:2]:
        return reduction(sketch, node, x)
    if maximum and (padding + rest).any() and not (node.rectified or _never_negative(sketch, x.tensor)):
        raise Unsupported("it pads values that may be negative, where ffedge pads with zeros. Put a ReLU before it")
    if not maximum and (rest.any() or (padding.any() and not node.settings.get("count_include_pad"))):
        raise Unsupported("it leaves the padding out of its averages, where ffedge counts it as zeros")
    fields = {"kernel": axes.pair(kernel), "stride": axes.pair(stride), "padding": total}
    return axes.result(sketch.add(Pool, x.tensor, statistic="max" if maximum else "average", **fields), node)


def _never_negative(sketch: Sketch, tensor: str) -> bool:
    op = sketch.makers.get(tensor)
    return op is not None and (_never_negative(sketch, op.inputs[0]) if isinstance(op, Pool) else op.bounds[0] >= 0)


def reduction(sketch: Sketch, node: Node, x: View) -> View:
    """The mean or the maximum of each channel. It may take two nodes, a side at a time."""
    x.check_unpadded()
    maximum = "Max" in node.kind
    if maximum or max(x.gain.ndim, x.offset.ndim) > 1:
        x = sketch.settled(x)
    over = [int(axis) for axis in node.settings.get("axes", range(2 * ("Pool" in node.kind), x.places.ndim))]
    members = np.moveaxis(x.places, over, range(-len(over), 0)).reshape(math.prod(node.shape), -1)
    coordinates = np.unravel_index(members, x.shape)
    spans = [bool((each != each[:, :1]).any()) for each in coordinates]
    shape = tuple(1 if spanned else side for spanned, side in zip(spans, x.shape, strict=True))
    if spans[2] or math.prod(shape) != len(members):
        raise Unsupported("it does not reduce each channel over its places")
    if shape[:2] == (1, 1) and not maximum:
        output = sketch.add(Mean, x.tensor)
    else:
        kernel = tuple(sketch.extents[x.tensor].shape[axis] if shape[axis] == 1 else 1 for axis in (0, 1))
        output = sketch.add(Pool, x.tensor, statistic="max" if maximum else "average", kernel=kernel, stride=kernel)
    places = np.ravel_multi_index([each[:, 0] for each in coordinates], shape, mode="clip")
    return replace(x, tensor=output, shape=shape, places=places.reshape(node.shape))
