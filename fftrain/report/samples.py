"""The user's own samples in the training report: each class, the confusions and the surest mistakes."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from ffreport import Gallery, HeatMap, Picture, Section, Table, Text
from ffruntime.data import Samples
from ffruntime.graph.metrics import confusion_of

MOST_PER_CLASS, MOST_PICTURES, MOST_MISTAKES = 8, 240, 16
PRIVACY = Text(
    "This page holds some of your images, and their file names. Mind whom you send it to. "
    "Checkpoints and bundles hold neither.",
    "warning",
)


class Judged(NamedTuple):
    """A split, perhaps in several folds, and the probabilities that its samples got in one pass."""

    name: str
    folds: Sequence[Samples]
    answers: np.ndarray

    @property
    def y(self) -> np.ndarray:
        return np.concatenate([np.asarray(fold.y) for fold in self.folds])

    def pixels(self, row: int) -> np.ndarray:
        fold, within = [(fold, index) for fold in self.folds for index in range(len(fold))][row]
        return fold.x[np.array([within])][0]


def classes_section(train: Samples, labels: Sequence[str]) -> Section:
    """Some images of each class, from all over its samples."""
    y, names = np.asarray(train.y), _names([train])
    shown, galleries = labels[:MOST_PICTURES], []
    for index, label in enumerate(shown):
        rows = np.flatnonzero(y == index)
        count = min(len(rows), MOST_PER_CLASS, MOST_PICTURES // len(shown))
        some = rows[np.linspace(0, len(rows) - 1, count, dtype=int)]
        pictures = [Picture(pixels, names[row]) for row, pixels in zip(some, train.x[some], strict=True)]
        galleries.append(Gallery(label, pictures))
    height, width, _ = train.x.shape[1:]
    note = (
        f"At --input-size {height}x{width}. If you cannot tell them apart here, try a larger size, or another --resize."
    )
    if len(shown) < len(labels):
        note += f" The first {len(shown)} classes are shown."
    return Section("Each class, as the network sees it", [PRIVACY, Text(note, "note"), *galleries])


def confusion_section(splits: Sequence[Judged], labels: Sequence[str]) -> Section:
    def heat_map(split: Judged) -> HeatMap:
        counts = confusion_of(split.answers, split.y)
        return HeatMap(f"{split.name} samples, one-pass", counts, labels, labels, x_label="predicted", y_label="true")

    return Section("Confusion matrix", [block for split in splits for block in (_margin(split), heat_map(split))])


def _margin(split: Judged) -> Text:
    """With few samples, an error of 40.00% says much less than it seems to."""
    wrong, count = int(np.sum(split.answers.argmax(1) != split.y)), len(split.y)
    low, high = binomtest(wrong, count).proportion_ci(method="wilson")
    return Text(
        f"{split.name}: {wrong:,} of {count:,} are wrong. Chance alone leaves the true error anywhere "
        f"from {low:.1%} to {high:.1%} (a 95% interval, which is wider if samples come in groups).",
        "note",
    )


def mistakes_sections(splits: Sequence[Judged], labels: Sequence[str], images: bool) -> list[Section]:
    """None if there is no mistake, or if a sample has neither a picture nor a file to be known by."""
    blocks: list[Gallery | Table] = []
    for split in splits:
        y, names, guesses, confidences = split.y, _names(split.folds), split.answers.argmax(1), split.answers.max(1)
        wrong = np.flatnonzero(guesses != y)
        surest = wrong[np.argsort(-confidences[wrong], kind="stable")[:MOST_MISTAKES]]
        title = f"{split.name}: {len(surest)} of {len(wrong):,}"
        rows = [[names[row], labels[y[row]], labels[guesses[row]], f"{confidences[row]:.0%}"] for row in surest]
        if rows and images:
            pictures = [
                Picture(split.pixels(row), file, f"{true}, taken for {guess} ({confidence})")
                for row, (file, true, guess, confidence) in zip(surest, rows, strict=True)
            ]
            blocks.append(Gallery(title, pictures))
        elif rows and any(names):
            blocks.append(Table(["File", "Label", "Taken for", "Confidence"], rows, title, text_columns=3))
    note = "A sure mistake is often a wrong label, or a kind of sample that training had too few of."
    return [Section("The surest mistakes", [Text(note, "note"), *blocks])] if blocks else []


def _names(parts: Sequence[Samples]) -> list[str]:
    """From the folder that the files share, so that the page does not tell where they are kept."""
    files = [file for part in parts if part.files is not None for file in part.files]
    folders = zip(*(file.parent.parts for file in files), strict=False)
    shared = len([*takewhile(lambda names: len(set(names)) == 1, folders)])
    return ["/".join(file.parts[shared:]) for file in files] or [""] * sum(map(len, parts))
