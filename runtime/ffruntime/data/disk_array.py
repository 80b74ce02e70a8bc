"""Arrays that may be larger than memory. Whatever does not fit lies in a DiskArray."""

import math
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.errors import DataError

CHUNK_BYTES = 1 << 22
SCATTERED_ROWS = 128
MAKE_ROOM = "Use less data, or set XDG_CACHE_HOME to a larger disk."


class _Scratch(mmap.mmap):
    """A file that we mapped ourselves. Its pages can be dropped safely, which a caller's copy-on-write map's cannot."""


class DiskArray:
    """Rows in a file that has no name: nothing of them is left when the process ends, however it ends.

    Appending and indexing keep nothing in memory. `mapped` is for code that needs a whole ndarray.
    """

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
        self._grown(block.shape, block.dtype)

    def append_zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._file.truncate(self._file.seek(0, os.SEEK_END) + _size(shape, dtype))
        self._grown(shape, dtype)

    def mapped(self) -> np.ndarray:
        """The rows so far, to read and write in place. What is touched stays in memory until `release`."""
        return np.ndarray((self._count, *self._shape), self._dtype, _Scratch(self._file.fileno(), 0))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        block = np.empty((len(rows), *self._shape), self._dtype)
        for row, place in zip(rows.tolist(), block):
            self._file.raw.seek(row * place.nbytes)
            self._file.raw.readinto(place.data)
        return block

    def _grown(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._shape, self._dtype, self._count = shape[1:], dtype, self._count + shape[0]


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
    """An empty array. A large one lies in the cache folder, since /tmp is often RAM itself."""
    limits.check(shape[0] if shape else 1, limits.SAMPLES, "samples", "Use a part of the data.")
    size = _size(shape, np.dtype(dtype))
    if size <= limits.IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    import shutil

    with _in_cache(size) as folder:
        if size > shutil.disk_usage(folder).free:
            raise DataError(f"The data needs {size / 1e9:,.1f} GB in {folder}, which has less free. {MAKE_ROOM}")
        array = DiskArray((), folder)
        array.append_zeros(shape, np.dtype(dtype))
        return array.mapped()


def stack_rows(rows: Iterator[list[float]], width: int) -> np.ndarray:
    """float32 [rows, width], where their number is not known in advance. It lies where `allocate` would put it."""
    held, count, array = bytearray(), 0, None
    while block := list(islice(rows, (1 << 16) // (width + 8) + 1)):
        count += len(block)
        limits.check(count, limits.SAMPLES, "rows", "Use a part of the data.")
        held += np.array(block, np.float32).tobytes()
        if array or len(held) > limits.IN_MEMORY_BYTES:
            with _in_cache(4 * count * width) as folder:
                array = array or DiskArray((), folder)
                array.append(np.frombuffer(held, np.float32).reshape(-1, width))
            held = bytearray()
    if not array:
        return np.frombuffer(held, np.float32).reshape(count, width)
    with _in_cache(4 * count * width):
        return array.mapped()


@contextmanager
def _in_cache(size: int) -> Iterator[Path]:
    folder = cache_folder()
    try:
        yield folder
    except OSError as error:
        cause = f"Cannot keep {size / 1e9:,.1f} GB of data in {folder}: {error.strerror}."
        raise DataError(f"{cause} {MAKE_ROOM}") from None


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
