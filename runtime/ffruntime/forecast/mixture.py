"""The default update: a Kalman decoder per layer, mixed with linear filters and persistence by their recent errors."""

from dataclasses import replace

import numpy as np

from ffruntime.forecast.kalman import Filters
from ffruntime.forecast.layers import MOST_FEATURES, Layers
from ffruntime.graph.network import Network

LINEAR_DRIFTS = {"linear on values": 3e-4, "linear": 1e-8, "fast linear": 1e-4}
LAYER_DRIFT, LAST_LAYER_DRIFT = 1e-6, 1e-4
FEWEST_CHANGES = 8  # of the target, that every layer's filter sees
CHANGE_SIZE = 0.5  # the root mean square that those are scaled to
REHEARSED = ("stream.corrections", "stream.covariance")
FARTHEST = 5.0  # standard deviations. A window that has drifted further is moved back to here.


class Mixture:
    """A filter forecasts the change from the last value. Its features are a layer's, if it has one, then as many as
    fit of: 1, each column's last value, and the target's changes from row to row, newest first. The first filter has
    the target's earlier values in place of its changes."""

    memories = (1, 10, 1000)  # in rows, of the mean errors that `weigh` gets

    def __init__(self, layers: Layers) -> None:
        self.layers, self._change_gain = layers, layers.network.statistics["stream.change_gain"][0]
        _, rows, columns = layers.network.preprocessing.shape
        self.names = ("persistence", *LINEAR_DRIFTS, *(f"layer {number}" for number in layers.decoders))
        widths = [weight.shape[1] for weight, _ in layers.decoders.values()]
        self._columns = min(columns, MOST_FEATURES)
        size = 1 + self._columns + max(min(rows - 1, MOST_FEATURES), max(widths) + FEWEST_CHANGES)
        drifts = np.array([*LINEAR_DRIFTS.values(), *[LAYER_DRIFT] * (len(widths) - 1), LAST_LAYER_DRIFT])
        weights = np.zeros((layers.network.task.horizon, len(drifts), size))
        for index, (weight, bias) in enumerate(layers.decoders.values(), len(LINEAR_DRIFTS)):
            # A layer's filter starts as its trained decoder, less the last value. Where the decoder gives changes,
            # that is a start from the mean, which suits the mixture: the linear filters start from persistence.
            weights[:, index, : weight.shape[1] + 2] = np.column_stack([weight, bias, -np.ones_like(bias)])
        self.filters = Filters(weights, drifts)
        self.filters.weights += layers.network.statistics.get("stream.corrections", 0)
        self.filters.covariance[:] = layers.network.statistics.get("stream.covariance", self.filters.covariance)
        # All that a row offers is laid end to end, with a zero for padding, and each filter picks from there.
        ends = np.cumsum([*widths, 1 + self._columns, rows - 1, rows - 1])
        *own, latest, values, changes, zero = np.split(np.arange(ends[-1] + 1), ends)
        wanted = [(latest, values), (latest, changes), (latest, changes), *((each, latest, changes) for each in own)]
        self._picks = np.array([np.concatenate([*parts, zero.repeat(size)])[:size] for parts in wanted])
        self._one, self._zero = np.ones(1), np.zeros(1)
        self.arrays = {name: getattr(self.filters, name) for name in ("weights", "covariance", "features", "gains")}

    def features(self, window: np.ndarray) -> np.ndarray:  # [filters, features]
        last = window[-1]
        if last.dot(last) > FARTHEST**2:
            window = window - (last - last.clip(-FARTHEST, FARTHEST))
        values = window[-2::-1, 0]
        changes = (window[:0:-1, 0] - values) * self._change_gain
        offered = [*self.layers(window), self._one, window[-1, : self._columns], values, changes, self._zero]
        return np.concatenate(offered)[self._picks]

    def learn(self, history: np.ndarray, unbroken: int, due: int) -> None:
        """From the last row of `history`, for the `due` forecasts that reach it."""
        self.filters.learn(history[-1, 0] - history[-2 : -2 - due : -1, 0])

    def forecast(self, window: np.ndarray, candidates: np.ndarray) -> None:
        """Fill in `candidates`, [horizon, names]."""
        candidates[:] = window[-1, 0]
        candidates[:, 1:] += self.filters.forecast(self.features(window))

    def weigh(self, errors: list[list[float]]) -> list[float]:
        """The long memory tells what suits the signal, and the short ones what suits this moment."""
        least = min(errors[-1])
        return [(least / lasting) ** 6 / recent / latest**0.5 for latest, recent, lasting in zip(*errors)]


def rehearse(network: Network, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """The statistics with which a stream starts, from the training windows, oldest first, and the values after each.

    `stream.usual` is each column's low and high value, and `stream.change_gain` scales the target's changes. With
    `stream.corrections` and `stream.covariance`, the filters start where running over these windows leaves them.
    """
    x, y = x[:, 0].astype(np.float64), y.astype(np.float64)
    low, high = usual = np.quantile(x, [0.001, 0.999], axis=(0, 1))
    series = np.hstack([x[:, :, 0], y])
    tame = np.abs(series - (low[0] + high[0]) / 2).max(axis=1) <= 1.5 * (high[0] - low[0])
    network = replace(network, statistics={})
    layers = Layers(network)
    change = np.sqrt(np.square(np.diff(series[tame])).mean()) * layers.gain[0] if tame.any() else 0
    arrays = {"stream.usual": usual, "stream.change_gain": np.array([CHANGE_SIZE / change if change else 1.0])}
    mixture = Mixture(Layers(replace(network, statistics=arrays)))
    filters, start = mixture.filters, mixture.filters.weights.copy()
    for window, future in zip(x[tame] * layers.gain + layers.offset, y[tame] * layers.gain[0] + layers.offset[0]):
        errors = (future - window[-1, 0])[:, None] - filters.forecast(mixture.features(window))
        filters.weights += errors[:, :, None] * filters.gains[0]
    return {**arrays, "stream.corrections": filters.weights - start, "stream.covariance": filters.covariance}
