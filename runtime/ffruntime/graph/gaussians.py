"""How far a sample lies from each class, and how far is too far."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Optional

import numpy as np

from ffruntime.graph.class_statistics import ClassStatistics

FALSE_ALARMS = 0.01
SHRINKAGE = 0.05  # the share of each feature's variance that counts as its own, whatever the samples show
FOLDS = 5


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A mean per class and one covariance, in float32.

    The covariance is held as each feature's deviation, and the few directions in which the features vary together.
    """

    counts: np.ndarray  # [classes]
    means: np.ndarray  # [classes, features]
    scale: np.ndarray  # [features]: 1 over the deviation within a class
    directions: np.ndarray  # [rank, features], of unit length, among the scaled features
    variances: np.ndarray  # [rank + 1]: along each direction, and last along any other

    @classmethod
    def of(
        cls,
        statistics: ClassStatistics,
        rank: Optional[int] = None,
        shrinkage: float = SHRINKAGE,
        floor: Optional[np.ndarray] = None,
    ) -> "Gaussians":
        """A rank of 0 keeps only the variances, and None the whole covariance.

        `floor` is added to each variance, or a feature that hardly varied would swamp all. The default, a hundredth of
        the mean variance, suits features that share a unit.
        """
        covariance = statistics.covariance
        own = np.maximum(covariance.diagonal(), 0)
        added = (0.01 * own.mean() if floor is None else floor) + 1e-9 * np.square(statistics.mean) + 1e-20
        scale, size = 1 / np.sqrt(own + added), len(own)
        rank = size if rank is None else min(rank, size)
        values, vectors = np.ones(size), np.zeros((size, 0))
        if rank:
            correlation = (1 - shrinkage) * covariance * np.outer(scale, scale)
            np.fill_diagonal(correlation, 1)
            values, vectors = (part[..., ::-1] for part in np.linalg.eigh(correlation))
        variances = np.maximum(np.append(values[:rank], values[min(rank, size - 1) :].mean()), 1e-6)
        parts = statistics.counts, statistics.means, scale, vectors[:, :rank].T, variances
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def up_to(self, rank: int) -> "Gaussians":
        """With no more directions than so many."""
        if len(self.directions) <= rank:
            return self
        rest = np.pad(self.variances, (0, len(self.scale) + 1 - len(self.variances)), "edge")[rank:-1]
        return replace(self, directions=self.directions[:rank], variances=np.append(self.variances[:rank], rest.mean()))

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """In units in which a class has a variance of 1 in every direction. The map is linear."""
        return self._along_directions(features * self.scale, -0.5)

    @property
    def whitening(self) -> np.ndarray:
        """[features, features]: `whitened`, as the weight of a linear map."""
        return np.ascontiguousarray(self.whitened(np.eye(len(self.scale), dtype=np.float32)).T)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """`rows` times the inverse of the covariance."""
        return self._along_directions(rows * self.scale, -1.0) * self.scale

    def distances(self, features: np.ndarray) -> np.ndarray:
        """[samples, classes], squared. A class without samples is infinitely far."""
        points, means = (self.whitened(part.astype(np.float64) - self.means[0]) for part in (features, self.means))
        squares = np.square(points).sum(axis=1, keepdims=True) - 2 * points @ means.T + np.square(means).sum(axis=1)
        return np.where(self.counts > 0, np.maximum(squares, 0), np.inf)

    def _along_directions(self, scaled: np.ndarray, power: float) -> np.ndarray:
        gains = self.variances**power
        return scaled * gains[-1] + (scaled @ self.directions.T * (gains[:-1] - gains[-1])) @ self.directions


def folds_of(y: np.ndarray, groups: Optional[np.ndarray], count: int = FOLDS) -> np.ndarray:
    """Each sample's fold. A group stays whole, unless it is all that a class has: that is cut into stretches."""
    numbers = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    _, first = np.unique(numbers, return_index=True)
    folds = (np.argsort(np.argsort(y[first], kind="stable")) % count)[numbers]
    for members in (np.flatnonzero(y == index) for index in np.unique(y)):
        if not np.ptp(folds[members]):
            folds[members] = np.arange(len(members)) * count // len(members)
    return folds


def out_of_fold_by_class(
    features: np.ndarray,
    y: np.ndarray,
    groups: Optional[np.ndarray],
    classes: int,
    rank: Optional[int] = None,
    shrinkage: float = SHRINKAGE,
    floor: Optional[np.ndarray] = None,
) -> np.ndarray:
    """[samples, classes]: the distances by statistics that have not seen the sample's group."""
    folds = folds_of(y, groups)
    members = [folds == fold for fold in np.unique(folds)]
    parts = [ClassStatistics.of(features[rows], y[rows], classes) for rows in members]
    distances = np.zeros((len(y), classes))
    for rows, part in zip(members, parts):
        first, *others = [other for other in parts if other is not part] or parts
        gaussians = Gaussians.of(sum(others, first), rank, shrinkage, floor)
        distances[rows] = gaussians.distances(features[rows])
    return distances


def threshold(distances: np.ndarray, groups: Optional[np.ndarray] = None, false_alarms: float = FALSE_ALARMS) -> float:
    """The distance that this share of new samples, from new groups, will exceed. `distances` are of held-out samples.

    Few samples seldom show the tail. So it is also drawn out from the upper half, as if the logarithms were normal, and
    widened for the doubt that few samples or few groups leave, as a prediction interval is.
    """
    logs = np.log(np.maximum(distances, 1e-12))
    middle, high, seen = np.quantile(logs, [0.5, 0.9, 1 - false_alarms])
    z = NormalDist().inv_cdf(1 - false_alarms)
    reach = max(seen - middle, z * (high - middle) / NormalDist().inv_cdf(0.9))
    freedom = _freedom(logs, groups)
    student = 1 + (z**2 + 1) / (4 * freedom) + (5 * z**4 + 16 * z**2 + 3) / (96 * freedom**2)  # its quantile, over z
    return float(np.exp(middle + reach * student * np.sqrt(1 + 1 / freedom)))


def _freedom(values: np.ndarray, groups: Optional[np.ndarray]) -> float:
    """The degrees of freedom of their variance. What lies between groups is known only as well as groups are many."""
    numbers = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(numbers)
    means = np.bincount(numbers, values) / sizes
    between = float(sizes @ np.square(means - values.mean()) / len(values) / (values.var() + 1e-20))
    doubt = between**2 / max(len(sizes) - 1, 1) + (1 - between) ** 2 / max(len(values) - len(sizes), 1)
    return max(1 / doubt, 2.0)
