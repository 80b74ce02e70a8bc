"""Each level of `ffrun finetune` on a pretrained network: its time, its memory, and the test error in dim, warm light.

usage: python benchmarks/finetune_pretrained.py DATA CHECKPOINT [--photos 200] [--level stats]

DATA holds trash, and CHECKPOINT was trained on it. A level that is asked for is forced, so that all its work is done.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
from ffruntime.data import Samples, load_samples
from ffruntime.learn.memory import LEVELS
from ffruntime.measure.accuracy import evaluate
from finetune_speed import OURS, peak_megabytes
from timing import print_markdown

GAINS, NOISE = (0.45, 0.3, 0.2), 5
RUNS = {"no labels": ["--no-labels"], "default": []} | {level: ["--level", level, "--force"] for level in LEVELS}


def dimmed(samples: Samples, count: int) -> Samples:
    random = np.random.default_rng(0)
    some = samples.take(np.sort(random.permutation(len(samples))[:count]))
    x = [(photo * GAINS + random.normal(0, NOISE, photo.shape)).clip(0, 255).astype(np.uint8) for photo in some.x[:]]
    return replace(some, x=np.stack(x))


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("checkpoint", type=Path)
@click.option("--photos", default=200, help="To learn from.")
@click.option("--level", type=click.Choice(list(RUNS)), multiple=True, default=list(RUNS))
def main(data: Path, checkpoint: Path, photos: int, level: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle, adapt = ffexport.export(checkpoint, "rpi", Path(scratch, "bundle")).folder, Path(scratch, "adapt.npz")
        model = ffruntime.load(bundle)
        train, test = (
            load_samples(data / "trash", model.preprocessing, model.task, each) for each in ("train", "test")
        )
        train, test = dimmed(train, photos), dimmed(test, len(test))
        np.savez(adapt, x=train.x, y=train.y)

        def figures(state: Path | None) -> list[str]:
            result = evaluate(ffruntime.load(bundle, state=state), test)
            return [f"{result.error:.1f}", f"{result.unknown:.1f}"]

        rows = [["none", *figures(None), "", ""]]
        for name in level:
            state, start = Path(scratch, name), os.times()
            peak = peak_megabytes(OURS, bundle, adapt, "--state", state, *RUNS[name])
            rows.append([name, *figures(state), f"{sum(os.times()[2:4]) - sum(start[2:4]):.0f}", f"{peak:.0f}"])
        print_markdown(["Update", "Test error", "Unknown", "CPU seconds", "Peak resident MB"], rows)


if __name__ == "__main__":
    main()
