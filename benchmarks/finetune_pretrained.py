"""Each level of `ffrun finetune` on a pretrained network: its time, its memory, and the test error in another light.

usage: python benchmarks/finetune_pretrained.py DATA CHECKPOINT [--photos 200] [--light dim] [--level stats]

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

LIGHTS = {"noisy": ((0.45, 0.3, 0.2), 5), "dim": ((0.25,) * 3, 0.5), "cast": ((1.1, 0.7, 0.3), 0.5)}  # gains, noise
RUNS = {"no labels": ["--no-labels"], "no labels, layer 1": ["--no-labels", "--layers", "1"], "default": []}
RUNS |= {level: ["--level", level, "--force"] for level in LEVELS}


def dimmed(samples: Samples, count: int, light: str) -> Samples:
    random, (gains, noise) = np.random.default_rng(0), LIGHTS[light]
    some = samples.take(np.sort(random.permutation(len(samples))[:count]))
    x = [(photo * gains + random.normal(0, noise, photo.shape)).clip(0, 255).astype(np.uint8) for photo in some.x[:]]
    return replace(some, x=np.stack(x))


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("checkpoint", type=Path)
@click.option("--photos", default=200, help="To learn from.")
@click.option("--light", type=click.Choice(list(LIGHTS)), default="noisy")
@click.option("--level", type=click.Choice(list(RUNS)), multiple=True, default=list(RUNS))
def main(data: Path, checkpoint: Path, photos: int, light: str, level: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle, adapt = ffexport.export(checkpoint, "rpi", Path(scratch, "bundle")).folder, Path(scratch, "adapt.npz")
        model = ffruntime.load(bundle)
        train, test = (
            load_samples(data / "trash", model.preprocessing, model.task, each) for each in ("train", "test")
        )
        train, test = dimmed(train, photos, light), dimmed(test, len(test), light)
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
