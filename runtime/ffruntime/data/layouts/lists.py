"""Lists that name the samples: labels.csv, metadata.jsonl, Roboflow's _classes.csv, or a testing_list.txt."""

import csv
import json
import logging
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Optional

from ffruntime.data.layouts.archives import reading
from ffruntime.data.layouts.files import SUFFIXES, TABLE_SUFFIXES, having
from ffruntime.data.layouts.listing import Entry, Listing
from ffruntime.data.layouts.splits import split_of
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted

SURVEYED_LINES = 20

_LABEL = re.compile(r"(labels?|class(es)?|category|target)([\W_]?(name|id))?")
_GROUP = re.compile(r"(group|subject|speaker|wearer|user|person|participant|patient|client|session)([\W_]?id)?")
_SPLIT = re.compile(r"split|set|subset|partition|usage")

log = logging.getLogger("ffedge")


@dataclass(frozen=True, eq=False)
class List:
    """The rows that name a sample, as the samples and their other cells by column."""

    path: Path
    entries: list[Entry]
    columns: dict[str, list[str]]

    def find(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self.columns if pattern.fullmatch(name_key(name))]

    def named(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in self.columns if name_key(name) in map(name_key, names)]


def take_lists(listing: Listing) -> list[Path]:
    """The lists among the files. They are no samples, even where those are tables too."""
    index = _Index(listing)
    texts = having(TABLE_SUFFIXES | {".jsonl"}, [*listing.others, *(entry.path for entry in listing.entries)])
    paths = {path: None for path in texts if _naming_column(_rows(path, SURVEYED_LINES), index) is not None}
    listing.others = [path for path in listing.others if path not in paths]
    listing.entries = [entry for entry in listing.entries if entry.path not in paths] or listing.entries
    return [path for path in paths if "submission" not in path.stem.lower()]  # a contest's form holds dummy labels


def read(listing: Listing, paths: list[Path]) -> None:
    index = _Index(listing) if paths else None
    lists = [_read_list(path, listing, index) for path in paths if index]
    _read_splits(listing, lists)
    labels: dict[Entry, str] = {}
    for one in lists:
        for column in (one.named((listing.wanted.group or "",)) or one.find(_GROUP))[:1]:
            listing.note_groups(f"the column {quoted([column])}")
            for entry, cell in zip(one.entries, one.columns[column]):
                entry.group = cell or None
        for entry, label in zip(one.entries, _labels(one, listing)):
            if label and labels.setdefault(entry, label) != label:
                raise DataError(
                    f"{one.path} gives {listing.name(entry.path)} the label {quoted([label])}, and it has "
                    f"{quoted([labels[entry]])} already. Give each file one label, in one list."
                )
    if labels and not _folders_say_more(listing, labels):
        listing.layout = f"labels in {quoted(sorted({one.path.name for one in lists if one.columns}), 3)}"
        for entry, label in labels.items():
            entry.label = label
    else:
        listing.column = None


class _Index:
    """The samples by every ending of their paths, with and without the suffix."""

    def __init__(self, listing: Listing) -> None:
        self.kind, self.root = listing.kind, listing.root
        self.entries: dict[str, list[Entry]] = {}
        for entry in listing.entries:
            self.entries.setdefault(name_key(entry.path.name), []).append(entry)
            self.entries.setdefault(name_key(entry.path.stem), []).append(entry)
            for count in range(2, len(entry.path.parts) - len(self.root.parts) + 1):
                ending = name_key("/".join(entry.path.parts[-count:]))
                self.entries.setdefault(ending, []).append(entry)
                self.entries.setdefault(ending.removesuffix(entry.path.suffix.lower()), []).append(entry)

    def find(self, cell: str) -> list[Entry]:
        """A list that was made elsewhere may begin its paths differently, so the longest ending counts."""
        parts = name_key(cell).replace("\\", "/").split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((self.entries[ending] for ending in endings if ending in self.entries), [])

    def looks_named(self, cell: str) -> bool:
        """A number may name an image, but among tables it is a reading."""
        if cell[cell.rfind(".") :].lower() in SUFFIXES[self.kind]:
            return True
        return bool((self.kind != "table" or re.search(r"[^\W\d_]", cell)) and self.find(cell))


def _rows(path: Path, most: Optional[int] = None) -> list[list[str]]:
    if not path.is_file():
        return []
    with reading(path, "list", csv.Error), path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for line in islice(iter(lambda: file.readline(1 << 16), ""), most) if line.strip()]
        mark = max(",;\t", key="".join(lines[:1]).count)
        if not lines or "\0" in lines[0]:
            return []
        if path.suffix.lower() == ".jsonl":
            return _record_rows(lines)
        if mark not in lines[0]:  # a name, which may hold spaces, and perhaps a label
            return [re.split(r"(?<=\.\w{3})\s+|(?<=\.\w{4})\s+", line.strip(), maxsplit=1) for line in lines]
        rows = csv.reader((line.replace("\0", "") for line in lines), delimiter=mark, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]


def _record_rows(lines: list[str]) -> list[list[str]]:
    try:
        records = [json.loads(line) for line in lines]
        return [list(records[0]), *([str(record.get(name, "")) for name in records[0]] for record in records)]
    except (ValueError, TypeError, AttributeError):
        return []


