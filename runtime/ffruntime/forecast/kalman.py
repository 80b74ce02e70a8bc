"""Linear maps that learn from each value as it arrives: Kalman filters whose state is the weights."""

import numpy as np

PRIOR = 0.2  # the variance of a weight at the start
MOST_VARIANCE = 1.0  # or a direction that a flat signal never probes would grow ever less certain
LEVERAGE = 0.05  # a sample with large features counts as that much noisier, so that no single one rules the fit


class Filters:
    """Several filters side by side. Each maps its own features to every step of the horizon.

    A gain depends on features alone. So it is worked out when the forecast is made, and step h learns as soon as its
    value arrives, h rows later, without waiting for the rest of the horizon.
    """

    def __init__(self, weights: np.ndarray, drifts: np.ndarray) -> None:
        """`weights` is [horizon, filters, features]. A filter's drift, q, is the variance that a weight gains a row."""
        _, filters, features = weights.shape
        self.weights, self.drifts = weights, drifts[:, None]
        self.covariance = np.tile(PRIOR * np.eye(features), (filters, 1, 1))
        self.features, self.gains = np.zeros_like(weights), np.zeros_like(weights)  # of past forecasts, newest first
        self._variances = self.covariance.reshape(filters, -1)[:, :: features + 1]
        # An outer product is several times faster as a matrix product, which needs a second, empty column.
        self._column, self._row = np.zeros((filters, features, 2)), np.zeros((filters, 2, features))
        self._outer = np.empty_like(self.covariance)

    def forecast(self, x: np.ndarray) -> np.ndarray:
        """[horizon, filters], for the features `x`, [filters, features]."""
        np.minimum(self._variances + self.drifts, MOST_VARIANCE, out=self._variances)
        spread = (self.covariance @ x[:, :, None])[:, :, 0]
        deviation = np.sqrt(1 + x[:, None] @ (spread + LEVERAGE * x)[:, :, None])[:, 0]
        self._column[:, :, 0] = self._row[:, 0] = root = spread / deviation
        self.covariance -= np.matmul(self._column, self._row, out=self._outer)
        push(self.features, x)
        push(self.gains, root / deviation)
        return np.einsum("hfd,fd->hf", self.weights, x)

    def learn(self, targets: np.ndarray) -> None:
        """`targets[h]` is what step h should have been in the forecast that was made h + 1 rows ago."""
        due = len(targets)
        weights = self.weights[:due]
        errors = targets[:, None] - np.einsum("hfd,hfd->hf", weights, self.features[:due])
        weights += errors[:, :, None] * self.gains[:due]


def push(history: np.ndarray, newest: np.ndarray) -> None:
    history[1:] = history[:-1]
    history[0] = newest
