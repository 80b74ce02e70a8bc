"""What a float network's tensors look like on data: their ranges, and the statistics that a device adapts towards."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Optional

import numpy as np

from ffruntime.graph.exits import answer
from ffruntime.graph.network import INPUT, ONE_PASS, Graph, Network
from ffruntime.graph.ops import Arrays, Conv, Labels
from ffruntime.graph.quantize import int8_tensors, to_real
from ffruntime.graph.reference import apply, execute, patches

VALUES_PER_BATCH = 2**17
SIGNATURE_CHANNELS = 32
LARGEST_PATCH = 128  # values that the first kernel sees
FEWEST_PER_CLASS = 5  # the mean of fewer would come close to being a sample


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
    """The running mean and variance of each channel, over all samples and over each class."""

    def __init__(self, classes: int = 1) -> None:
        self.counts = np.zeros(classes)
        self._sums = np.zeros((classes, 2, 1))

    def add(self, values: np.ndarray, classes: Optional[np.ndarray] = None) -> None:  # [samples, ..., channels]
        flat = values.reshape(len(values), -1, values.shape[-1]).astype(np.float64)
        each = np.stack([flat.mean(axis=1), np.square(flat).mean(axis=1)], axis=1)
        members = np.arange(len(self.counts))[:, None] == (np.zeros(len(flat)) if classes is None else classes)
        self.counts += members.sum(axis=1)
        self._sums = self._sums + np.tensordot(members, each, 1)

    @property
    def mean(self) -> np.ndarray:
        return (self._sums[:, 0].sum(axis=0) / self.counts.sum()).astype(np.float32)

    @property
    def variance(self) -> np.ndarray:
        mean, square = self._sums.sum(axis=0) / self.counts.sum()
        return np.maximum(square - mean**2, 0).astype(np.float32)

    @property
    def by_class(self) -> np.ndarray:
        """[classes, 2, channels]: each class's mean and mean square of the standardised values."""
        mean, square = self._sums.swapaxes(0, 1) / np.maximum(self.counts, 1)[:, None]
        variance = self.variance + 1e-12
        centred = (mean - self.mean) / np.sqrt(variance), (square - 2 * mean * self.mean + self.mean**2) / variance
        known = (self.counts >= FEWEST_PER_CLASS)[:, None, None] & (self.variance > 1e-9)
        return np.where(known, np.stack(centred, axis=1), [[0], [1]]).astype(np.float32)


class PatchMoments:
    """The running mean and covariance of what a kernel sees."""

    def __init__(self, op: Conv, arrays: Arrays) -> None:
        self._op, (_, *self._kernel, _) = replace(op, padding=(0, 0)), op.array(arrays, "weight").shape
        self._count, self._sum, self._products = 0, np.zeros(1), np.zeros(1)

    def add(self, source: np.ndarray) -> None:
        seen = patches(self._op, source, tuple(self._kernel))
        flat = seen.reshape(-1, seen.shape[-1])
        self._count += len(flat)
        self._sum, self._products = self._sum + flat.sum(axis=0, dtype=np.float64), self._products + flat.T @ flat

    @property
    def covariance(self) -> np.ndarray:
        mean = self._sum / self._count
        return (self._products / self._count - np.outer(mean, mean)).astype(np.float32)


def before_relu(op: Conv, source: np.ndarray, arrays: Arrays) -> np.ndarray:
    """The pooled values of a convolution with float weights, from its input as that is stored."""
    return apply(replace(op, relu=False), [to_real(op.inputs[0], source, arrays)], arrays)


def signature(values: np.ndarray) -> np.ndarray:
    """[samples, features] from the first convolution's values: some channels' mean and spread within each sample."""
    some = values[..., :SIGNATURE_CHANNELS]
    return np.concatenate([some.mean(axis=(1, 2)), some.std(axis=(1, 2))], axis=1)


def measure_channels(network: Network, x: np.ndarray) -> dict[str, np.ndarray]:
    """The statistics that learning on the device needs, under the neutral label. Classes are the predicted ones.

    Each convolution gets `mean`, `variance` and `by_class`, of its values after the pool and before the ReLU. The first
    also gets each class's mean `signature`, their `scatter` within a class and, if its kernel is small, the
    `covariance` of its input. `class.share` is how common each class is.
    """
    stop = network.modes[ONE_PASS].exits[-1] if network.task.classifies and ONE_PASS in network.modes else None
    count = network.task.outputs if stop else 1
    moments = {op: Moments(count) for op in network.ops if isinstance(op, Conv)}
    first = next(iter(moments))
    graph = network.graph([*(op.inputs[0] for op in moments), *(stop.terms if stop else ())])
    weight, sides = first.array(network.arrays, "weight"), graph.extents[first.inputs[0]].shape[:2]
    slides = (
        not first.flatten
        and weight[0].size <= LARGEST_PATCH
        and np.prod(np.subtract(sides, weight.shape[1:3]) + 1) >= 16
    )
    seen_by_kernel, signatures, predicted = PatchMoments(first, network.arrays), [], []
    for batch in batches(graph, x):
        tensors = execute(graph, {INPUT: batch})
        predicted.append(answer(network, stop, tensors).argmax(axis=1) if stop else np.zeros(len(batch), int))
        for op, seen in moments.items():
            values = before_relu(op, tensors[op.inputs[0]], network.arrays)
            seen.add(values, predicted[-1])
            if op is first:
                signatures.append(signature(values))
        if slides:
            seen_by_kernel.add(to_real(first.inputs[0], tensors[first.inputs[0]], network.arrays))
    roles = ("mean", "variance", "by_class")
    arrays = {f"{op.output}.{role}": getattr(seen, role) for op, seen in moments.items() for role in roles}
    of_first = _signature_arrays(np.concatenate(signatures), np.concatenate(predicted), count)
    if slides:
        of_first["covariance"] = seen_by_kernel.covariance
    arrays["class.share"] = (moments[first].counts / len(x)).astype(np.float32)
    return arrays | {f"{first.output}.{role}": array for role, array in of_first.items()}


def _signature_arrays(signatures: np.ndarray, classes: np.ndarray, count: int) -> dict[str, np.ndarray]:
    groups = (signatures[classes == index] for index in range(count))
    means = np.stack([(group if len(group) >= FEWEST_PER_CLASS else signatures).mean(axis=0) for group in groups])
    within = signatures - means[classes]
    return {"signature": means, "scatter": within.T @ within / np.float32(len(within))}
