"""Every command, from Python and from the shell, on small and large made-up data of shapes that nothing was tuned to.

usage: python benchmarks/matrix.py [SHAPE...]

Training is one epoch. Ten times the samples should take at most ten times as long.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

import ffexport
import ffruntime
import fftrain
from ffruntime.data import load_samples, read_inputs
from ffruntime.measure.accuracy import evaluate
from ffruntime.measure.latency import measure
from predict import stock_litert
from timing import per_sample, print_markdown, processor

SHAPES = {
    "96x96-colour": (96, 96, 3),
    "49x10-features": (49, 10, 1),
    "6-channel-window": (128, 6),
    "wide-table": (500,),
}
SIZES, CLASSES = (300, 3000), 4


def write_data(folder: Path, shape: tuple[int, ...], count: int) -> tuple[Path, dict[str, Any]]:
    """A file of samples, and the options that training on it needs."""
    random, y = np.random.default_rng(0), np.arange(count) % CLASSES
    x = random.standard_normal((CLASSES, *shape), np.float32)[y] + 2 * random.standard_normal(
        (count, *shape), np.float32
    )
    if len(shape) > 1:
        np.savez(folder / "data.npz", x=(x * 20 + 128).clip(0, 255).astype(np.uint8) if shape[-1] == 3 else x, y=y)
        return folder / "data.npz", {}
    header = ",".join([*(f"f{index}" for index in range(shape[0])), "label"])
    np.savetxt(folder / "data.csv", np.column_stack([x, y]), "%.4g", ",", header=header, comments="")
    return folder / "data.csv", {"predict": "label"}


def seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def both(job: Callable[[], Any], module: str, *arguments: object) -> str:
    """Seconds from Python, then from the shell."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return f"{seconds(job):.2f} / {seconds(lambda: subprocess.run(command, check=True, capture_output=True)):.2f}"


def measure_commands(folder: Path, shape: tuple[int, ...], count: int) -> list[str]:
    (data, options), checkpoint, bundle = write_data(folder, shape, count), folder / "model.pt", folder / "bundle"
    flags = [f"--{key}={value}" for key, value in options.items()]
    cells = [
        both(
            lambda: fftrain.fit(data, epochs=1, output=checkpoint, **options),
            "fftrain",
            data,
            "--epochs=1",
            "-o",
            checkpoint,
            *flags,
        ),
        both(
            lambda: ffexport.export(checkpoint, "host", bundle), "ffexport", "--target=host", checkpoint, "-o", bundle
        ),
    ]
    model = ffruntime.load(bundle)
    samples = load_samples(data, model.preprocessing, model.task)
    jobs = {
        ("predict", data): lambda: [model.predict(x) for _, x in read_inputs(data, model.preprocessing)],
        ("eval", data): lambda: evaluate(model, load_samples(data, model.preprocessing, model.task)),
        ("finetune", data, "--dry-run"): lambda: model.finetune(samples.x, samples.y, dry_run=True),
        ("profile",): lambda: measure(model),
    }
    return cells + [both(job, "ffruntime", name, bundle, *rest) for (name, *rest), job in jobs.items()]


def measure_calls(folder: Path) -> list[str]:
    one, two = (ffruntime.load(folder / "bundle", threads=threads) for threads in (1, 2))
    x = np.asarray(load_samples(next(folder.glob("data.*")), one.preprocessing, one.task).x[:1000])
    engine = stock_litert((folder / "bundle/model.tflite").read_bytes())
    calls = per_sample({"engine": (engine, list(x[:, None])), "predict": (one.predict, list(x))}, rounds=9)
    batches = per_sample({"one": (one.predict_batch, [x]), "two": (two.predict_batch, [x])}, rounds=9)
    return [f"{time:.1f}" for time in (*calls.values(), *(batch / len(x) for batch in batches.values()))]


def measure_stream(folder: Path, count: int) -> str:
    steps = np.arange(count)[:, None] / np.arange(5, 11)
    values = np.sin(steps) + np.random.default_rng(0).normal(0, 0.1, steps.shape)
    np.savetxt(log := folder / "log.csv", values, "%.4f", ",", header="a,b,c,d,e,f", comments="")
    bundle = ffexport.export(fftrain.fit(log, forecast="a", epochs=1), "host", folder / "bundle").folder

    def stream() -> None:
        with ffruntime.Forecaster(bundle, state=folder / "elsewhere") as forecaster:
            for row in values:
                forecaster.step(row)

    return both(stream, "ffruntime", "stream", bundle, log)


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
def main(shapes: tuple[str, ...]) -> None:
    print(f"{processor()}, {os.cpu_count()} cores\n")
    commands, calls, streams = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        ffexport.export(fftrain.fit("digits", epochs=1), "host", Path(scratch, "warm-up"))
        for name in shapes or SHAPES:
            for count in SIZES:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                commands.append([name, count, *measure_commands(folder, SHAPES[name], count)])
            calls.append([name, *measure_calls(folder)])
        for count in SIZES:
            streams.append([10 * count, measure_stream(Path(tempfile.mkdtemp(dir=scratch)), 10 * count)])
    print_markdown(
        ["Seconds: Python / shell", "Samples", "train", "export", "predict", "eval", "finetune", "profile"], commands
    )
    print_markdown(["Rows of 6 channels", "stream"], streams)
    print_markdown(["Microseconds a sample", "Stock LiteRT", "`predict`", "`predict_batch`", "with 2 threads"], calls)


if __name__ == "__main__":
    main()
