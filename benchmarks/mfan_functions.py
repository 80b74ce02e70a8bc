"""The MFAN paper's Table 2, with noise, and with three and six layers: python benchmarks/mfan_functions.py

Errors are RMSE as a percentage of the function's range.
"""

from collections.abc import Callable

import click
import numpy as np
import torch
from numpy import cos, sin

import fftrain
from ffruntime.metrics import error_of
from mfan_classes import as_published
from timing import print_markdown

Function = Callable[[np.ndarray], np.ndarray]

FUNCTIONS: dict[str, Function] = {
    "sin(0.2x)": lambda x: sin(0.2 * x),
    "cos(0.2x)": lambda x: cos(0.2 * x),
    "sin(0.4 cos(0.2x))": lambda x: sin(0.4 * cos(0.2 * x)),
    "sin(0.4 cos(0.2x) + 30)": lambda x: sin(0.4 * cos(0.2 * x) + 30),
    "sin(0.8 cos(0.2x) + 20)": lambda x: sin(0.8 * cos(0.2 * x) + 20),
    "cos(0.4 sin(0.2x) + 3)": lambda x: cos(0.4 * sin(0.2 * x) + 3),
}
THREE, SIX = "d128,d64,d32", "d128,d128,d64,d64,d32,d32"
PUBLISHED = as_published((1e-5, 1e-4, 1e-2), selector="deeper")
MFAN, BACKPROP = {"rule": "mfan", "model": THREE}, {"rule": "backprop", "model": THREE}
TRAINING_X = np.arange(100) + 0.1 * np.arange(100)[:, None]  # a hundred windows of a hundred points, on [0, 110]
PAST = 32  # of a forecast; the next 10 values are its target
NOISES = (0.05, 0.25)  # of the function's range


def percent(predicted: np.ndarray, truth: np.ndarray) -> float:
    return 100 * error_of(predicted, truth) / np.ptp(truth)


def fit_and_score(x, y, test_x, test_y, seed: int, options: dict) -> float:
    # One channel, so that all of a window's points share a scale.
    samples, tests = (array[:, None, :, None].astype(np.float32) for array in (x, test_x))
    trained = fftrain.fit(samples, y.astype(np.float32), seed=seed, epochs=40, batch_size=16, **options)
    return percent(trained.scores(tests), test_y)


def noisy(y: np.ndarray, noise: float, seed: int) -> np.ndarray:
    return y + np.random.default_rng(seed).normal(0, noise * np.ptp(y), y.shape)


def extrapolate(f: Function, options: dict, seed: int = 0, noise: float = 0.0) -> float:
    """The paper's task: from a window of x to f(x), tested on [100, 210]."""
    y = noisy(f(TRAINING_X), noise, seed)
    return fit_and_score(TRAINING_X, y, TRAINING_X + 100, f(TRAINING_X + 100), seed, options)


def forecast(f: Function, options: dict, seed: int = 0, noise: float = 0.0) -> float:
    """The same domains, from past values of f to the next ones."""
    x = np.arange(PAST + 10) + np.linspace(0, 110 - PAST - 10, 300)[:, None]
    seen, unseen = noisy(f(x), noise, seed), f(x + 100)
    return fit_and_score(seen[:, :PAST], seen[:, PAST:], unseen[:, :PAST], unseen[:, PAST:], seed, options)


@click.command(help=__doc__)
@click.option("--seeds", default=3)
def main(seeds: int) -> None:
    torch.set_num_threads(1)
    runs = {
        "As published": (extrapolate, PUBLISHED | {"model": SIX}),
        "Backprop": (extrapolate, BACKPROP),
        "Forecast, mfan": (forecast, MFAN),
        "Forecast, backprop": (forecast, BACKPROP),
    }
    errors = {
        name: np.array([[task(f, options, seed) for seed in range(seeds)] for f in FUNCTIONS.values()])
        for name, (task, options) in runs.items()
    }
    rows = []
    for index, (name, f) in enumerate(FUNCTIONS.items()):
        cells = [f"{each[index].mean():.1f} ± {each[index].std():.1f}" for each in errors.values()]
        rows.append([name, f"{percent(f(TRAINING_X[-1]), f(TRAINING_X + 100)):.1f}", *cells])
    print_markdown(["Function", "Last window repeated", *runs], rows)

    rows = []
    for name, (task, options) in runs.items():
        other = {"model": THREE if options["model"] == SIX else SIX}
        changes = [(options | other, 0.0), *((options, noise) for noise in NOISES)]
        means = [np.mean([task(f, changed, 0, noise) for f in FUNCTIONS.values()]) for changed, noise in changes]
        means.insert(options["model"] == SIX, errors[name][:, 0].mean())
        rows.append([name, *(f"{mean:.1f}" for mean in means)])
    print_markdown(["Mean of the six", "Three layers", "Six layers", *(f"Noise {n:.0%}" for n in NOISES)], rows)


if __name__ == "__main__":
    main()
