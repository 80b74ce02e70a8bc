"""New classes from a few samples: their recall, what the old classes lose, and how long teaching takes.

usage: python benchmarks/teaching.py DATA WORK [--only words|photos]

DATA holds commands and trash. WORK keeps the trained models. A sample that is called unknown is not recalled.
"""

import tempfile
import time
from pathlib import Path

import click
import numpy as np

import ffexport
import ffruntime
import fftrain
from ffruntime.data import Samples, load_samples
from ffruntime.graph.task import Task
from timing import print_markdown

PHOTOS, DRAWS = 20, 3
COLUMNS = ["Recall", "Old error before", "after", "Seconds to teach"]


def bundle_of(work: Path, name: str, data: Path) -> Path:
    if not (work / f"{name}.pt").exists():
        fftrain.fit(data, output=work / f"{name}.pt", device="cpu")
    return ffexport.export(work / f"{name}.pt", "rpi", work / name).folder


def read(model: ffruntime.Model, folder: Path, labels: list[str]) -> Samples:
    return load_samples(folder, model.preprocessing, Task(labels=tuple(labels)))


def names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir())


def error(model: ffruntime.Model, samples: Samples) -> float:
    return 100 * float(np.mean([result.index for result in model.predict_prepared(samples.x)] != samples.y))


def after_teaching(bundle: Path, names: list[str], lesson: Samples, new: Samples, old: Samples) -> list[float]:
    with tempfile.TemporaryDirectory(dir=bundle.parent) as state:
        model = ffruntime.load(bundle, state=state)
        before, start = error(model, old), time.perf_counter()
        model.finetune(lesson.x[:], np.array(names)[lesson.y], add_classes=True)
        seconds, answers = time.perf_counter() - start, [result.label for result in model.predict_prepared(new.x)]
        return [100 * float(np.mean(answers == np.array(names)[new.y])), before, error(model, old), seconds]


def words(data: Path, work: Path) -> dict[str, list[float]]:
    """Each speaker teaches three words, with five takes of each."""
    bundle, rows = bundle_of(work, "commands", data / "clean"), {}
    model = ffruntime.load(bundle)
    old = load_samples(data / "clean", model.preprocessing, model.task)
    for speaker in sorted((data / "new-words").iterdir(), key=lambda path: int(path.name)):
        names = names_in(speaker / "teach")
        lesson, new = (read(model, speaker / part, names) for part in ("teach", "test"))
        rows[speaker.name] = after_teaching(bundle, names, lesson, new, old)
    return rows


def photos(data: Path, work: Path) -> dict[str, list[float]]:
    """A model of five classes is taught the sixth, from each of a few draws of its training photos."""
    names, rows = names_in(data / "train"), {}
    for index, name in enumerate(names):
        others, folder = [other for other in names if other != name], work / f"without-{name}-photos"
        for other in others if not folder.exists() else ():
            (folder / other).parent.mkdir(exist_ok=True)
            (folder / other).symlink_to((data / "train" / other).resolve())
        bundle = bundle_of(work, f"without-{name}", folder)
        model = ffruntime.load(bundle)
        train, test = (read(model, data / part, [*model.labels, name]) for part in ("train", "test"))
        is_new, random = test.y == len(others), np.random.default_rng(index)
        draws = random.permutation(np.flatnonzero(train.y == len(others)))[: DRAWS * PHOTOS].reshape(DRAWS, PHOTOS)
        parts = test.take(is_new), test.take(~is_new)
        runs = [after_teaching(bundle, [*model.labels, name], train.take(np.sort(draw)), *parts) for draw in draws]
        rows[name] = np.mean(runs, axis=0).tolist()
    return rows


def show(title: str, rows: dict[str, list[float]]) -> None:
    rows["mean"] = np.mean(list(rows.values()), axis=0).tolist()
    cells = [[name, *(f"{value:.1f}" for value in row[:-1]), f"{row[-1]:.2f}"] for name, row in rows.items()]
    print_markdown([title, *COLUMNS], cells)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("work", type=Path)
@click.option("--only", type=click.Choice(["words", "photos"]))
def main(data: Path, work: Path, only: str | None) -> None:
    work.mkdir(parents=True, exist_ok=True)
    if only != "photos":
        show("Speaker", words(data / "commands", work))
    if only != "words":
        show("Left out", photos(data / "trash", work))


if __name__ == "__main__":
    main()