def _naming_column(rows: list[list[str]], index: _Index) -> Optional[int]:
    """The column in which most rows name a different sample each. Names with a suffix are the surer."""
    best, most = None, (False, len(rows) // 2 - 1)
    for position in range(len(rows[0]) if rows else 0):
        cells = {row[position] for row in rows if position < len(row) and index.looks_named(row[position])}
        score = (any("." in cell for cell in cells), len(cells))
        if len(cells) >= max(len(rows) / 2, 2 - score[0]) and score > most:
            best, most = position, score
    return best


def _read_list(path: Path, listing: Listing, index: _Index) -> List:
    rows = _rows(path)
    place = _naming_column(rows[:SURVEYED_LINES], index) or 0
    headed = not index.looks_named(rows[0][place])
    header = rows.pop(0) if headed else [f"column {number + 1}" for number in range(len(rows[0]))]
    rows = [(row + [""] * len(header))[: len(header)] for row in rows]
    found = [_one_named(row[place], path, index) for row in rows]
    if absent := [row[place] for row, entry in zip(rows, found) if not entry]:
        log.warning(
            "%s names %d file(s) that are not there, such as %s.", listing.name(path), len(absent), quoted(absent[:1])
        )
    kept = [row for row, entry in zip(rows, found) if entry]
    columns = {name: [row[at] for row in kept] for at, name in enumerate(header) if name and at != place}
    return List(path, [entry for entry in found if entry], columns)


def _one_named(cell: str, path: Path, index: _Index) -> Optional[Entry]:
    """Of several files with this name, the one in the list's own folder, or in the split that it is named for."""
    found = index.find(cell)
    if len(found) > 1:
        found = [entry for entry in found if path.parent in entry.path.parents] or found
    if len(found) > 1:
        found = [entry for entry in found if entry.split == (split_of(path.stem)[0] or "train")] or found
    if len(found) > 1:
        raise DataError(f"{path} names {quoted([cell])}, and {len(found)} files are called so. Write its folder too.")
    return found[0] if found else None


def _read_splits(listing: Listing, lists: list[List]) -> None:
    """Files that no list names are trained on, unless the training files have a list too."""
    listed: dict[Entry, str] = {}
    for one in lists:
        names = next((one.columns[name] for name in one.find(_SPLIT)), [one.path.stem] * len(one.entries))
        splits = {name: split_of(name)[0] for name in set(names)}
        for entry, name in zip(one.entries, names):
            if (split := splits[name]) and listed.get(entry, "train") == "train":
                listed[entry] = split
    if "train" in listed.values():
        listing.leave_out(lambda entry: entry.split == "train" and entry not in listed, "are in no list")
    for entry, split in listed.items():
        entry.split = split if entry.split == "train" else entry.split


def _labels(one: List, listing: Listing) -> list[Optional[str]]:
    wanted, taken = listing.wanted, one.find(_SPLIT) + one.find(_GROUP) + one.named((listing.wanted.group or "",))
    free = [name for name in one.columns if name not in taken]
    asked = one.named(wanted.columns)
    if wanted.columns and not asked and listing.kind == "table":
        return []  # The column is in the samples themselves.
    flags = [name for name in free if set(one.columns[name]) <= {"0", "1", "0.0", "1.0"}]
    if not asked and len(flags) == len(free) > 1:
        marked = ([name for name, cell in zip(flags, row) if float(cell)] for row in zip(*map(one.columns.get, flags)))
        return [names[0] if len(names) == 1 else None for names in marked]
    known = [name for name in one.columns if all(map(wanted.knows, set(one.columns[name]) - {""}))]
    usual = one.find(_LABEL) or free
    fitting = asked or [name for name in usual if name in known] or (known if wanted.labels else []) or usual
    if len({_pattern(one.columns[name]) for name in fitting}) > 1:
        if len({entry.folders[:1] for entry in one.entries}) > 1 and not asked and not one.find(_LABEL):
            return []  # notes on files whose folders give the classes
        raise DataError(f"{one.path} has the columns {quoted(fitting)}. Name the one with the label: --predict COLUMN.")
    if not fitting:
        return []
    # Where a class has both a number and a name, the name says more.
    listing.column = min(fitting, key=lambda name: "".join(one.columns[name]).isdecimal())
    return list(one.columns[listing.column])


def _pattern(cells: list[str]) -> tuple[int, ...]:
    """Two columns have the same pattern if they part the rows in the same way."""
    numbers: dict[str, int] = {}
    return tuple(numbers.setdefault(cell, len(numbers)) for cell in cells)


def _folders_say_more(listing: Listing, labels: dict[Entry, str]) -> bool:
    """Class folders win over a list that agrees with them, or that names only a few of their files."""
    folders = {entry: "".join(entry.folders[:1]) for entry in listing.entries}
    if len(set(folders.values()) - {""}) < 2 or listing.wanted.columns:
        return False
    pairs = Counter((folders.get(entry, ""), label) for entry, label in labels.items())
    if len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs}):
        return True
    few = 2 * len(labels) < sum(entry.split == "train" for entry in folders)
    log.warning("A list and the folders give different classes. Took those of the %s.", "folders" if few else "list")
    return few
