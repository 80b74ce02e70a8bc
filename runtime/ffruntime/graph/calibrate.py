"""What a float network's tensors look like on data: their ranges, and the statistics that a device adapts towards."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.graph.exits import answer
from ffruntime.graph.network import INPUT, ONE_PASS, Graph, Network
from ffruntime.graph.ops import Inputs, Labels, Operation
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import int8_tensors
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Arrays, Range, Tensors
from ffruntime.graph.windows import windows

VALUES_PER_BATCH = 2**17
SIGNATURE_CHANNELS = 32
LARGEST_PATCH = 128  # values that the first kernel sees
FEWEST_PER_CLASS = 5  # the mean of fewer would come close to being a sample

Apply = Callable[[Operation, Inputs, Arrays], np.ndarray]  # gives what `Operation.apply` does


def batches(graph: Graph, x: np.ndarray) -> Iterator[np.ndarray]:
    """`x` in batches small enough for the graph's tensors to stay in the cache."""
    size = max(VALUES_PER_BATCH // max(extent.size for extent in graph.extents.values()), 1)
    return (np.asarray(x[start : start + size]) for start in range(0, len(x), size))


def tensor_of(network: Network, name: str, x: np.ndarray) -> np.ndarray:
    """For all the samples, in numpy."""
    graph = network.graph([name])
    return np.concatenate([execute(graph, {INPUT: batch})[name] for batch in batches(graph, x)])


def widened(ranges: dict[str, Range], tensors: Arrays) -> dict[str, Range]:
    return {
        name: (min(low, float(tensors[name].min())), max(high, float(tensors[name].max())))
        for name, (low, high) in ranges.items()
    }


class Moments:
    """The running mean and variance of each channel, over all samples and over each class."""

    def __init__(self, classes: int = 1) -> None:
        self.counts = np.zeros(classes)
        self._sums = np.zeros((classes, 2, 1))

    def add(self, values: np.ndarray, classes: Optional[np.ndarray] = None) -> None:  # [samples, ..., channels]
        flat = values.reshape(len(values), -1, values.shape[-1]).astype(np.float64)
        each = np.stack([flat.mean(axis=1), np.einsum("npc,npc->nc", flat, flat) / flat.shape[1]], axis=1)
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

    def __init__(self, op: Conv, parameters: Arrays) -> None:
        weight, self._stride = op.array(parameters, "weight"), op.stride
        self._kernel = weight.shape[1:3] if weight[0].size <= LARGEST_PATCH else None
        self._count, self._sum, self._products = 0, np.zeros(1), np.zeros(1)

    @staticmethod
    def suits(op: Conv, graph: Graph) -> bool:
        """Whether the kernel visits enough places for a few hundred samples to give a covariance."""
        places = np.subtract(graph.extents[op.inputs[0]].shape[:2], op.array(graph.parameters, "weight").shape[1:3]) + 1
        return not op.flatten and op.groups == 1 and bool(places.clip(0).prod() >= 4)

    def add(self, source: np.ndarray) -> None:
        seen = windows(np.ascontiguousarray(source), self._kernel or (1, 1), self._stride if self._kernel else (1, 1))
        flat = seen.reshape(-1, math.prod(seen.shape[-3:]))
        self._count += len(flat)
        self._sum, self._products = self._sum + flat.sum(axis=0, dtype=np.float64), self._products + flat.T @ flat

    @property
    def matrix(self) -> np.ndarray:
        mean = self._sum / self._count
        return (self._products / self._count - np.outer(mean, mean)).astype(np.float32)


def normalised(covariance: np.ndarray) -> np.ndarray:
    """Scaled to a mean variance of 1."""
    return covariance.astype(np.float64) / max(float(covariance.diagonal().mean()), 1e-20)


def signature(values: np.ndarray) -> np.ndarray:
    """[samples, features] from the first convolution's values: some channels' mean and spread within each sample."""
    some = values[..., :SIGNATURE_CHANNELS]
    return np.concatenate([some.mean(axis=(1, 2)), some.std(axis=(1, 2))], axis=1)


class Calibration(NamedTuple):
    ranges: dict[str, Range]  # the least and greatest value of each tensor that will be int8, under every label
    statistics: Tensors


def calibrate(network: Network, x: np.ndarray) -> Calibration:
    return calibrate_and_read(network, x)[0]


def calibrate_and_read(network: Network, x: np.ndarray, apply: Optional[Apply] = None) -> tuple[Calibration, Tensors]:
    """The calibration, and from the same pass the terms of every exit. `apply` may stand in for numpy.

    The statistics are those that learning on the device needs: under the neutral label, by predicted class.

    Each convolution gets `mean`, `variance` and `by_class`, of its values after the pool and before the activation. A
    layer's first mostly gets the `covariance` of its input. The network's first also gets each class's mean
    `signature`, and their `scatter` within a class. `class.share` is how common each class is.
    """
    stop = network.modes[ONE_PASS].exits[-1] if network.task.classifies and ONE_PASS in network.modes else None
    count, first = network.task.outputs if stop else 1, network.first_convolution
    ranges = dict.fromkeys(int8_tensors(network.layers), (0.0, 0.0))
    terms, each_terms = _terms(network, "neutral"), _terms(network, "each")
    graph = network.graph([*ranges, *terms, *(stop.terms if stop else ())])
    moments = {op: Moments(count) for op in network.ops if isinstance(op, Conv)}
    leading = [op for layer in network.layers for op in layer.convolutions[:1] if Covariance.suits(op, graph)]
    covariances, signatures, predicted = {op: Covariance(op, network.parameters) for op in leading}, [], []
    for batch in batches(graph, x):
        tensors, unrectified = run_unrectified(graph, network.real(INPUT, batch), apply or in_numpy)
        ranges = widened(ranges, tensors)
        for name, parts in terms.items():
            parts.append(tensors[name])
        predicted.append(answer(network, stop, tensors).argmax(axis=1) if stop else np.zeros(len(batch), int))
        signatures.append(signature(unrectified[first]))
        for op, seen in moments.items():
            seen.add(unrectified[op], predicted[-1])
        for op, covariance in covariances.items():
            covariance.add(tensors[op.inputs[0]])
    if network.takes_labels:
        graph = network.graph([*ranges, *each_terms], "each")
        for batch in batches(graph, x):
            tensors = execute(graph, {INPUT: batch})
            ranges = widened(ranges, tensors)
            for name, parts in each_terms.items():
                parts.append(tensors[name])
    roles = ("mean", "variance", "by_class")
    statistics = {op.key(role): getattr(seen, role) for op, seen in moments.items() for role in roles}
    statistics |= {op.key("covariance"): seen.matrix for op, seen in covariances.items()}
    statistics["class.share"] = (moments[first].counts / len(x)).astype(np.float32)
    statistics |= _signature_arrays(first, np.concatenate(signatures), np.concatenate(predicted), count)
    outputs = {name: np.concatenate(parts) for name, parts in (terms | each_terms).items()}
    return Calibration(ranges, statistics), outputs


def _terms(network: Network, labels: Labels) -> dict[str, list[np.ndarray]]:
    modes = (mode for mode in network.modes.values() if mode.labels == labels)
    return {term: [] for mode in modes for stop in mode.exits for term in stop.terms}


def in_numpy(op: Operation, inputs: Inputs, parameters: Arrays) -> np.ndarray:
    return op.apply(inputs, parameters)


def run_unrectified(graph: Graph, x: np.ndarray, apply: Apply) -> tuple[Tensors, dict[Conv, np.ndarray]]:
    """Every tensor, and each convolution's values before its activation."""
    tensors, unrectified = {INPUT: x}, {}
    for op in graph.ops:
        inputs = [tensors[name] for name in op.inputs]
        if isinstance(op, Conv):
            unrectified[op] = apply(replace(op, activation="none"), inputs, graph.parameters)
            tensors[op.output] = unrectified[op] if op.activation == "none" else unrectified[op].clip(*op.bounds)
        else:
            tensors[op.output] = apply(op, inputs, graph.parameters)
    return tensors, unrectified


def _signature_arrays(op: Conv, signatures: np.ndarray, classes: np.ndarray, count: int) -> dict[str, np.ndarray]:
    groups = (signatures[classes == index] for index in range(count))
    means = np.stack([(group if len(group) >= FEWEST_PER_CLASS else signatures).mean(axis=0) for group in groups])
    within = signatures - means[classes]
    return {op.key("signature"): means, op.key("scatter"): within.T @ within / np.float32(len(within))}
