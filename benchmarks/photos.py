"""The defaults for photos beside the usual recipe: MobileNetV2 at 224 pixels under a logistic regression.

usage: python benchmarks/photos.py DATA [--only PART]... [--seeds N]

DATA holds the folders trash and tiles. camera.py times `predict`, and .ci/arm runs a bundle on emulated Arm.
"""

import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ffexport
import ffruntime
import fftrain
from ffboards import load_board
from ffmicro.layout.sizes import footprint
from ffruntime.data import ReadOptions, Samples, load_dataset, load_samples
from ffruntime.graph.network import ONE_PASS
from fftrain.models.pretrained import pretrained_network
from fftrain.training.scoring import tensors_of
from timing import print_markdown

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from c_arm import Predictor

WARM = 1, 0.85, 0.65
FEW = 20  # photos a class
NEXT_PART = 200  # the serial numbers of one tile's exposures lie closer than this
CHIP, EMULATED = "nano33ble", 4  # photos


def warm(samples: Samples) -> Samples:
    return replace(samples, x=(samples.x[:] * np.float32(WARM)).round().astype(np.uint8))


def linked(folder: Path, splits: dict[str, list[Path]]) -> Path:
    for split, paths in splits.items():
        for path in paths:
            (folder / split / path.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / split / path.parent.name / path.name).symlink_to(path.resolve())
    return folder


def few(data: Path, seed: int, folder: Path) -> Path:
    random, classes = np.random.default_rng(seed), sorted((data / "trash/train").iterdir())
    train = [path for each in classes for path in random.permutation(sorted(each.iterdir()))[:FEW]]
    return linked(folder, {"train": train, "test": sorted(data.glob("trash/test/*/*"))})


def defects(data: Path, seed: int, folder: Path) -> Path:
    """The classes of the tiles' test folder. A third of each class's tiles is for testing, with all its exposures."""
    splits: dict[str, list[Path]] = {"train": [], "test": []}
    for each in sorted((data / "tiles/test").iterdir()):
        numbers, paths = zip(
            *sorted((int(re.findall(r"\d+", path.name)[1]), path) for path in each.iterdir()), strict=True
        )
        tiles = np.cumsum(np.diff(numbers, prepend=numbers[0]) > NEXT_PART)
        for path, turn in zip(paths, np.random.default_rng(0).permutation(tiles[-1] + 1)[tiles], strict=True):
            splits["train" if (turn + seed) % 3 else "test"].append(path)
    return linked(folder, splits)


def usual(data: Path, tints: bool) -> dict[str, float]:
    dataset = load_dataset(data, ReadOptions(input_size=224))
    network = pretrained_network("mobilenet-v2", dataset.preprocessing, dataset.task)
    last = network.layers[-1].output

    def features(samples: Samples) -> np.ndarray:
        return np.concatenate([batch[last].mean(axis=(1, 2)) for batch in tensors_of(network, [last], samples.x)])

    head = make_pipeline(
        StandardScaler(), GridSearchCV(LogisticRegression(max_iter=500), {"C": [0.001, 0.01, 0.1, 1]}, cv=3)
    )
    head.fit(features(dataset.train), dataset.train.y)
    tests = {"Usual recipe": dataset.test} | ({"Usual, warm": warm(dataset.test)} if tints else {})
    return {name: 100 * (1 - head.score(features(test), test.y)) for name, test in tests.items()}


def ours(data: Path, seed: int, tints: bool, folder: Path, **options: Any) -> dict[str, float]:
    start = time.process_time()
    trained = fftrain.fit(data, seed=seed, device="cpu", output=folder / "model.pt", **options)
    seconds, network, summary = time.process_time() - start, trained.checkpoint.network, trained.summary
    model = ffruntime.load(ffexport.export(trained, "rpi", folder / "bundle").folder)
    test = load_samples(data, network.preprocessing, network.task)
    figures = {"Validation": summary.validation_errors[ONE_PASS], "Float": summary.test_errors[ONE_PASS]}
    for name, samples in {"int8": test, **({"int8, warm": warm(test)} if tints else {})}.items():
        results = model.predict_prepared(samples.x[:])
        figures[name] = 100 * np.mean([result.index for result in results] != samples.y)
        figures[name.replace("int8", "Unknown")] = 100 * np.mean([result.unknown for result in results])
    megabytes = sum(path.stat().st_size for path in (folder / "bundle").rglob("*") if path.is_file()) / 2**20
    print(f"Seed {seed}: {len(network.layers)} layers at {network.preprocessing.shape}, {summary.settings.views}")
    if "target" in options:
        on_chip(trained, test, model)
    return figures | {"M MACs": summary.macs / 1e6, "CPU seconds": seconds, "Bundle, MB": megabytes}


def on_chip(trained: fftrain.Trained, test: Samples, model: ffruntime.Model) -> None:
    network, some = trained.checkpoint.int8(), test.x[:: len(test) // EMULATED][:EMULATED]
    sizes, chip = footprint(network, load_board(CHIP)), Predictor(network, CHIP)
    labels = [int(chip.scores(sample).argmax()) for sample in some]
    same = np.sum(np.equal(labels, [result.index for result in model.predict_prepared(some)]))
    print(
        f"{CHIP}: {sizes.flash_bytes / 1024:.0f} KB of flash, {sizes.ram_bytes / 1024:.0f} KB of RAM, learning: "
        f"{sizes.levels}. Emulated: {chip.count(some[0]).instructions / 1e6:.0f}M instructions, and {same} of "
        f"{EMULATED} labels as on LiteRT."
    )


PARTS: dict[str, Callable[[Path, int, Path], Path]] = {
    "trash": lambda data, seed, folder: data / "trash",
    "few": few,
    "tiles": defects,
    CHIP: lambda data, seed, folder: data / "trash",
}


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True)
@click.option("--seeds", default=3)
def main(data: Path, only: tuple[str, ...], seeds: int) -> None:
    torch.set_num_threads(1)
    for part in only or PARTS:
        rows, tints, recipes = [], part != "tiles", {}
        for seed in range(1 if part == CHIP else seeds):
            with tempfile.TemporaryDirectory() as scratch:
                photos = PARTS[part](data, seed, Path(scratch, "photos"))
                if photos not in recipes:
                    recipes[photos] = {} if part == CHIP else usual(photos, tints)
                options = {"target": CHIP} if part == CHIP else {}
                rows.append(ours(photos, seed, tints, Path(scratch), **options) | recipes[photos])
        table = [[*row.values()] for row in rows]
        named = [*enumerate(table), ("mean", np.mean(table, axis=0))]
        print_markdown([f"{part}, seed", *rows[0]], [[name, *(f"{each:.1f}" for each in row)] for name, row in named])


if __name__ == "__main__":
    main()
