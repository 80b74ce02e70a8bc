"""The MFAN paper's task streams, under its protocol and without the leak: python benchmarks/mfan_streams.py DATA

Errors are RMSE as a percentage of the stream's range.
"""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

import forecast_methods as methods
from ffruntime.forecast.gradient import SEGMENTS, Gradient
from ffruntime.forecast.layers import Layers
from ffruntime.graph.metrics import error_of
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import parse_spec
from fftrain.rules.mfan import Mfan
from timing import print_markdown

SEGMENT = 100
DOMAIN = 6 * 30 * np.pi
LENGTHS = {"": 1.0, ", 30% shorter": 0.7, ", 20% longer": 1.2}


class Published:
    """An untrained MFAN with the paper's update. The layer that was best at the previous step answers."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        shape = Preprocessing("array", (1, SEGMENT, 1), "float32"), Task(targets=("y",) * SEGMENT)
        rule = Mfan(parse_spec("d64,d32,d16"), *shape, Mfan.Options(**Mfan.published(())))
        self.update = Gradient(Layers(rule.network()))
        self.candidates, self.errors = np.zeros((SEGMENT, len(self.update.names))), [0.0] * len(self.update.names)

    def learn(self, x: np.ndarray, y: np.ndarray) -> None:
        self.errors = np.square(self.candidates - y[-1][:, None]).mean(axis=0).tolist()
        self.update.descend(x[:, None, :, None], y)

    def predict(self, x: np.ndarray) -> np.ndarray:
        self.update.forecast(x[:, None], self.candidates)
        return self.candidates @ self.update.weigh([self.errors])


def under_protocol(values: np.ndarray) -> list[float]:
    """Learn to map five consecutive segments of x to their values, then answer for the next, one point further on."""
    x, y = (
        sliding_window_view(points, SEGMENT).astype(np.float32)
        for points in (np.linspace(0, DOMAIN, len(values)), values)
    )
    found = []
    for model in Published(), methods.Backprop(SEGMENT, SEGMENT, rate=0.1), methods.Backprop(SEGMENT, SEGMENT):
        predictions = []
        for end in range(SEGMENTS, len(x)):
            model.learn(x[end - SEGMENTS : end], y[end - SEGMENTS : end])
            predictions.append(model.predict(x[end]))
        found.append(np.array(predictions))
    shifted = np.column_stack([y[:, 1:], y[:, -1]])[SEGMENTS - 1 : -1]
    return [error_of(predictions, y[SEGMENTS:]) for predictions in (*found, shifted)]


def without_leak(series: methods.Series) -> list[float]:
    published = methods.stream(series, methods.train(series, recipe="paper"), "paper")
    ours = methods.stream(series, methods.train(series))
    return list(map(series.rmse, (published, methods.backprop(series), methods.persistence(series), ours)))


@click.command(help=__doc__)
@click.argument("data", type=Path)
def main(data: Path) -> None:
    torch.set_num_threads(1)
    leaky, honest = [], []
    for name in "ts1", "ts2", "ts3":
        series = methods.Series.read(data, name)
        original = series.values[:, 0]
        for suffix, length in LENGTHS.items():
            places = np.linspace(0, len(original) - 1, round(length * len(original)))
            values = np.interp(places, np.arange(len(original)), original)
            resampled = replace(series, values=values[:, None])
            for table, errors in (leaky, under_protocol(values)), (honest, without_leak(resampled)):
                table.append([name + suffix, *(f"{100 * error / np.ptp(values):.1f}" for error in errors)])
    print_markdown(
        ["Stream", "As published", "Backprop, rate 0.1", "Backprop, rate 0.001", "Last segment, shifted"], leaky
    )
    print_markdown(["Stream", "As published", "Backprop", "Persistence", "ffedge"], honest)


if __name__ == "__main__":
    main()
