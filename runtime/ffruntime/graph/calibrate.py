"""What a float network's tensors look like on data: their ranges, and each channel's statistics before the ReLU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ffruntime.graph.network import INPUT, Graph, Network
from ffruntime.graph.ops import Conv, Labels
from ffruntime.graph.quantize import int8_tensors, to_real
from ffruntime.graph.reference import apply, execute

VALUES_PER_BATCH = 2**17


def batches(graph: Graph, x: np.ndarray) -> Iterator[np.ndarray]:
    """`x` in batches small enough for the graph's tensors to stay in the cache."""
    size = max(VALUES_PER_BATCH // max(extent.size for extent in graph.extents.values()), 1)
    return (np.asarray(x[start : start + size]) for start in range(0, len(x), size))


def measure_ranges(network: Network, x: np.ndarray) -> dict[str, tuple[float, float]]:
    """The least and greatest value of each tensor that will be int8, over all of `x` and under every label."""
    ranges = dict.fromkeys(int8_tensors(network), (0.0, 0.0))
    passes: tuple[Labels, ...] = ("neutral", "each") if network.takes_labels else ("neutral",)
    for labels in passes:
        graph = network.graph(ranges, labels)
        for batch in batches(graph, x):
            tensors = execute(graph, {INPUT: batch})
            for name, (low, high) in ranges.items():
                ranges[name] = min(low, float(tensors[name].min())), max(high, float(tensors[name].max()))
    return ranges


class Moments:
    """The running mean and variance of each channel."""

    def __init__(self) -> None:
        self._count = 0
        self._sums = np.zeros((2, 1))

    def add(self, values: np.ndarray) -> None:  # [..., channels]
        flat = values.reshape(-1, values.shape[-1]).astype(np.float64)
        self._count += len(flat)
        self._sums = self._sums + np.stack([flat.sum(axis=0), np.square(flat).sum(axis=0)])

    @property
    def mean(self) -> np.ndarray:
        return (self._sums[0] / self._count).astype(np.float32)

    @property
    def variance(self) -> np.ndarray:
        mean, square = self._sums / self._count
        return np.maximum(square - mean**2, 0).astype(np.float32)


def measure_channels(network: Network, x: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays `mean` and `variance` of each convolution: after its pool, before its ReLU, under the neutral label."""
    moments = {op: Moments() for op in network.ops if isinstance(op, Conv)}
    graph = network.graph(op.inputs[0] for op in moments)
    for batch in batches(graph, x):
        tensors = execute(graph, {INPUT: batch})
        for op, seen in moments.items():
            source = to_real(op.inputs[0], tensors[op.inputs[0]], network.arrays)
            seen.add(apply(replace(op, relu=False), [source], network.arrays))
    return {f"{op.output}.{role}": getattr(seen, role) for op, seen in moments.items() for role in ("mean", "variance")}
