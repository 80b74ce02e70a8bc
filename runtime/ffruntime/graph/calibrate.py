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


class Covariance:
    """The running covariance of a convolution's input: of whole patches where they are small, else of its channels."""

    def __init__(self, op: Conv, arrays: Arrays) -> None:
        weight = op.array(arrays, "weight")
        self._op = replace(op, padding=(0, 0))
        self._kernel = weight.shape[1:3] if weight[0].size <= LARGEST_PATCH else None
        self._count, self._sum, self._products = 0, np.zeros(1), np.zeros(1)

    @staticmethod
    def suits(op: Conv, graph: Graph) -> bool:
        """Whether the kernel visits enough places for a few hundred samples to give a covariance."""
        places = np.subtract(graph.extents[op.inputs[0]].shape[:2], op.array(graph.arrays, "weight").shape[1:3]) + 1
        return not op.flatten and bool(places.clip(0).prod() >= 4)

    def add(self, source: np.ndarray) -> None:
        seen = patches(self._op, source, self._kernel) if self._kernel else source
        flat = seen.reshape(-1, seen.shape[-1])
        self._count += len(flat)
        self._sum, self._products = self._sum + flat.sum(axis=0, dtype=np.float64), self._products + flat.T @ flat

    @property
    def matrix(self) -> np.ndarray:
        mean = self._sum / self._count
        return (self._products / self._count - np.outer(mean, mean)).astype(np.float32)


def signature(values: np.ndarray) -> np.ndarray:
    """[samples, features] from the first convolution's values: some channels' mean and spread within each sample."""
    some = values[..., :SIGNATURE_CHANNELS]
    return np.concatenate([some.mean(axis=(1, 2)), some.std(axis=(1, 2))], axis=1)


def measure_channels(network: Network, x: np.ndarray) -> dict[str, np.ndarray]:
    """The statistics that learning on the device needs, under the neutral label. Classes are the predicted ones.

    Each convolution gets `mean`, `variance` and `by_class`, of its values after the pool and before the ReLU, and
    most get the `covariance` of their input. The first also gets each class's mean `signature`, and their `scatter`
    within a class. `class.share` is how common each class is.
    """
    stop = network.modes[ONE_PASS].exits[-1] if network.task.classifies and ONE_PASS in network.modes else None
    count = network.task.outputs if stop else 1
    moments = {op: Moments(count) for op in network.ops if isinstance(op, Conv)}
    graph = network.graph([*(op.inputs[0] for op in moments), *(stop.terms if stop else ())])
    covariances = {op: Covariance(op, network.arrays) for op in moments if Covariance.suits(op, graph)}
    first, signatures, predicted = next(iter(moments)), [], []
    for batch in batches(graph, x):
        tensors = execute(graph, {INPUT: batch})
        predicted.append(answer(network, stop, tensors).argmax(axis=1) if stop else np.zeros(len(batch), int))
        for op, seen in moments.items():
            source = to_real(op.inputs[0], tensors[op.inputs[0]], network.arrays)
            values = apply(replace(op, relu=False), [source], network.arrays)
            seen.add(values, predicted[-1])
            if op in covariances:
                covariances[op].add(source)
            if op is first:
                signatures.append(signature(values))
    roles = ("mean", "variance", "by_class")
    arrays = {f"{op.output}.{role}": getattr(seen, role) for op, seen in moments.items() for role in roles}
    arrays |= {f"{op.output}.covariance": seen.matrix for op, seen in covariances.items()}
    arrays["class.share"] = (moments[first].counts / len(x)).astype(np.float32)
    return arrays | _signature_arrays(first, np.concatenate(signatures), np.concatenate(predicted), count)


def _signature_arrays(op: Conv, signatures: np.ndarray, classes: np.ndarray, count: int) -> dict[str, np.ndarray]:
    groups = (signatures[classes == index] for index in range(count))
    means = np.stack([(group if len(group) >= FEWEST_PER_CLASS else signatures).mean(axis=0) for group in groups])
    within = signatures - means[classes]
    return {f"{op.output}.signature": means, f"{op.output}.scatter": within.T @ within / np.float32(len(within))}
