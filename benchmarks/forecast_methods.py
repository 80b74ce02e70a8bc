"""The forecasters that the benchmarks compare. Each learns from a series' first fifth, and then from each row as it
arrives. Each gives [rows, horizon]: a forecast after every row that `Series.scored` names."""

import csv
import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from river import linear_model, optim, preprocessing, time_series
from torch import nn

import fftrain
from ffruntime.forecast.online import Online
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import Network

# The column, window and horizon, and the rows in a day where a day means something.
SERIES = {
    "ts1": ("value", 32, 10, 0),
    "ts2": ("value", 32, 10, 0),
    "ts3": ("value", 32, 10, 0),
    "nyc_taxi": ("value", 48, 12, 48),
    "ETTh1": ("OT", 48, 12, 24),
    "machine_temperature": ("value", 48, 12, 0),
}
WIDTHS = (64, 32, 16)
TUNING_ROWS = 1500


@dataclass(frozen=True)
class Series:
    values: np.ndarray  # [rows, columns], the target first
    window: int
    horizon: int
    day: int = 0

    @classmethod
    def read(cls, data: Path, name: str) -> "Series":
        target, *shape = SERIES[name]
        with (data / "streams" / f"{name}.csv").open() as file:
            rows = list(csv.DictReader(file))
        columns = [target, *(column for column in rows[0] if column not in (target, "date", "timestamp"))]
        return cls(np.array([[row[column] for column in columns] for row in rows], float), *shape)

    @property
    def start(self) -> int:
        return len(self.values) // 5

    @property
    def scored(self) -> slice:
        """From the row that fills the stream's first window, to the last whose horizon is known."""
        return slice(self.start + self.window - 1, len(self.values) - self.horizon)

    def standard(self) -> tuple[np.ndarray, float, float]:
        target = self.values[:, 0]
        mean, deviation = target[: self.start].mean(), target[: self.start].std()
        return (target - mean) / deviation, mean, deviation

    def rmse(self, forecasts: np.ndarray) -> float:
        return error_of(forecasts, sliding_window_view(self.values[1:, 0], self.horizon)[self.scored])


def train(series: Series, **options: Any) -> Network:
    """The int8 network that `fftrain --forecast` and `ffexport` make of the first fifth."""
    with tempfile.TemporaryDirectory() as folder:
        path, names = Path(folder) / "series.csv", [f"column{n}" for n in range(series.values.shape[1])]
        np.savetxt(path, series.values[: series.start], "%.10g", ",", header=",".join(names), comments="")
        shape = {"window": series.window, "horizon": series.horizon}
        return fftrain.fit(path, forecast=names[0], device="cpu", **shape, **options).checkpoint.int8()


def stream(series: Series, network: Network, update: str = "kalman") -> np.ndarray:
    online = Online(network, update)
    forecasts = [online.step(row).values for row in series.values[series.start : -series.horizon]]
    return np.array(forecasts[series.window - 1 :])


def persistence(series: Series) -> np.ndarray:
    return series.values[series.scored, :1]


def linear(series: Series) -> np.ndarray:
    """A textbook Kalman filter on the target's window, with the drift that proves best in hindsight."""
    z, mean, deviation = series.standard()
    windows = np.column_stack([sliding_window_view(z, series.window), np.ones(len(z) - series.window + 1)])
    futures, size = sliding_window_view(z[series.window :], series.horizon), series.window + 1

    def run(drift: float) -> np.ndarray:
        weights, covariance, forecasts = np.zeros((size, series.horizon)), 10 * np.eye(size), []
        for index, x in enumerate(windows[: len(futures)]):
            if (known := index - series.horizon) >= 0:
                covariance += drift * np.eye(size)
                spread = covariance @ windows[known]
                variance = 1 + windows[known] @ spread
                weights += np.outer(spread / variance, futures[known] - windows[known] @ weights)
                covariance -= np.outer(spread, spread) / variance
            forecasts.append(x @ weights)
        return np.array(forecasts[series.start :]) * deviation + mean

    return min(map(run, (1e-2, 1e-4, 1e-6, 1e-8)), key=series.rmse)


class Backprop:
    """A PyTorch network of dense layers and ReLUs, trained end to end."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        optimizer: Any = torch.optim.Adam,
        rate: float = 1e-3,
        widths: tuple[int, ...] = WIDTHS,
        seed: int = 0,
    ) -> None:
        torch.manual_seed(seed)
        hidden = [part for pair in itertools.pairwise((inputs, *widths)) for part in (nn.Linear(*pair), nn.ReLU())]
        self.network = nn.Sequential(*hidden, nn.Linear(widths[-1], outputs))
        self.optimizer = optimizer(self.network.parameters(), lr=rate)

    def learn(self, x: np.ndarray, y: np.ndarray) -> None:
        self.optimizer.zero_grad()
        nn.functional.mse_loss(self.network(torch.from_numpy(x)), torch.from_numpy(y)).backward()
        self.optimizer.step()

    def predict(self, x: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return self.network(torch.from_numpy(x)).numpy()


def backprop(series: Series) -> np.ndarray:
    z, mean, deviation = series.standard()
    samples = sliding_window_view(z, series.window + series.horizon).astype(np.float32)
    x, y = samples[:, : series.window], samples[:, series.window :]
    model, forecasts = Backprop(series.window, series.horizon), []
    for index in range(len(x)):
        if (known := index - series.horizon) >= 0:
            model.learn(x[known], y[known])
        forecasts.append(model.predict(x[index]))
    return np.array(forecasts[series.start :]) * deviation + mean


def snarimax(lags: int, differences: int, rate: float) -> Any:
    regressor = preprocessing.StandardScaler() | linear_model.LinearRegression(optim.SGD(rate), intercept_lr=rate)
    return time_series.SNARIMAX(p=lags, d=differences, q=0, regressor=regressor)


def river_models(series: Series) -> dict[str, Callable[[], Any]]:
    models: dict[str, Callable[[], Any]] = {}
    for order in itertools.product((series.window // 4, series.window), (0, 1), (1e-2, 1e-3)):
        models["SNARIMAX p={} d={} rate={}".format(*order)] = lambda order=order: snarimax(*order)
    seasons = [(None, 0), *((gamma, rows) for gamma in (0.1, 0.5) for rows in (series.day, 7 * series.day) if rows)]
    for alpha, beta, season in itertools.product((0.1, 0.5, 0.9), (1e-4, 0.1, 0.5), seasons):
        name = f"Holt-Winters alpha={alpha} beta={beta}" + " gamma={} season={}".format(*season) * bool(season[1])
        models[name] = lambda settings=(alpha, beta, *season): time_series.HoltWinters(*settings)
    return models


def run_river(model: Any, z: np.ndarray, first: int, horizon: int) -> np.ndarray:
    forecasts = []
    for index, value in enumerate(z[:-horizon].tolist()):
        model.learn_one(value)
        if index >= first:
            forecasts.append(model.forecast(horizon))
    return np.array(forecasts)


def river(series: Series) -> tuple[str, np.ndarray]:
    """The model of River's that does best on the end of the first fifth."""
    z, mean, deviation = series.standard()
    models, first = river_models(series), max(series.start // 2, series.start - TUNING_ROWS)
    truth = sliding_window_view(z[first + 1 : series.start], series.horizon)

    def trial(name: str) -> float:
        return error_of(run_river(models[name](), z[: series.start], first, series.horizon), truth)

    best = min(models, key=lambda name: np.nan_to_num(trial(name), nan=np.inf))
    return best, run_river(models[best](), z, series.scored.start, series.horizon) * deviation + mean
