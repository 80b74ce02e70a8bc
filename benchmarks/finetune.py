"""Test error after learning on the device, beside PyTorch backprop and a retrained head.

usage: python benchmarks/finetune.py DATA [--model models/cifar10-tiny.pt] [--only images|speech] [--no-rivals]

DATA holds the folders cifar10-shifted and spoken-digits.
"""

import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import ffexport
import ffruntime
import fftrain
from ffruntime.data import load_samples
from ffruntime.measure.accuracy import evaluate
from finetune_torch import Rival
from timing import print_markdown

SHIFTS = ("dark", "noise", "blur", "turned")
# For images, the best of a sweep on shifted images of CIFAR-10's validation split. For sound, they were not tuned.
BACKPROP_RATES, HEAD_RATE = {"image": 1.2e-4, "sound": 3e-4}, 1e-2
COLUMNS = ["Before", "No labels", "Default", "PyTorch: norms reset", "+ retrained head", "+ backprop"]


def errors(checkpoint: Path, adapt: Path, test: Path, folder: Path, rivalled: bool) -> list[float]:
    bundle = ffexport.export(checkpoint, "rpi", folder / "bundle").folder
    model = ffruntime.load(bundle)
    taught, tested = (load_samples(path, model.preprocessing, model.task) for path in (adapt, test))

    def after(labels: Any) -> Any:
        tuned = ffruntime.load(bundle, state=tempfile.mkdtemp(dir=folder))
        tuned.finetune(taught.x, labels)
        return evaluate(tuned, tested).error

    ours = [evaluate(model, tested).error, after(None), after(np.array(model.labels)[taught.y])]
    if not rivalled:
        return ours
    rivals = [
        Rival(checkpoint).reset_norms(taught),
        Rival(checkpoint, head_only=True).reset_norms(taught).learn(taught, HEAD_RATE),
        Rival(checkpoint).reset_norms(taught).learn(taught, BACKPROP_RATES[model.preprocessing.kind]),
    ]
    return [*ours, *(rival.error(tested) for rival in rivals)]


def show(title: str, rows: dict[str, Any]) -> None:
    rows["mean"] = np.mean(list(rows.values()), axis=0)
    print_markdown(
        [title, *COLUMNS[: len(rows["mean"])]],
        [[name, *(f"{error:.1f}" for error in row)] for name, row in rows.items()],
    )


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--model", type=Path, default=Path(__file__).parents[1] / "models/cifar10-tiny.pt")
@click.option("--only", type=click.Choice(["images", "speech"]))
@click.option("--rivals/--no-rivals", default=True, help="Whether to run PyTorch too.")
def main(data: Path, model: Path, only: str | None, rivals: bool) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder, shifted = Path(scratch), data / "cifar10-shifted"
        if only != "speech":
            show(
                "Shift",
                {
                    s: errors(model, shifted / f"{s}-adapt.npz", shifted / f"{s}-test.npz", folder, rivals)
                    for s in SHIFTS
                },
            )
        if only != "images":
            rows = {}
            for speaker in sorted((data / "spoken-digits").iterdir()):
                fftrain.fit(speaker / "others", output=folder / "speech.pt", device="cpu")
                rows[speaker.name] = errors(folder / "speech.pt", speaker / "adapt", speaker / "test", folder, rivals)
            show("Speaker", rows)


if __name__ == "__main__":
    main()
