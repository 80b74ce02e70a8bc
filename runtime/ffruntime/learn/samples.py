"""The samples of one update: those worth learning from, their groups and varied copies, and folds to validate on."""

import hashlib
from dataclasses import dataclass, replace
from typing import Optional

import numpy as np

from ffruntime.data import Samples
from ffruntime.data.disk_array import DiskArray
from ffruntime.data.groups import find_groups
from ffruntime.learn.augment import augmentation_for
from ffruntime.learn.context import LearningContext, in_batches

FOLDS = 3
FEWEST_GROUPS = 5
FEW_GROUPS = 20  # with fewer, a decline advises more
LARGEST_GROUP = 4  # times the median one
STRETCH = 2  # window lengths of a recording that count as one group
MOST_JUDGED = 1000  # statistics and validation gain little from more
PASSES = 8
FEWEST_SEEN, MOST_SEEN = 800, 16_000  # passes are added or dropped to keep the samples seen between these
MOST_ON_DISK = 48 << 20  # values of one layer's activity; varied copies stop there, to spare the disk


@dataclass(frozen=True, eq=False)
class UpdateSamples:
    x: DiskArray
    y: Optional[np.ndarray]
    groups: np.ndarray  # numbered in order of appearance
    left_out: int = 0  # blank samples, copies, and most of a group that would outweigh the others
    distinct: int = 0

    @classmethod
    def of(cls, context: LearningContext, samples: Samples) -> "UpdateSamples":
        kind, digests, usable = context.bundle.manifest.preprocessing.kind, set(), np.zeros(len(samples), bool)
        for row in range(len(samples)):
            block = np.ascontiguousarray(samples.x[row : row + 1])
            digest = hashlib.sha256(block.data).digest()[:8]
            blank = kind in ("image", "sound") and not np.ptp(block, axis=(1, 2)).any()
            if not blank and (digest not in digests or kind == "table"):  # rows of a table may repeat by right
                digests.add(digest)
                usable[row] = True
        groups = find_groups(replace(samples, groups=_named_groups(samples)), kind, STRETCH, shaken=True)
        kept = np.flatnonzero(usable)[_thinned(groups[usable])]
        x = context.on_disk(samples.x[row : row + 1] for row in kept)
        return cls(
            x, None if samples.y is None else samples.y[kept], groups[kept], len(samples) - len(kept), len(digests)
        )

    def __len__(self) -> int:
        return len(self.x)

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @property
    def judged(self) -> np.ndarray:
        """The rows on which statistics are measured and candidates compared."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:MOST_JUDGED])

    @property
    def passes(self) -> int:
        return max(int(np.clip(PASSES * len(self), FEWEST_SEEN, MOST_SEEN)) // len(self), 1)

    def part(self, context: LearningContext, rows: np.ndarray) -> "UpdateSamples":
        x = context.on_disk(self.x[one] for one in in_batches(rows, 1))
        return UpdateSamples(x, None if self.y is None else self.y[rows], self.groups[rows])

    def folds(self) -> np.ndarray:
        """A fold per sample, by whole groups. Each class's are cut into runs, since neighbours in time are alike."""
        assert self.y is not None
        _, firsts, groups = np.unique(self.groups, return_index=True, return_inverse=True)
        classes, folds = self.y[firsts] if self.y.ndim == 1 else np.zeros(len(firsts)), np.zeros(len(firsts), int)
        for turn, label in enumerate(np.unique(classes)):
            members = np.flatnonzero(classes == label)
            folds[members] = (np.arange(len(members)) * FOLDS // len(members) + turn) % FOLDS
        return folds[groups]

    def views(self, context: LearningContext) -> tuple[DiskArray, np.ndarray]:
        """The samples and varied copies of them, to train on, and the sample that each is of."""
        network, random = context.bundle.network, np.random.default_rng(0)
        vary, largest = augmentation_for(network), max(extent.size for extent in network.extents.values())
        if vary is None:
            return self.x, np.arange(len(self))
        sources = np.tile(np.arange(len(self)), np.clip(MOST_ON_DISK // (largest * len(self)), 1, self.passes))
        samples = enumerate(self.x[row][0] for row in in_batches(sources, 1))
        return context.on_disk((vary(x, random) if index >= len(self) else x)[None] for index, x in samples), sources


def worth(groups: np.ndarray) -> float:
    """How many independent samples they are worth, if those of one group are all the same."""
    return float(len(groups) ** 2 / np.square(np.bincount(groups)).sum())


def lower_bound(values: np.ndarray, groups: np.ndarray, z_score: float) -> float:
    """The mean over groups, less `z_score` standard errors. Those are wider for few groups, as Student's t is."""
    sizes = np.bincount(groups)
    means = np.bincount(groups, values)[sizes > 0] / sizes[sizes > 0]
    return float(means.mean() - z_score * means.std() / np.sqrt(max(len(means) - 3, 1e-6)))


def _named_groups(samples: Samples) -> Optional[np.ndarray]:
    """A few names that each have several classes, such as one speaker's, are the very conditions to adapt to."""
    groups, y = samples.groups, samples.y
    if groups is None or y is None or y.ndim > 1 or len(names := np.unique(groups)) >= FEWEST_GROUPS:
        return groups
    return None if all(np.ptp(y[groups == name]) for name in names) else groups


def _thinned(groups: np.ndarray) -> np.ndarray:
    """A mask that leaves no group far larger than the usual one, evenly spread over each."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    most, kept = LARGEST_GROUP * int(np.median(sizes) if len(sizes) else 1), np.ones(len(groups), bool)
    for group in np.flatnonzero(sizes > most):
        kept[groups == group] = np.arange(sizes[group]) * most % sizes[group] < most
    return kept
