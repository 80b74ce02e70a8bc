"""A classifier's detector: what it looks at in a sample, and its parameters.

It has a few views, each a vector: the roughness of the raw sample, and the channel means of some layers. Each view has
its own `Gaussians`. A class's distance is the sum over the views, and `anomaly` is the least, over the threshold.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.gaussians import Gaussians, out_of_fold_by_class, threshold
from ffruntime.graph.network import ANOMALY, INPUT, Network
from ffruntime.graph.ops import Operation, readers
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.distance import Distance
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.log import Log
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.roughness import Roughness
from ffruntime.graph.tensors import Arrays, Tensors

DEEP = 8  # layers
SHORTEST_ROW = 8  # of a sample that has a roughness
ROUGH_ROWS = 16  # it is read from at least this many
FEWEST_PLACES = 16
FEWEST_MACS = 10_000_000  # an engine runs a smaller network so fast that a second view would cost it over 5%
KNOWN_SHARE = 0.9  # of every class at least, or all the false alarms could fall on a rare one that varies widely
SOUND_MARGIN = 2.0  # on the threshold: the noise around a device is more varied than any that training makes up
WHITENED_SHARE, ALWAYS_WHITENED = 0.1, 16  # a covariance may add this share to the weights' bytes, or be this wide


class View(NamedTuple):
    """Each operation reads the one before."""

    pool: Operation
    log: Optional[Log]
    whitening: Optional[Linear]  # without it, the view has only variances

    @property
    def ops(self) -> list[Operation]:
        return [op for op in self if op]


def detector_depth(layers: int) -> int:
    """The last layer that a detector reads, unless an exit comes sooner.

    A shallow network's late layers have learned to see one of its classes in anything. A deep one's tell things apart.
    """
    return layers - 1 if layers >= DEEP else math.ceil(layers / 2)


def with_detector(network: Network) -> Network:
    """With blank parameters. Every mode runs all that the detector reads, so they all give the same score."""
    exits = (mode.exits[0].layer for mode in network.modes.values())
    return _reading_up_to(network, min([detector_depth(len(network.layers)), *exits]))


def with_largest_detector(network: Network) -> Network:
    """The one with the most parameters, wherever the first exit will be."""
    options = (_reading_up_to(network, depth) for depth in range(1, detector_depth(len(network.layers)) + 1))
    return max(options, key=lambda option: sum(array.size for array in option.parameters.values()))


def _reading_up_to(network: Network, depth: int) -> Network:
    numbers = sorted(
        {math.ceil(depth * share) for share in ((1 / 3, 1 / 2, 1) if len(network.layers) >= DEEP else (1,))}
    )
    room = WHITENED_SHARE * sum(op.array(network.parameters, "weight").size for op in network.ops if op.trainable)
    ops: list[Operation] = []  # Their blanks differ, or C would share them and seem smaller.
    ends, parameters, size = list[str](), dict(network.parameters), 0
    for pool, logged in _pools(network, numbers):
        width, own = pool.extent(network.extents[pool.inputs[0]], {}).size, [pool]
        if logged:
            own.append(Log(f"{pool.output}_log", (pool.output,)))
            parameters[own[-1].key("floor")] = np.full(width, 1 + size, np.float32)
        if width <= ALWAYS_WHITENED or 4 * width**2 <= room:
            own.append(Linear(f"{pool.output}_whitened", (own[-1].output,)))
            parameters[own[-1].key("weight")] = np.eye(width, dtype=np.float32)
            parameters[own[-1].key("bias")] = np.full(width, size, np.float32)
        ops, ends, size = ops + own, [*ends, own[-1].output], size + width
    ops += [Join("detector.joined", tuple(ends))] if len(ends) > 1 else []
    distance = Distance(ANOMALY, (ops[-1].output,))
    parameters[distance.key("means")] = np.zeros((network.task.outputs, size), np.float32)
    parameters[distance.key("weights")] = np.zeros((1, size), np.float32)
    return replace(network, parameters=parameters, detector=(*ops, distance))


def _pools(network: Network, numbers: Sequence[int]) -> Iterator[tuple[Operation, bool]]:
    """Each view's first operation, and whether its logarithms are taken."""
    height, width, _ = network.preprocessing.shape
    is_image = network.preprocessing.kind == "image"
    if width < SHORTEST_ROW and not is_image:  # a table's columns say more than any layer that is made from them
        yield Mean("detector.columns", (INPUT,)), False
        return
    if is_image and network.graph([network.layers[-1].output]).macs < FEWEST_MACS and len(numbers) == 1:
        first = network.layers[0].output  # its channels find edges, so their logarithms tell roughness too
        if _has_logarithms(network, first) and not network.takes_labels:
            yield Mean("detector.means", (first,)), True
            return
    if width >= SHORTEST_ROW:
        step = max(step for step in range(1, max(height // ROUGH_ROWS, 1) + 1) if height % step == 0)
        yield Roughness("detector.roughness", (INPUT,), width // 4, step), True
    unlabelled = [op.inputs[0] for op in network.ops if isinstance(op, AddLabel)]
    for index, name in enumerate(unlabelled or [network.layers[number - 1].output for number in numbers], 1):
        yield Mean(f"detector.means{index}", (name,)), _has_logarithms(network, name)


def _has_logarithms(network: Network, tensor: str) -> bool:
    """Whether its channels' means are never negative, and seldom zero."""
    is_rectified = any(op.output == tensor and op.bounds[0] >= 0 for op in network.ops)
    return is_rectified and math.prod(network.extents[tensor].shape[:2]) >= FEWEST_PLACES


def views_of(network: Network) -> list[View]:
    views = []
    for pool in (op for op in network.detector if isinstance(op, (Mean, Roughness))):
        log = next((op for op in readers(network.detector, pool.output) if isinstance(op, Log)), None)
        after = readers(network.detector, (log or pool).output)
        views.append(View(pool, log, next((op for op in after if isinstance(op, Linear)), None)))
    return views


def fit_detector(network: Network, pooled: Arrays, y: np.ndarray, groups: Optional[np.ndarray]) -> Tensors:
    """The detector's parameters. `pooled` has the output of each view's `pool` for samples of the classes `y`."""
    classes, parameters = network.task.outputs, Tensors()
    means, weights, total = [], [], np.zeros((len(y), classes))
    for pool, log, whitening in views_of(network):
        features = pooled[pool.output].reshape(len(y), -1)
        if log:
            parameters[log.key("floor")] = _floor(pool, features)
            features = log.apply([features], parameters)
        rank = None if whitening else 0
        floor = _least_variance(features) if pool.inputs == (INPUT,) else None
        gaussians = Gaussians.of(ClassStatistics.of(features, y, classes), rank, floor=floor)
        held_out = out_of_fold_by_class(features, y, groups, classes, rank, floor=floor)
        # A view counts by how far its distances stray, and not by how many features it has.
        nearest = held_out.min(axis=1)
        share = 1 / (threshold(nearest, groups) - np.median(nearest) + 1)
        total += share * held_out
        centres = gaussians.means[np.where(gaussians.counts > 0, np.arange(classes), gaussians.counts.argmax())]
        if whitening:
            parameters[whitening.key("weight")] = gaussians.whitening
            parameters[whitening.key("bias")] = -gaussians.whitened(centres.mean(axis=0))
            centres = gaussians.whitened(centres - centres.mean(axis=0))
        means.append(centres)
        weights.append(share * (np.ones_like(gaussians.scale) if whitening else gaussians.scale**2))
    distance, nearest = network.detector[-1], total.min(axis=1)
    by_class = (np.quantile(nearest[y == index], KNOWN_SHARE) for index in np.unique(y))
    limit = max(threshold(nearest, groups), *by_class, 1) * (SOUND_MARGIN if network.preprocessing.sound else 1)
    parameters[distance.key("means")] = np.concatenate(means, axis=1)
    parameters[distance.key("weights")] = np.concatenate(weights)[None] / limit
    return {name: np.ascontiguousarray(array, np.float32) for name, array in parameters.items()}


def _floor(pool: Operation, features: np.ndarray) -> np.ndarray:
    """A stuck sensor must lie far below the stillest one that works. A layer's small means are mostly rounding."""
    if not isinstance(pool, Roughness):
        return np.full(features.shape[1], 0.01 * features.mean() + 1e-12, np.float32)
    stillest = [np.quantile(column[column > 0], 0.05) if column.any() else 1.0 for column in features.T]
    return np.float32(1e-3) * np.array(stillest, np.float32) + np.float32(1e-30)


def _least_variance(features: np.ndarray) -> np.ndarray:
    """Columns have units of their own. One that never changed says nothing of how much it may."""
    variance = features.var(axis=0, dtype=np.float64)
    return np.where(np.ptp(features, axis=0) > 0, 0.01 * variance, 1 + np.square(features[0]))
