"""A count and a mean per class, and one shared covariance; and the linear readouts that follow from them.

They are sums: they take one pass and no gradient, do not depend on the order of the samples, and hold none of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class LinearMap(NamedTuple):
    weight: np.ndarray  # [outputs, features]
    bias: np.ndarray  # [outputs]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """In float64. Those of two sets of samples add up to those of both."""

    counts: np.ndarray  # [classes]
    sums: np.ndarray  # [classes, features]
    products: np.ndarray  # [features, features], summed over all samples

    @classmethod
    def of(cls, features: np.ndarray, y: np.ndarray, classes: int) -> "ClassStatistics":
        values = features.astype(np.float64)
        members = np.arange(classes)[:, None] == y
        return cls(members.sum(axis=1).astype(np.float64), members @ values, values.T @ values)

    @classmethod
    def of_numbers(cls, features: np.ndarray, targets: np.ndarray) -> "ClassStatistics":
        """For `regressions`: one class, with the targets as its last features."""
        return cls.of(np.concatenate([features, targets], axis=1), np.zeros(len(features), int), 1)

    def __add__(self, other: "ClassStatistics") -> "ClassStatistics":
        return ClassStatistics(self.counts + other.counts, self.sums + other.sums, self.products + other.products)

    @property
    def mean(self) -> np.ndarray:
        return self.sums.sum(axis=0) / self.counts.sum()

    @property
    def means(self) -> np.ndarray:
        """[classes, features]. A class without samples has the mean of all."""
        counts = self.counts[:, None]
        return np.where(counts > 0, self.sums / np.maximum(counts, 1), self.mean)

    @property
    def covariance(self) -> np.ndarray:
        """Of the samples around the means of their classes."""
        return (self.products - self.sums.T @ self.means) / self.counts.sum()

    @property
    def variance(self) -> np.ndarray:
        """Of each feature, over all classes."""
        return np.maximum(self.products.diagonal() / self.counts.sum() - self.mean**2, 0)

    def discriminants(self, shrinkages: Sequence[float]) -> Iterator[LinearMap]:
        """A linear discriminant per shrinkage. Its scores are log-probabilities but for a constant, and sum to zero."""
        offsets, prior = self.means - self.mean, np.log(self.counts + 0.5)
        for weight in _shrunk_solutions(self.covariance, self.variance, offsets, shrinkages):
            bias = prior - (weight * (self.mean + offsets / 2)).sum(axis=1)
            yield _in_float32(weight - weight.mean(axis=0), bias - bias.mean())

    def regressions(self, targets: int, shrinkages: Sequence[float]) -> Iterator[LinearMap]:
        """A ridge regression per shrinkage, of the last `targets` features on the others."""
        covariance, mean, own = self.covariance, self.mean, slice(0, -targets)
        cross = covariance[-targets:, own]
        for weight in _shrunk_solutions(covariance[own, own], self.variance[own], cross, shrinkages):
            yield _in_float32(weight, mean[-targets:] - weight @ mean[own])


def _shrunk_solutions(
    covariance: np.ndarray, variance: np.ndarray, rows: np.ndarray, shrinkages: Sequence[float]
) -> Iterator[np.ndarray]:
    """`rows` times the inverse covariance, where each feature's own variance is raised by that share of `variance`.

    A feature that hardly varied counts as having a hundredth of the mean variance, or its rare values would swamp all.
    """
    deviation = np.sqrt(variance + 0.01 * variance.mean() + 1e-20)
    values, vectors = np.linalg.eigh(covariance / np.outer(deviation, deviation))
    turned = rows / deviation @ vectors
    return (turned / (np.maximum(values, 0) + shrinkage) @ vectors.T / deviation for shrinkage in shrinkages)


def _in_float32(weight: np.ndarray, bias: np.ndarray) -> LinearMap:
    return LinearMap(weight.astype(np.float32), bias.astype(np.float32))
