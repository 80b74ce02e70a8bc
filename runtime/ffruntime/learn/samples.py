"""The samples of one update: those worth learning from, their varied copies, and folds to validate on."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Optional

import numpy as np

from ffruntime.data import Samples
from ffruntime.data.disk_array import DiskArray
from ffruntime.learn.augment import augmentation_for
from ffruntime.learn.context import LearningContext, in_batches

FOLDS = 3
MOST_JUDGED = 1000  # statistics and validation gain little from more
PASSES = 8
FEWEST_SEEN, MOST_SEEN = 800, 16_000  # passes are added or dropped to keep the samples seen between these
MOST_ON_DISK = 48 << 20  # values of one layer's activity; varied copies stop there, to spare the disk


@dataclass(frozen=True, eq=False)
class UpdateSamples:
    x: DiskArray
    y: Optional[np.ndarray]
    left_out: int = 0  # blank samples, and copies
    distinct: int = 0

    @classmethod
    def of(cls, context: LearningContext, samples: Samples) -> "UpdateSamples":
        kind, digests, kept = context.bundle.manifest.preprocessing.kind, set(), []

        def usable() -> Iterator[np.ndarray]:
            for row in range(len(samples)):
                block = np.ascontiguousarray(samples.x[row : row + 1])
                digest = hashlib.sha256(block.data).digest()[:8]
                blank = kind in ("image", "sound") and not np.ptp(block, axis=(1, 2)).any()
                if not blank and (digest not in digests or kind == "table"):  # rows of a table may repeat by right
                    digests.add(digest)
                    kept.append(row)
                    yield block

        x = context.on_disk(usable())
        return cls(x, None if samples.y is None else samples.y[kept], len(samples) - len(kept), len(digests))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def judged(self) -> np.ndarray:
        """The rows on which statistics are measured and candidates compared."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:MOST_JUDGED])

    @property
    def passes(self) -> int:
        return max(int(np.clip(PASSES * len(self), FEWEST_SEEN, MOST_SEEN)) // len(self), 1)

    def part(self, context: LearningContext, rows: np.ndarray) -> "UpdateSamples":
        return UpdateSamples(
            context.on_disk(self.x[one] for one in in_batches(rows, 1)), None if self.y is None else self.y[rows]
        )

    def folds(self) -> np.ndarray:
        """A fold per sample. Each class is cut into runs, since neighbouring frames and windows are near copies."""
        assert self.y is not None
        classes, folds = self.y if self.y.ndim == 1 else np.zeros(len(self)), np.zeros(len(self), int)
        for turn, label in enumerate(np.unique(classes)):
            members = np.flatnonzero(classes == label)
            folds[members] = (np.arange(len(members)) * FOLDS // len(members) + turn) % FOLDS
        return folds

    def views(self, context: LearningContext) -> tuple[DiskArray, np.ndarray]:
        """The samples and varied copies of them, to train on, and the sample that each is of."""
        network, random = context.bundle.network, np.random.default_rng(0)
        vary, largest = augmentation_for(network), max(extent.size for extent in network.extents.values())
        if vary is None:
            return self.x, np.arange(len(self))
        sources = np.tile(np.arange(len(self)), np.clip(MOST_ON_DISK // (largest * len(self)), 1, self.passes))
        samples = enumerate(self.x[row][0] for row in in_batches(sources, 1))
        return context.on_disk((vary(x, random) if index >= len(self) else x)[None] for index, x in samples), sources
