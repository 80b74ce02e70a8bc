"""How often real samples and nonsense are unknown, as int8 with default options, and what the score costs.

usage: python benchmarks/unknown.py DATA [--keep FOLDER] [--only NAME]...

DATA holds the folders trash, watch, cifar10 and tiles. Checkpoints are trained, unless the folder to --keep has them.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image

import ffexport
import ffruntime
import fftrain
from ffruntime.data import load_dataset, load_samples
from timing import per_sample, print_markdown, processor

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/support"))  # the tests' harness builds and drives the C

from c_host import Builder  # noqa: E402

RUNS = {"trash": ("trash", {}), "trash-nano": ("trash", {"model": "nano"}), "watch": ("watch", {})}
FRAME = 240, 320, 3

Sets = Iterator[tuple[str, list[np.ndarray]]]


def pixels(values: np.ndarray) -> np.ndarray:
    return np.broadcast_to(values, FRAME).round().clip(0, 255).astype(np.uint8)


def frames(data: Path, real: np.ndarray) -> Sets:
    random = np.random.default_rng(1)
    down, across = np.indices(FRAME[:2])[..., None] / FRAME[1]

    def noise(most: float) -> np.ndarray:
        return random.normal(0, random.uniform(0.5, most), FRAME)

    def glow() -> np.ndarray:
        return np.exp(-((down - random.random()) ** 2 + (across - random.random()) ** 2) / random.uniform(0.1, 1))

    yield "CIFAR-10 photos", list(load_dataset(data / "cifar10").test.x[:300])
    yield (
        "photos of tiles",
        [np.array(Image.open(path).convert("RGB")) for path in sorted(data.glob("tiles/test/*/*"))[::4]],
    )
    colours = [*np.linspace(0, 255, 20), *random.uniform(0, 255, (20, 3)), *real[::25].mean(axis=(1, 2))]
    yield "blank", [pixels(colour) for colour in colours]
    yield "blank, with sensor noise", [pixels(colour + noise(6)) for colour in colours]
    yield "covered: dark", [pixels(random.uniform(0, 25) * (1 + glow()) + noise(12)) for _ in range(50)]
    skins = random.uniform((120, 20, 10), (255, 130, 110), (50, 3))
    yield "covered: a finger", [pixels(skin * (0.3 + 0.7 * glow()) + noise(4)) for skin in skins]
    yield "saturated", [pixels(random.uniform(240, 300) + 60 * glow() + noise(6)) for _ in range(50)]


def windows(data: Path, real: np.ndarray) -> Sets:
    random, some = np.random.default_rng(1), real[::10]
    limits = np.abs(real).max(axis=(0, 1, 2))
    yield "flat", [0 * some[0], *(np.broadcast_to(window.mean(axis=1), window.shape) for window in some)]
    yield "railed", [np.ones_like(window) * limits * random.choice([-1, 1], len(limits)) for window in some]
    yield (
        "one channel railed",
        [np.where(np.arange(len(limits)) == i % len(limits), limits, w) for i, w in enumerate(some)],
    )
    yield "shuffled", [random.permutation(window, axis=1) for window in some]


def rates(name: str, data: Path, kept: Path, scratch: Path) -> Iterator[list[object]]:
    (folder, options), path = RUNS[name], kept / f"{name}.pt"
    trained = fftrain.load(path) if path.exists() else fftrain.fit(data / folder, output=path, **options)
    bundle = ffexport.export(trained, "host", scratch / name).folder
    model, early = ffruntime.load(bundle), ffruntime.load(bundle, mode="early-exit")
    real = np.asarray(load_samples(data / folder, model.preprocessing, model.task, split="test").x)
    nonsense = frames if model.preprocessing.kind == "image" else windows
    with Builder(scratch / f"{name}-c").build(trained.checkpoint.int8(), "nucleo-h743") as chip:
        for kind, samples in [("its test samples", list(real)), *nonsense(data, real)]:
            x = [model.preprocessing.sample(sample) for sample in samples]
            shares = (np.mean([each.predict(sample).unknown for sample in x]) for each in (model, early, chip))
            yield [name, kind, len(x), *(f"{100 * share:.1f}" for share in shares)]


def costs(data: Path, scratch: Path) -> Iterator[list[object]]:
    x = list(load_dataset(data / "cifar10").test.x[:10])  # short turns are seldom interrupted
    for path in sorted((ROOT / "models").glob("*.pt")):
        whole = fftrain.load(path).checkpoint
        versions = {"without": replace(whole, network=replace(whole.network, detector=())), "with": whole}
        export = partial(ffexport.export, target="host")
        bundles = {key: export(fftrain.Trained(each), output=scratch / key).folder for key, each in versions.items()}
        models = {key: ffruntime.load(bundle) for key, bundle in bundles.items()}
        times = per_sample({key: (model.predict, x) for key, model in models.items()}, rounds=2001)
        added = f"{100 * (times['with'] / times['without'] - 1):.1f}%"
        yield [path.stem, f"{times['without']:.2f}", f"{times['with']:.2f}", added]


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--keep", type=Path)
@click.option("--only", multiple=True, type=click.Choice([*RUNS, "time"]), default=[*RUNS, "time"])
def main(data: Path, keep: Path | None, only: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = [row for run in RUNS if run in only for row in rates(run, data, keep or scratch, scratch)]
        print_markdown(["Model", "Input", "Samples", "Unknown, %", "with early exit", "in C"], rows)
        if "time" in only:
            print(f"Microseconds for `predict`, on {processor()}:\n")
            print_markdown(["Model", "Without the score", "With it", "Added"], list(costs(data, scratch)))


if __name__ == "__main__":
    main()
