"""Arrays that may be larger than memory."""

import math
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.errors import DataError

CHUNK_BYTES = 1 << 22
SCATTERED_ROWS = 128


class _Scratch(mmap.mmap):
    """A file that we mapped ourselves. Its pages can be dropped safely, which a caller's copy-on-write map's cannot."""


class DiskArray:
    """Rows in a file that has no name: nothing of them is left when the process ends, however it ends."""

    def __init__(self, blocks: Iterable[np.ndarray], folder: Optional[Path]) -> None:
        import tempfile

        self._count = 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as the array)
        weakref.finalize(self, self._file.raw.close)
        for block in blocks:
            self.append(block)

    def append(self, block: np.ndarray) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(block).data)
        self._file.flush()
        self._shape, self._dtype, self._count = block.shape[1:], block.dtype, self._count + len(block)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        block = np.empty((len(rows), *self._shape), self._dtype)
        for row, place in zip(rows.tolist(), block):
            self._file.raw.seek(row * place.nbytes)
            self._file.raw.readinto(place.data)
        return block


class Selection:
    """Some rows of an array, fetched only when indexed. It has `len`, `shape`, `dtype`, slices and index arrays."""

    def __init__(self, source: Any, rows: np.ndarray) -> None:
        self.source, self.rows = source, rows
        self.shape = (len(rows), *source.shape[1:])
        self.dtype = source.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = self.rows[index]
        if not np.ndim(rows):
            return self[[index]][0]
        fetched = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for start in range(0, len(rows), SCATTERED_ROWS):
            fetched[start : start + SCATTERED_ROWS] = self.source[rows[start : start + SCATTERED_ROWS]]
            release(self.source)
        return fetched

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def select(source: Any, rows: np.ndarray) -> Any:
    """A copy of these rows where it is small, and a Selection where it is not."""
    selection = Selection(source, rows)
    return selection[:] if _size(selection.shape, selection.dtype) <= limits.IN_MEMORY_BYTES else selection


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ffedge"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Cannot make {folder}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder.") from None
    return folder


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array. A large one is a nameless file in the cache folder, since /tmp is often RAM itself."""
    limits.check(shape[0] if shape else 1, limits.SAMPLES, "samples", "Use a part of the data.")
    size = _size(shape, np.dtype(dtype))
    if size <= limits.IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    import shutil
    import tempfile

    folder = cache_folder()
    fix = "Use less data, or set XDG_CACHE_HOME to a larger disk."
    if size > shutil.disk_usage(folder).free:
        raise DataError(f"The data needs {size / 1e9:,.1f} GB in {folder}, which has less free. {fix}")
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            return np.ndarray(shape, dtype, _Scratch(file.fileno(), size))
    except OSError as error:
        raise DataError(f"Cannot map {size / 1e9:,.1f} GB of data in {folder}: {error.strerror}. {fix}") from None


class Spool:
    """Collects rows of float32 whose number is not known in advance."""

    def __init__(self, width: int) -> None:
        self.rows = np.empty((0, width), np.float32)
        self.count = 0
        self.pending: list[list[float]] = []

    def append(self, row: list[float]) -> None:
        self.pending.append(row)
        if len(self.pending) * (len(row) + 8) > 1 << 16:
            self.finish()

    def finish(self) -> np.ndarray:
        end = self.count + len(self.pending)
        if end > len(self.rows):
            limits.check(end, limits.SAMPLES, "rows", "Use a part of the data.")
            grown = allocate((min(2 * end, limits.SAMPLES), self.rows.shape[1]), np.float32)
            grown[: self.count] = self.rows[: self.count]
            self.rows = grown
        if self.pending:
            self.rows[self.count : end] = self.pending
            release(self.rows)
        self.count, self.pending = end, []
        return self.rows[:end]


def read_array(stream: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = allocate(shape, dtype)
    content = array.reshape(-1).view(np.uint8)
    for part in chunks(content):
        if stream.readinto(content[part]) != len(content[part]):
            raise EOFError("it ends early")
    return array


def chunks(array: Any) -> Iterator[slice]:
    """Slices that cover an array, a few megabytes at a time."""
    step = max(CHUNK_BYTES // max(_size(array.shape[1:], array.dtype), 1), 1)
    for start in range(0, len(array), step):
        yield slice(start, min(start + step, len(array)))
        release(array)


def release(array: Any) -> None:
    """Hand the pages of an array on disk back to the system, so that resident memory does not grow to its size."""
    while getattr(array, "base", None) is not None:
        array = array.base
    if isinstance(array, _Scratch) and hasattr(array, "madvise"):
        array.madvise(mmap.MADV_DONTNEED)


def _size(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return math.prod(shape) * dtype.itemsize
