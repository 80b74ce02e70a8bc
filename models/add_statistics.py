"""Give checkpoints the class statistics and the detector that training now ends with. Their weights stay as they are.

usage: python models/add_statistics.py DATA CHECKPOINT...

DATA is what they were trained on. Each keeps its identity, so whatever a device has learned with it still fits.
"""

from pathlib import Path

import click

from ffruntime.data import load_samples
from fftrain.checkpoint import read_checkpoint
from fftrain.training.familiar import grouped, with_class_statistics


@click.command(help=__doc__)
@click.argument("data")
@click.argument("checkpoints", nargs=-1, type=Path)
def main(data: str, checkpoints: tuple[Path, ...]) -> None:
    for path in checkpoints:
        before = read_checkpoint(path)
        samples = load_samples(data, before.network.preprocessing, before.network.task, split="train")
        after = with_class_statistics(before, grouped(samples))
        vars(after)["identity"] = before.identity
        after.save(path)


if __name__ == "__main__":
    main()
