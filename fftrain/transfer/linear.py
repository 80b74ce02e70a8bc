"""The linear readouts that follow from class statistics."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ffruntime.graph.class_statistics import ClassStatistics


class LinearMap(NamedTuple):
    weight: np.ndarray  # [outputs, features]
    bias: np.ndarray  # [outputs]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


def discriminants(statistics: ClassStatistics, shrinkages: Sequence[float]) -> Iterator[LinearMap]:
    """A linear discriminant per shrinkage. Its scores are log-probabilities but for a constant, and sum to zero."""
    mean, prior = statistics.mean, np.log(statistics.counts + 0.5)
    offsets = statistics.means - mean
    for weight in _shrunk_solutions(statistics.covariance, statistics.variance, mean, offsets, shrinkages):
        bias = prior - (weight * (mean + offsets / 2)).sum(axis=1)
        yield _in_float32(weight - weight.mean(axis=0), bias - bias.mean())


def regressions(statistics: ClassStatistics, targets: int, shrinkages: Sequence[float]) -> Iterator[LinearMap]:
    """A ridge regression per shrinkage, of the last `targets` features on the others."""
    covariance, mean, own = statistics.covariance, statistics.mean, slice(0, -targets)
    cross = covariance[-targets:, own]
    for weight in _shrunk_solutions(covariance[own, own], statistics.variance[own], mean[own], cross, shrinkages):
        yield _in_float32(weight, mean[-targets:] - weight @ mean[own])


def _shrunk_solutions(
    covariance: np.ndarray, variance: np.ndarray, mean: np.ndarray, rows: np.ndarray, shrinkages: Sequence[float]
) -> Iterator[np.ndarray]:
    """`rows` times the inverse covariance, where each feature's own variance is raised by that share of `variance`.

    A feature that hardly varied counts as having a hundredth of the mean variance, or its rare values would swamp all.
    If none varied, their size keeps rounding errors from passing for a variance.
    """
    unit = torch.from_numpy(variance + 0.01 * variance.mean() + 1e-9 * np.square(mean) + 1e-20)
    shrunk, own = torch.tensor(covariance), torch.tensor(covariance.diagonal())
    for shrinkage in shrinkages:
        torch.diagonal(shrunk).copy_(own + shrinkage * unit)
        yield torch.cholesky_solve(torch.from_numpy(rows).T, torch.linalg.cholesky(shrunk)).T.numpy()


def _in_float32(weight: np.ndarray, bias: np.ndarray) -> LinearMap:
    return LinearMap(np.ascontiguousarray(weight, np.float32), bias.astype(np.float32))
