"""A count and a mean per class, and one shared covariance.

They are sums: they take one pass and no gradient, do not depend on the order of the samples, and hold none of them.
"""

from dataclasses import dataclass

import numpy as np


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
        """For a regression: one class, with the targets as its last features."""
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
