"""How far a file has been learned. A file is known by its rows, so it may be renamed, copied, trimmed or added to."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Optional

from ffruntime.data.rows import Row

TAIL = 32  # rows
FEWEST_DISTINCT = 8  # rows, or they might be found in any flat stretch
EARLIEST_DATE = 1e8  # seconds. A smaller time may be a count from the logger's start, which comes again.


@dataclass(frozen=True)
class Bookmark:
    """`whole`, `tail` and `time` leave out the last row, which a logger may have been half-way through.

    Rows that are nearly all alike, and have no dates, could begin any file. Then `file` is known by its path too.
    """

    rows: int
    whole: str  # a digest of all the rows
    tail: str  # of the latest ones; empty if they say too little
    time: Optional[float]  # of the last of them
    last: str = ""  # of the last row, if a line break ended it
    last_time: Optional[float] = None
    file: str = ""
    modified: int = 0

    def agrees(self, here: "Bookmark") -> bool:
        times = (self.time, here.time), (self.last_time, here.last_time)
        return (
            all(None in pair or pair[0] == pair[1] for pair in times)
            and (self.last == here.last or "" in (self.last, here.last))
            and self.file in ("", here.file)
        )


class Reading:
    """Follows a file's rows, to make a bookmark or find one."""

    def __init__(self, path: Path) -> None:
        self.rows = 0
        self.modified = path.stat().st_mtime_ns
        self._file = _digest(os.fsencode(path.resolve()))
        self._time: Optional[float] = None
        self._whole = blake2b(digest_size=8)
        self._tail: deque[bytes] = deque(maxlen=TAIL)
        self._distinct: set[bytes] = set()
        self._last = Row(0, None)

    def add(self, row: Row) -> None:
        if self.rows:
            self._tail.append(_content(self._last))
            self._whole.update(self._tail[-1])
            self._time = self._last.time
            if len(self._distinct) < FEWEST_DISTINCT:
                self._distinct.add(self._tail[-1])
        self._last = row
        self.rows += 1

    def bookmark(self) -> Bookmark:
        tail = _digest(b"".join(self._tail)) if len(set(self._tail)) >= FEWEST_DISTINCT else ""
        last = ("", None) if self._last.unfinished else (_digest(_content(self._last)), self._last.time)
        telling = len(self._distinct) >= FEWEST_DISTINCT or (self._time or last[1] or 0) > EARLIEST_DATE
        file = ("", 0) if telling else (self._file, self.modified)
        return Bookmark(self.rows, self._whole.hexdigest(), tail, self._time, *last, *file)


def find_place(path: Path, rows: Iterable[Row], bookmarks: Sequence[Bookmark]) -> tuple[int, Optional[Bookmark]]:
    """How many of a file's rows have been learned, and by which bookmark."""
    reading = Reading(path)
    exact: list[tuple[int, Bookmark]] = []
    moved: dict[Bookmark, list[int]] = {}
    wanted = {digest for bookmark in bookmarks for digest in (bookmark.whole, bookmark.tail) if digest}
    for row in rows if bookmarks else ():
        reading.add(row)
        here = reading.bookmark()
        for bookmark in bookmarks if here.whole in wanted or here.tail in wanted else ():
            if bookmark.agrees(here):
                if (here.rows, here.whole) == (bookmark.rows, bookmark.whole):
                    exact.append((here.rows, bookmark))
                elif here.tail and here.tail == bookmark.tail:
                    moved[bookmark] = [*moved.get(bookmark, [])[:1], here.rows]
    # A file that is known by its path, and has been written since without growing, is a new one.
    exact = [
        (place, mark)
        for place, mark in exact
        if not mark.file or not mark.last or place < reading.rows or mark.modified == reading.modified
    ]
    # A tail that comes up twice belongs to a signal that repeats, and marks no place.
    same = {bookmark for _, bookmark in exact}
    once = [(places[0], bookmark) for bookmark, places in moved.items() if len(places) == 1 and bookmark not in same]
    return max(exact + once, key=lambda found: found[0]) if exact or once else (0, None)


def _content(row: Row) -> bytes:
    return b"" if row.values is None else row.values.tobytes()


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()
