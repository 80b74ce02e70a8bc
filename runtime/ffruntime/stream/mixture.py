"""The default update: a Kalman decoder per layer, mixed with linear filters and persistence by their recent errors."""

import numpy as np

from ffruntime.stream.kalman import Filters
from ffruntime.stream.layers import MOST_FEATURES, Layers

LINEAR_DRIFTS = {"linear": 1e-8, "fast linear": 1e-3}
LAYER_DRIFT = 1e-6
FEWEST_CHANGES = 8  # of the target's past values, that every layer's filter sees
FARTHEST = 5.0  # standard deviations. A window that has drifted further is moved back to here.


class Mixture:
    """A filter forecasts the change from the last value. Its features are a layer's, if it has one, then as many as
    fit of: 1, each column's last value, and the target's earlier values less its last, newest first."""

    memories = (2, 500)  # in rows, of the two mean errors that `weigh` gets

    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        _, rows, columns = layers.network.preprocessing.shape
        self.names = ("persistence", *LINEAR_DRIFTS, *(f"layer {number}" for number in layers.decoders))
        widths = [weight.shape[1] for weight, _ in layers.decoders.values()]
        self._columns = min(columns, MOST_FEATURES)
        size = 1 + self._columns + max(min(rows - 1, MOST_FEATURES), max(widths) + FEWEST_CHANGES)
        drifts = np.array([*LINEAR_DRIFTS.values(), *[LAYER_DRIFT] * len(widths)])
        weights = np.zeros((layers.network.task.horizon, len(drifts), size))
        for index, (weight, bias) in enumerate(layers.decoders.values(), len(LINEAR_DRIFTS)):
            # At the start, a layer's filter is its trained decoder, less the last value.
            weights[:, index, : weight.shape[1] + 2] = np.column_stack([weight, bias, -np.ones_like(bias)])
        self.filters = Filters(weights, drifts)
        # All that a row offers is laid end to end, and each filter picks its features from there.
        plain = np.minimum(np.arange(size), self._columns + rows) + sum(widths)
        own = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
        self._picks = np.array([plain] * len(LINEAR_DRIFTS) + [np.r_[places, plain][:size] for places in own])
        self._one, self._zero = np.ones(1), np.zeros(1)
        self.arrays = {name: getattr(self.filters, name) for name in ("weights", "covariance", "features", "gains")}

    def learn(self, history: np.ndarray, unbroken: int, due: int) -> None:
        """From the last row of `history`, for the `due` forecasts that reach it."""
        self.filters.learn(history[-1, 0] - history[-2 : -2 - due : -1, 0])

    def forecast(self, window: np.ndarray, candidates: np.ndarray) -> None:
        """Fill in `candidates`, [horizon, names]."""
        candidates[:] = window[-1, 0]
        last = window[-1]
        if last.dot(last) > FARTHEST**2:
            window = window - (last - last.clip(-FARTHEST, FARTHEST))
        changes = window[-2::-1, 0] - window[-1, 0]
        offered = np.concatenate([*self.layers(window), self._one, window[-1, : self._columns], changes, self._zero])
        candidates[:, 1:] += self.filters.forecast(offered[self._picks])

    def weigh(self, errors: list[list[float]]) -> list[float]:
        """The long memory tells what suits the signal, and the short one what suits this moment."""
        brief, lasting = errors
        least = min(lasting)
        return [(least / old) ** 6 / new for new, old in zip(brief, lasting)]
