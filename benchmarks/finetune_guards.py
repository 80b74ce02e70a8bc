"""What bad data does to CIFAR-10 test error, by default and with the guards overruled.

usage: python benchmarks/finetune_guards.py DATA [--model models/cifar10-tiny.pt]

DATA holds the folder cifar10.
"""

import contextlib
import tempfile
from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
from ffruntime.data import load_dataset
from ffruntime.measure.accuracy import evaluate
from timing import print_markdown


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--model", "checkpoint", type=Path, default=Path(__file__).parents[1] / "models/cifar10-tiny.pt")
def main(data: Path, checkpoint: Path) -> None:
    dataset, random = load_dataset(data / "cifar10"), np.random.default_rng(0)
    x, y = np.asarray(dataset.train.x[:20_000]), dataset.train.y[:20_000]
    with tempfile.TemporaryDirectory() as scratch:
        bundle = ffexport.export(checkpoint, "rpi", Path(scratch, "bundle")).folder
        mistakes = np.flatnonzero([result.index for result in ffruntime.load(bundle).predict_batch(x)] != y)
        small = [random.choice(mistakes if turn % 3 == 0 else len(x), 16, replace=False) for turn in range(100)]
        cases = {
            "No update": [],
            "Five samples": [(x[:5], y[:5])],
            "One class": [(x[y == 3][:400], y[y == 3][:400])],
            "One class, no labels": [(x[y == 3][:400], None)],
            "Shuffled labels": [(x[:400], random.permutation(y[:400]))],
            "Blank frames": [(0 * x[:400], y[:400])],
            "A lens cap, with sensor noise": [(random.integers(0, 6, x[:400].shape, np.uint8), None)],
            "NaNs": [(np.full(x[:400].shape, np.nan), y[:400])],
            "400 corrected mistakes": [(x[mistakes[:400]], y[mistakes[:400]])],
            "100 updates of 16: mistakes, unlabelled and labelled in turn": [
                (x[rows], None if turn % 3 == 1 else y[rows]) for turn, rows in enumerate(small)
            ],
        }

        def error(updates: list, force: bool) -> str:
            model = ffruntime.load(bundle, state=tempfile.mkdtemp(dir=scratch))
            for frames, labels in updates:
                with contextlib.suppress(ffruntime.DataError):
                    model.finetune(frames, labels, force=force)
            return f"{evaluate(model, dataset.test).error:.1f}"

        rows = [[name, error(updates, False), error(updates, True)] for name, updates in cases.items()]
    print_markdown(["Data", "Default", "`--force`"], rows)


if __name__ == "__main__":
    main()
