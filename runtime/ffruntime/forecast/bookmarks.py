"""How far a file has been learned. A file is known by its rows, so it may be renamed, copied, trimmed or added to."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Optional

from ffruntime.data.rows import Row

TAIL = 32  # rows
FEWEST_DISTINCT = 8  # rows in a tail, or it might be found in any flat stretch


@dataclass(frozen=True)
class Bookmark:
    """The digests leave out the last row, which a logger may have been half-way through."""

    rows: int
    whole: str  # of all the rows
    tail: str  # of the latest ones; empty if they say too little
    time: Optional[float]  # of the last of them


class Reading:
    """Follows a file's rows, to make a bookmark or find one."""

    def __init__(self) -> None:
        self.rows = 0
        self._time: Optional[float] = None
        self._whole = blake2b(digest_size=8)
        self._tail: deque[bytes] = deque(maxlen=TAIL)
        self._last: Optional[Row] = None

    def add(self, row: Row) -> None:
        if self._last:
            self._tail.append(b"" if self._last.values is None else self._last.values.tobytes())
            self._whole.update(self._tail[-1])
            self._time = self._last.time
        self._last = row
        self.rows += 1

    def bookmark(self) -> Bookmark:
        telling = len(set(self._tail)) >= FEWEST_DISTINCT
        tail = blake2b(b"".join(self._tail), digest_size=8).hexdigest() if telling else ""
        return Bookmark(self.rows, self._whole.hexdigest(), tail, self._time)


def find_place(rows: Iterable[Row], bookmarks: Sequence[Bookmark]) -> tuple[int, Optional[Bookmark]]:
    """How many of a file's rows have been learned, and by which bookmark."""
    reading = Reading()
    exact: list[tuple[int, Optional[Bookmark]]] = [(0, None)]
    moved: dict[Bookmark, list[int]] = {}
    wanted = {digest for bookmark in bookmarks for digest in (bookmark.whole, bookmark.tail) if digest}
    for row in rows if bookmarks else ():
        reading.add(row)
        here = reading.bookmark()
        for bookmark in bookmarks if here.whole in wanted or here.tail in wanted else ():
            if None in (here.time, bookmark.time) or here.time == bookmark.time:
                if (here.rows, here.whole) == (bookmark.rows, bookmark.whole):
                    exact.append((here.rows, bookmark))
                elif here.tail and here.tail == bookmark.tail:
                    moved[bookmark] = [*moved.get(bookmark, [])[:1], here.rows]
    # A tail that comes up twice belongs to a signal that repeats, and marks no place.
    same = {bookmark for _, bookmark in exact}
    once = [(places[0], bookmark) for bookmark, places in moved.items() if len(places) == 1 and bookmark not in same]
    return max(exact + once, key=lambda found: found[0])
