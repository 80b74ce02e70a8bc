"""The samples in a folder, and what is known of each so far."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data.samples import Raw, Wanted
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted

log = logging.getLogger("ffedge")


@dataclass(eq=False)
class Entry:
    path: Path
    folders: tuple[str, ...]  # those around the file that no reader has explained yet, outermost first
    split: str = "train"
    label: Optional[str] = None
    group: Optional[str] = None


@dataclass(eq=False)
class Listing:
    root: Path
    kind: str
    entries: list[Entry]
    others: list[Path]  # the files that are no samples
    wanted: Wanted
    layout: str = ""  # where the labels came from, once a reader has given them
    column: Optional[str] = None  # of the list that gave them
    groups: list[str] = field(default_factory=list)  # where the groups came from

    def leave_out(self, unusable: Callable[[Entry], object], reason: str) -> None:
        gone = {entry for entry in self.entries if unusable(entry)}
        first = next((entry.path for entry in self.entries if entry in gone), None)
        if first and len(gone) == len(self.entries):
            raise DataError(
                f"{self.root} holds only files that {reason}, such as {self.name(first)}. Check its layout."
            )
        if first:
            log.warning("Left out %d file(s) that %s, such as %s.", len(gone), reason, self.name(first))
            self.entries = [entry for entry in self.entries if entry not in gone]

    def note_groups(self, source: str) -> None:
        if source not in self.groups:
            self.groups.append(source)

    def name(self, path: Path) -> str:
        return quoted([path.relative_to(self.root)])

    def raw(self, split: str) -> Optional[Raw]:
        entries = [entry for entry in self.entries if entry.split == split]
        if not entries:
            return None
        numbers: dict[object, int] = {}
        groups = [numbers.setdefault(entry.group or entry, len(numbers)) for entry in entries]
        y = None if entries[0].label is None else self._y(str(entry.label) for entry in entries)
        return Raw([entry.path for entry in entries], y, groups=np.array(groups))

    def _y(self, labels: Iterable[str]) -> np.ndarray:
        """A folder called 7 is a class, unless numbers are asked for. In a list it is what any number would be."""
        texts = np.array(list(labels))
        if not (self.wanted.numbers or self.column):
            return texts
        try:
            values = texts.astype(np.float64)
        except ValueError:
            return texts
        return values.astype(np.int64) if np.char.isdecimal(texts).all() else values
