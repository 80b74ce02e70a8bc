"""Finding the files in a folder, and those among them that are samples."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Optional

from ffruntime.data import images, wav
from ffruntime.data.labels import natural_order

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".log", ".dat"}
SUFFIXES = {"image": images.SUFFIXES, "sound": wav.SUFFIXES, "table": TABLE_SUFFIXES | {".json"}}
UNSUPPORTED = {
    "image": {".heic", ".heif", ".dng", ".cr2", ".nef"},
    "sound": {".m4a", ".aac", ".wma", ".amr"},
    "table": {".cbor", ".xlsx", ".parquet"},
}
JUNK_FOLDERS = {"__MACOSX", "@eaDir", "__pycache__"}

_PAPERS = re.compile(r"(read_?me|licen[cs]e|copying|citation|changelog|requirements)(\W.*)?", re.IGNORECASE)


def find_files(folder: Path) -> list[Path]:
    """The files at any depth, in natural order, without hidden ones."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = os.path.realpath(parent)
        folders[:] = [] if place in visited else sorted(filter(_is_visible, folders), key=natural_order)
        if place not in visited:
            found += [Path(parent, name) for name in sorted(filter(_is_visible, names), key=natural_order)]
        visited.add(place)
    return found


def having(suffixes: set[str], paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes]


def of_kind(kind: str, paths: list[Path]) -> list[Path]:
    """Text files can be anything, so of those only the commonest type counts."""
    found = having(SUFFIXES[kind], paths)
    if kind != "table":
        return found
    found = [path for path in found if not _PAPERS.fullmatch(path.stem)]
    counts = Counter(path.suffix.lower() for path in found)
    return having({max(counts, key=lambda suffix: (counts[suffix], suffix == ".csv"), default="")}, found)


def main_kind(paths: list[Path], preferred: Optional[str]) -> str:
    """Images and sounds often have a text file each, so tables must outnumber them well."""
    counts = {kind: len(of_kind(kind, paths)) / (3 if kind == "table" else 1) for kind in SUFFIXES}
    return preferred if preferred and counts[preferred] else max(counts, key=counts.__getitem__)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in JUNK_FOLDERS
