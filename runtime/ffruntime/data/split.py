"""A validation split that shares nothing with training."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from ffruntime.data.groups import find_groups
from ffruntime.data.samples import Samples
from ffruntime.errors import DataError, OptionError

BY_CHANCE = 0.05  # the share by which chance likenesses lower the count of groups. Such data is split as it was given.
TOLERATED_LEAK = 0.25  # a tenth or so of simple pictures pair up by chance

log = logging.getLogger("ffedge")


def with_groups(samples: Samples, kind: str) -> Samples:
    """The samples with their near-duplicates grouped too. The windows of a log are split by time, and need none."""
    if samples.spans is not None:
        return samples
    groups = find_groups(samples, kind)
    sizes = np.bincount(groups)
    if len(sizes) > (1 - BY_CHANCE) * (len(samples) if samples.groups is None else len(np.unique(samples.groups))):
        return samples
    if len(sizes) == 1 and samples.groups is not None:
        # Where most samples have a twin, the names were those of exposures or cameras, and the twins are the parts.
        names = samples.groups
        samples = replace(samples, groups=None)
        groups = find_groups(samples, kind)
        sizes = np.bincount(groups)
        if not len(np.unique(names)) < len(sizes) <= len(samples) / 2:
            log.warning("Near-duplicates link all the groups, so validation will flatter the model.")
            return replace(samples, groups=names)
    named = "" if samples.groups is None else ", with their subfolders or files,"
    log.info(
        f"Near-duplicates{named} put {sizes[sizes > 1].sum():,} of {len(samples):,} samples into "
        f"{(sizes > 1).sum():,} groups of up to {sizes.max():,}. Validation takes whole groups."
    )
    return replace(samples, groups=groups)


def warn_of_leaks(train: Samples, held: Samples, kind: str, name: str) -> None:
    """For a split that the user made. Its names and row numbers are its own, so only the samples can be compared."""
    if train.spans is not None:
        return
    groups = find_groups(Samples(_Joined(train.x, held.x), None), kind)
    leaked = np.isin(groups[len(train) :], groups[: len(train)])
    if leaked.mean() > TOLERATED_LEAK:
        log.warning(
            f"{leaked.sum():,} of the {len(held):,} {name} samples have a near-duplicate in the training data, so the "
            f"{name} error may flatter the model. Keep each scene, part or recording on one side."
        )


class _Joined:
    """Two arrays end to end, read in slices."""

    def __init__(self, first: Any, second: Any) -> None:
        self._first, self._second = first, second
        self.shape, self.dtype = (len(first) + len(second), *first.shape[1:]), first.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop = (max(row - len(self._first), 0) for row in (part.start, part.stop))
        return np.concatenate([self._first[part], self._second[start:stop]])


def hold_out(samples: Samples, fraction: float, seed: int) -> tuple[Samples, Samples]:
    """The samples to train on and about `fraction` of each class to validate on, both in their original order.

    A class is never left without training samples, so one that is too small to split is absent from validation.
    """
    if not 0 < fraction < 1:
        raise OptionError(f"The share to hold out must lie between 0 and 1, not {fraction}.")
    random = np.random.default_rng(seed)
    held = np.zeros(len(samples), bool)
    decided: dict[int, bool] = {}
    for members in _classes(samples):
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        if samples.groups is not None:
            held[members] = _whole_groups(samples.groups[members], count, decided, random)
        elif samples.spans is not None:
            held[_latest(members, samples.spans, count)] = True
        else:
            held[random.permutation(members)[:count]] = True
    if not held.any() and samples.groups is not None:
        log.warning(
            "Each class is one subfolder, recording or scene, so validation shares them and will flatter the model."
        )
        return hold_out(replace(samples, groups=None), fraction, seed)
    if not held.any():
        fix = "Add more data." if samples.spans is None else "Add more rows, or use a shorter --window."
        raise DataError(f"{len(samples)} samples are too few to set some aside for validation. {fix}")
    kept = ~held if samples.spans is None else ~_overlapping(samples.spans, samples.spans[held])
    return samples.take(kept), samples.take(held)


def _classes(samples: Samples) -> list[np.ndarray]:
    if samples.y is None or samples.y.ndim > 1:
        return [np.arange(len(samples))]
    order = np.argsort(samples.y, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(samples.y[order])) + 1)


def _latest(members: np.ndarray, spans: np.ndarray, count: int) -> np.ndarray:
    """The last windows in time, but none that overlaps the first, which training keeps."""
    members = members[np.argsort(spans[members, 0])]
    latest = members[len(members) - count :]
    return latest[spans[latest, 0] >= spans[members[:1], 1]]


def _overlapping(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    begun = np.searchsorted(np.sort(others[:, 0]), spans[:, 1], side="left")
    ended = np.searchsorted(np.sort(others[:, 1]), spans[:, 0], side="right")
    return begun > ended


def _whole_groups(
    groups: np.ndarray, count: int, decided: dict[int, bool], random: "np.random.Generator"
) -> np.ndarray:
    """Hold out groups of one class until about `count` samples are. A group that classes share is decided once."""
    sizes = dict(zip(*(array.tolist() for array in np.unique(groups, return_counts=True))))
    held = sum(size for group, size in sizes.items() if decided.get(group))
    # A group far larger than the share that is wanted goes last, so that it is held only if nothing else can be.
    for group in sorted(random.permutation(list(sizes)).tolist(), key=lambda group: max(sizes[group], 2 * count)):
        if group not in decided:
            wanted = not held or held + sizes[group] / 2 <= count
            decided[group] = wanted and held + sizes[group] < len(groups)
            held += sizes[group] * decided[group]
    return np.isin(groups, [group for group in sizes if decided[group] and held < len(groups)])
