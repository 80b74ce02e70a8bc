"""What is normal, as the class statistics of one class, and how far from it is too far.

The detector ends in the same way for any kind of data. It whitens the tensor `features`, which leaves each in its
place, and the score is the squared length of the result over the threshold.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Optional

import numpy as np

from ffruntime.data import Samples
from ffruntime.data.machine_sound import OVERLAP
from ffruntime.errors import DataError
from ffruntime.graph.calibrate import Moments
from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.gaussians import FALSE_ALARMS, Gaussians, folds_of, threshold
from ffruntime.graph.metrics import Z_SCORE
from ffruntime.graph.network import ANOMALY, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.distance import Distance
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.sum import Sum
from ffruntime.graph.reference import execute

FEATURES, WHITENED = "features", "whitened"
FLOOR = "features.floor"  # a statistic: the variance that each feature has at least
HELD_OUT = "anomaly.held_out"  # a statistic: the percentiles of the scores of held-out normal samples
MOST_RANK, SHRINKAGE = 64, 0.15
MOST_FALSE_ALARMS = 5  # percent
FEWEST_SAMPLES, FEWEST_GROUPS = 10, 3
STRETCHES, DRIFT, MOST_DRIFT = 4, 3.0, 400.0

SCORING: tuple[Operation, ...] = (
    Affine("scaled", (FEATURES,)),
    Linear("along", ("scaled",)),
    Linear("correction", ("along",)),
    Sum(WHITENED, ("scaled", "correction")),
    Distance(ANOMALY, (WHITENED,)),
)


def check_enough(normal: Samples) -> None:
    if len(normal) < FEWEST_SAMPLES:
        fix = "" if normal.spans is None else ", or a shorter --window"
        raise DataError(f"{len(normal)} normal samples are too few to learn from. Give {FEWEST_SAMPLES} or more{fix}.")


def with_normal(network: Network, features: np.ndarray, samples: Samples) -> tuple[Network, np.ndarray]:
    """The network for which these samples are normal, and the score of each while it was held out."""
    floor = network.statistics[FLOOR].astype(np.float64)
    if network.preprocessing.kind in ("series", "sound"):  # their features begin with each channel's mean
        channels = network.preprocessing.shape[2]
        floor[:channels] += drift(samples) * features[:, :channels].var(axis=0, dtype=np.float64)

    def fitted(rows: np.ndarray) -> Gaussians:
        statistics = ClassStatistics.of(features[rows], np.zeros(len(features), int)[rows], 1)
        return Gaussians.of(statistics, MOST_RANK, SHRINKAGE, floor)

    distances, folds = np.zeros(len(samples)), list(_folds(samples, network.preprocessing.kind == "sound"))
    for held, kept, _ in folds:
        distances[held] = fitted(kept).distances(features[held])[:, 0]
    # A held-out load or speed is far from the others already. To draw that tail out further would hide faults.
    seen = np.quantile(distances, 1 - FALSE_ALARMS) * (1 + Z_SCORE / np.sqrt(len(samples)))
    limit = max(min(threshold(distances, folds[0][2]), float(seen)), 1.0)
    scores = distances / limit
    parameters = {**network.parameters, **_parameters(fitted(np.ones(len(samples), bool)), limit)}
    statistics = {**network.statistics, HELD_OUT: np.percentile(scores, range(101)).astype(np.float32)}
    return replace(network, parameters=parameters, statistics=statistics), scores


def with_blank_normal(network: Network) -> Network:
    """With parameters and statistics of the right shapes, to work out its size."""
    front = replace(network, detector=network.detector[: -len(SCORING)])
    size = front.extents[FEATURES].size
    rank = min(size, MOST_RANK)
    blank = Gaussians(np.ones(1), np.ones((1, size)), np.ones(size), np.ones((rank, size)), np.arange(1.0, rank + 2))
    return replace(
        network, parameters={**network.parameters, **_parameters(blank, 1)}, statistics={HELD_OUT: np.ones(101)}
    )


def scores_of(network: Network, features: np.ndarray) -> np.ndarray:
    return execute(network.graph([ANOMALY], given=[FEATURES]), {FEATURES: features})[ANOMALY][:, 0]


def lowest_threshold(network: Network) -> float:
    """The score below which marked faults never take the threshold."""
    return float(network.statistics[HELD_OUT][100 - MOST_FALSE_ALARMS])


def drift(samples: Samples) -> np.ndarray:
    """For each channel, how many times its variance so far it may yet wander.

    A channel drifts if it moves smoothly, and its level differs between long stretches of the data. Then it has not
    shown its range, as a machine's temperature has not while it warms up. One that has gone up and down often has.
    """
    stretches, steps = Moments(STRETCHES), Moments()
    for start in range(0, len(samples), 256):
        x = np.asarray(samples.x[start : start + 256])
        stretches.add(x, (start + np.arange(len(x))) * STRETCHES // len(samples))
        steps.add(np.diff(x, axis=2))
    between = np.minimum(np.square(stretches.by_class[:, 0]).mean(axis=0), 0.99)
    smoothness = np.maximum(stretches.variance / (steps.variance / 2 + 1e-30) - 1, 0)
    return np.minimum(np.square(DRIFT * smoothness * between / (1 - between)), MOST_DRIFT)


def side_by_side(samples: Samples) -> float:
    """How many samples they are worth: rows that several windows share count once."""
    if samples.spans is None:
        return len(samples)
    starts, stops = samples.spans[np.argsort(samples.spans[:, 0])].T
    return float(np.minimum(np.diff(stops, prepend=starts[0]) / (stops - starts), 1).sum())


def _folds(samples: Samples, is_sound: bool) -> Iterator[tuple[np.ndarray, np.ndarray, Optional[np.ndarray]]]:
    """The samples to hold out, those to learn from meanwhile, and everyone's group.

    With too few groups, stretches of time are held out, and the windows that overlap them count to neither side.
    """
    count, groups = len(samples), samples.groups
    if groups is not None and len(np.unique(groups)) >= FEWEST_GROUPS:
        folds = folds_of(np.zeros(count, int), groups)
        yield from ((folds == fold, folds != fold, groups) for fold in np.unique(folds))
        return
    spans = np.arange(count)[:, None] + [0, OVERLAP if is_sound else 1] if samples.spans is None else samples.spans
    folds = np.empty(count, int)
    folds[np.argsort(spans[:, 0])] = folds_of(np.zeros(count, int), np.zeros(count, int))
    for held in (folds == fold for fold in np.unique(folds)):
        apart = (spans[:, 1] <= spans[held, 0].min()) | (spans[:, 0] >= spans[held, 1].max())
        yield held, apart if apart.sum() > 1 else ~held, folds if is_sound or samples.spans is not None else None


def _parameters(gaussians: Gaussians, limit: float) -> dict[str, np.ndarray]:
    """`Gaussians.whitened` as operations, which never hold a whole covariance."""
    gains, directions = gaussians.variances**-0.5, gaussians.directions
    scale, size = gaussians.scale * gains[-1], len(gaussians.scale)
    arrays = {
        "scaled.gain": scale,
        "scaled.offset": -scale * gaussians.means[0],
        "along.weight": directions,
        "along.bias": np.zeros(len(directions)),
        "correction.weight": directions.T * (gains[:-1] / gains[-1] - 1),
        "correction.bias": np.zeros(size),
        f"{ANOMALY}.means": np.zeros((1, size)),
        f"{ANOMALY}.weights": np.full((1, size), 1 / limit),
    }
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
