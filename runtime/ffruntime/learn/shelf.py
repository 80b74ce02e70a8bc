"""Samples and activities wait on disk, so that memory does not grow with their number."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Optional

import numpy as np


class Shelf:
    """Rows in a file that has no name: nothing of them is left when the process ends, however it ends."""

    def __init__(self, blocks: Iterable[np.ndarray], folder: Optional[Path]) -> None:
        self.folder, self._count = folder, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as the shelf)
        weakref.finalize(self, self._file.raw.close)
        for block in blocks:
            self._file.write(np.ascontiguousarray(block).data)
            self._shape, self._dtype, self._count = block.shape[1:], block.dtype, self._count + len(block)
        self._file.flush()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        block = np.empty((len(rows), *self._shape), self._dtype)
        for row, place in zip(rows.tolist(), block):
            self._file.raw.seek(row * place.nbytes)
            self._file.raw.readinto(place.data)
        return block


def in_batches(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
