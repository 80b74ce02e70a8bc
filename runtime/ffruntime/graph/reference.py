"""Every operation in numpy. The engines and the C runtime are held to these results."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ffruntime.graph import ops
from ffruntime.graph.network import Graph
from ffruntime.graph.ops import Arrays, Pair
from ffruntime.graph.quantize import fixed_point, to_real, to_stored

EXACT_IN_FLOAT32 = 2**24


def execute(graph: Graph, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every tensor of the graph, as stored, for a batch: [samples * rows, *shape]."""
    tensors = {name: feeds[name] for name in graph.inputs}
    for op in graph.ops:
        if isinstance(op, ops.Conv) and op.array(graph.arrays, "weight").dtype == np.int8:
            tensors[op.output] = _integer_conv(op, tensors[op.inputs[0]], graph.arrays)
        else:
            inputs = [to_real(name, tensors[name], graph.arrays) for name in op.inputs]
            result = apply(op, inputs, graph.arrays).reshape(-1, *graph.extents[op.output].shape)
            tensors[op.output] = to_stored(op.output, result, graph.arrays)
    return tensors


def apply(op: ops.Op, inputs: list[np.ndarray], arrays: Arrays) -> np.ndarray:
    """One operation on real values."""
    x = inputs[0]
    if isinstance(op, ops.Conv):
        y = convolve(op, x, op.array(arrays, "weight")) + op.array(arrays, "bias")
        return np.maximum(y, 0) if op.relu else y
    if isinstance(op, ops.AddLabel):
        table = op.array(arrays, "neutral" if op.labels == "neutral" else "table")
        shares = (inputs[1] @ table)[:, None] if op.labels == "given" else table  # [samples or 1, rows, size]
        y = x.reshape(len(x), 1, -1) + shares
        return np.maximum(max_pool(y.reshape(-1, *x.shape[1:]), op.pool), 0)
    if isinstance(op, ops.Affine):
        return x * op.array(arrays, "gain") + op.array(arrays, "offset")
    if isinstance(op, ops.Normalize):
        y = x / np.sqrt(np.square(x).mean(axis=tuple(range(1, x.ndim)), keepdims=True) + np.float32(ops.NORM_EPSILON))
        return np.maximum(y, 0) if op.relu else y
    if isinstance(op, ops.Energy):
        count, height, width, channels = x.shape
        return (ops.grid_matrix(height, width) @ np.square(x).reshape(count, -1, channels)).reshape(count, -1)
    if isinstance(op, ops.Goodness):
        return np.square(x).mean(axis=(1, 2)).reshape(len(x), op.groups, -1).mean(axis=2)
    if isinstance(op, ops.Linear):
        return x.reshape(len(x), -1) @ op.array(arrays, "weight").T + op.array(arrays, "bias")
    if isinstance(op, ops.Sum):
        return reduce(np.add, inputs)
    return softmax(x)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def patches(op: ops.Conv, x: np.ndarray, kernel: tuple[int, ...]) -> np.ndarray:
    """What the kernel sees at each position: [samples, height, width, kernel height * kernel width * channels]."""
    if op.flatten:
        return x.reshape(len(x), 1, 1, -1)
    (count, height, width, channels), (top, left) = x.shape, op.padding
    padded = np.zeros((count, height + 2 * top, width + 2 * left, channels), x.dtype)
    padded[:, top : top + height, left : left + width] = x
    windows = sliding_window_view(padded, (*kernel, channels), axis=(1, 2, 3))[:, :: op.stride[0], :: op.stride[1]]
    return windows.reshape(*windows.shape[:3], -1)


def convolve(op: ops.Conv, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The pooled convolution. Bias, requantising and ReLU all preserve order, so they can follow the pool."""
    seen = patches(op, x, weight.shape[1:3])
    y = seen.reshape(-1, seen.shape[-1]) @ weight.reshape(len(weight), -1).T
    return max_pool(y.reshape(*seen.shape[:3], -1), op.pool)


def max_pool(x: np.ndarray, pool: Pair) -> np.ndarray:
    rows, columns = pool
    height, width = x.shape[1] // rows * rows, x.shape[2] // columns * columns
    x = reduce(np.maximum, [x[:, row:height:rows] for row in range(rows)])
    return reduce(np.maximum, [x[:, :, column:width:columns] for column in range(columns)])


def _integer_conv(op: ops.Conv, x: np.ndarray, arrays: Arrays) -> np.ndarray:
    # The sums run in float, for the speed of BLAS, at a precision where every partial sum is exact.
    weight = op.array(arrays, "weight").astype(np.float32)
    exact = np.float32 if np.abs(weight).sum(axis=(1, 2, 3)).max() * 255 < EXACT_IN_FLOAT32 else np.float64
    zero = int(arrays[f"{op.inputs[0]}.zero_point"][0]) + (128 if x.dtype == np.uint8 else 0)
    sums = convolve(op, np.subtract(x, zero, dtype=exact), weight.astype(exact, copy=False)).astype(np.int64)
    multiplier, shift = (part.astype(np.int64) for part in fixed_point(op, arrays))
    steps = ((sums + op.array(arrays, "bias")) * multiplier + (1 << (shift - 1))) >> shift
    zero_point = int(op.array(arrays, "zero_point")[0])
    return (steps + zero_point).clip(zero_point if op.relu else -128, 127).astype(np.int8)
