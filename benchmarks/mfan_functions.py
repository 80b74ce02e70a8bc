"""The MFAN paper's Table 2, with noise, and with three and six layers: python benchmarks/mfan_functions.py

Errors are RMSE as a percentage of the function's range.
"""

import functools
from collections.abc import Callable

import click
import numpy as np
import torch
from numpy import cos, sin

import fftrain
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import ONE_PASS
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import parse_spec, tensor_name
from fftrain.rules.mfan import Mfan
from fftrain.training.scoring import layer_errors, outputs_of
from fftrain.training.step import chunks, learn_locally
from forecast_methods import Backprop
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
THREE, SIX = (128, 64, 32), (128, 128, 64, 64, 32, 32)
STEPS = 500
TRAINING_X = np.arange(100) + 0.1 * np.arange(100)[:, None]  # a hundred windows of a hundred points, on [0, 110]
PAST = 32  # of a forecast; the next 10 values are its target
NOISES = (0.05, 0.25)  # of the function's range


def percent(predicted: np.ndarray, truth: np.ndarray) -> float:
    return 100 * error_of(predicted, truth) / np.ptp(truth)


def spec(widths: tuple[int, ...]) -> str:
    return ",".join(f"d{width}" for width in widths)


def published(x: np.ndarray, y: np.ndarray, tests: np.ndarray, widths: tuple[int, ...], seed: int) -> list:
    """Raw values and Table A3's rates. The answer is that of the layer after the best one; every layer's follows it."""
    torch.manual_seed(seed)
    shape = Preprocessing("array", (1, 1, x.shape[1]), "float32"), Task(targets=("y",) * y.shape[1])
    rule = Mfan(parse_spec(spec(widths)), *shape, Mfan.Options(**Mfan.published(()) | {"selector": "deeper"}))
    rates = (rule.bodies, 1e-5), (rule.encoders, 1e-4), (rule.readouts, 1e-2)
    adam = torch.optim.Adam([{"params": part.parameters(), "lr": rate} for part, rate in rates], fused=True)
    for _ in range(STEPS):
        adam.zero_grad()
        learn_locally(rule, torch.tensor(x[..., None, None]), torch.tensor(y), chunks(len(widths), 1, 0), torch.float32)
        adam.step()
    errors = layer_errors(rule, outputs_of(rule, x[:, None, None]), y)
    (layer,) = rule.plans()[ONE_PASS].select(dict(enumerate(errors, 1)))
    outputs = outputs_of(rule, tests[:, None, None])
    return [outputs[tensor_name(layer, "scores")], *outputs.values()]


def backprop(x: np.ndarray, y: np.ndarray, tests: np.ndarray, widths: tuple[int, ...], seed: int) -> list:
    model = Backprop(x.shape[1], y.shape[1], widths=widths, seed=seed)
    for _ in range(STEPS):
        model.learn(x, y)
    return [model.predict(tests)]


def ours(x: np.ndarray, y: np.ndarray, tests: np.ndarray, widths: tuple[int, ...], seed: int) -> list:
    return [fftrain.fit(x, y, rule="mfan", model=spec(widths), seed=seed, epochs=20).scores(tests)]


def noisy(y: np.ndarray, noise: float, seed: int) -> np.ndarray:
    return y + np.random.default_rng(seed).normal(0, noise * np.ptp(y), y.shape)


def extrapolate(f: Function, noise: float, seed: int) -> tuple[np.ndarray, ...]:
    """The paper's task: from a window of x to f(x), tested on [100, 210]."""
    return TRAINING_X, noisy(f(TRAINING_X), noise, seed), TRAINING_X + 100, f(TRAINING_X + 100)


def forecast(f: Function, noise: float, seed: int) -> tuple[np.ndarray, ...]:
    """The same domains, from past values of f to the next ones."""
    x = np.arange(PAST + 10) + np.linspace(0, 110 - PAST - 10, 300)[:, None]
    seen, unseen = ((values - f(x).mean()) / f(x).std() for values in (noisy(f(x), noise, seed), f(x + 100)))
    return *np.hsplit(seen, [PAST]), *np.hsplit(unseen, [PAST])


RUNS = {
    "As published": (extrapolate, published, SIX),
    "Backprop": (extrapolate, backprop, THREE),
    "Forecast, mfan": (forecast, ours, THREE),
    "Forecast, backprop": (forecast, backprop, THREE),
}


@functools.cache
def errors(function: str, task: Callable, method: Callable, widths: tuple[int, ...], noise: float, seed: int) -> list:
    *given, truth = (np.ascontiguousarray(part, np.float32) for part in task(FUNCTIONS[function], noise, seed))
    return [percent(answer, truth) for answer in method(*given, widths, seed)]


@click.command(help=__doc__)
@click.option("--seeds", default=3)
def main(seeds: int) -> None:
    torch.set_num_threads(1)
    rows = []
    for name, f in FUNCTIONS.items():
        found = [np.array([errors(name, *run, 0, seed) for seed in range(seeds)]) for run in RUNS.values()]
        columns = [found[0].min(axis=1), *(each[:, 0] for each in found)]
        cells = [f"{column.mean():.3g} ± {column.std():.3g}" for column in columns]
        rows.append([name, f"{percent(f(TRAINING_X[-1]), f(TRAINING_X + 100)):.1f}", *cells])
    print_markdown(["Function", "Last window repeated", "Best layer in hindsight", *RUNS], rows)

    rows = []
    for name, (task, method, widths) in RUNS.items():
        cases = [(THREE, 0), (SIX, 0), *((widths, noise) for noise in NOISES)]
        means = [np.mean([errors(function, task, method, *case, 0)[0] for function in FUNCTIONS]) for case in cases]
        rows.append([name, *(f"{mean:.3g}" for mean in means)])
    print_markdown(["Mean of the six", "Three layers", "Six layers", *(f"Noise {n:.0%}" for n in NOISES)], rows)


if __name__ == "__main__":
    main()
