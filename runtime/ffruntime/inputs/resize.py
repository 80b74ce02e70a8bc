"""Cropping and scaling uint8 frames. Integer sums give the same pixels on every machine, and in the C library."""

import functools
import math
import operator
from collections import Counter, defaultdict
from typing import Union

import numpy as np

# A new pixel is the mean of some evenly spread old ones, its taps. These are limits on them, along each side.
MOST_TAPS = 16  # 16 by 16 taps of 255 still fit a uint16 sum
QUICK_TAPS = 4  # enough against noise and aliasing, and most of a large frame need not be read

Lines = Union[slice, np.ndarray]  # some rows, or some columns


def centre_crop(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """The largest part with these proportions."""
    kept_height = min(round(frame.shape[1] * height / width) or 1, frame.shape[0])
    kept_width = min(round(frame.shape[0] * width / height) or 1, frame.shape[1])
    top, left = (frame.shape[0] - kept_height) // 2, (frame.shape[1] - kept_width) // 2
    return frame[top : top + kept_height, left : left + kept_width]


def resize(frame: np.ndarray, height: int, width: int, most_taps: int) -> np.ndarray:
    """Each new pixel is the mean of the area that it covers. The result is uint16, and may not be contiguous."""
    old_height, old_width, channels = frame.shape
    if frame.strides[2] < 0:
        return resize(frame[:, :, ::-1], height, width, most_taps)[:, :, ::-1]
    if channels > 1 and frame.strides[2] > abs(frame.strides[1]):  # a plane for each channel
        return np.dstack([resize(plane, height, width, most_taps) for plane in np.dsplit(frame, channels)])
    down, across = _taps(old_height, height, most_taps), _taps(old_width, width, most_taps)
    rows, pitch = _as_rows(frame)
    sums = np.empty(height * rows.shape[1] + 1, np.uint16)  # the last pixel is read as four channels too
    sums[-1] = 0
    if down * height == old_height:  # a fresh frame is not in the cache, and is read fastest from start to end
        rows.reshape(height, down, -1).sum(axis=1, dtype=np.uint16, out=sums[:-1].reshape(height, -1))
    else:
        _add_up(rows, sums[:-1].reshape(height, -1), down)
    # numpy is slow along three channels. So a pixel's sums move, and add up, as one number.
    pixel = np.uint64 if channels > 1 else np.uint16
    totals = np.empty((height, width), pixel)
    _add_up(np.ndarray((old_width, height), pixel, sums, 0, (2 * pitch, 2 * rows.shape[1])), totals.T, across)
    means = totals.view(np.uint16)
    means += down * across // 2
    means //= down * across
    return means.reshape(height, width, -1)[:, :, :channels]


def _as_rows(frame: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row's bytes, and how many lie from one pixel to the next. Three channels of four need no copy."""
    (height, width, channels), (down, across, item) = frame.shape, frame.strides
    if (channels, across, item) == (3, 4, 1):
        return np.lib.stride_tricks.as_strided(frame, (height, 4 * width - 1), (down, 1), writeable=False), 4
    return frame.reshape(height, -1), channels


def _add_up(lines: np.ndarray, totals: np.ndarray, taps: int) -> None:
    """Each new line is the sum of the old ones at its taps."""
    plan = _plan(len(lines), len(totals), taps)
    for places, terms in plan:
        parts = []
        for weight, (first, *others) in terms:
            part = totals if len(plan) == len(terms) == 1 else np.empty_like(totals[places])
            part[...] = lines[first]
            for other in others:
                part += lines[other]
            if weight > 1:
                part *= part.dtype.type(weight)
            parts.append(part)
        if part is not totals:
            totals[places] = functools.reduce(operator.iadd, parts)


def _taps(old: int, new: int, most: int) -> int:
    """Between whole ratios, eight or more taps weigh the pixels that are only partly covered."""
    return most if old > most * new else old // new if old % new == 0 else max(-(-old // new), 8)


@functools.lru_cache(maxsize=64)
def _plan(old: int, new: int, taps: int) -> list[tuple[Lines, list[tuple[int, list[Lines]]]]]:
    """New lines whose taps lie alike are made together. For each such set: a weight, and the old lines that have it."""
    period = new // math.gcd(old, new)
    positions = ((2 * np.arange(new * taps) + 1) * old // (2 * new * taps)).reshape(new, taps)
    alike = defaultdict(list)
    for line, offsets in enumerate((positions - positions[:, :1]).tolist()):
        alike[tuple(offsets), line % period if period <= MOST_TAPS else 0].append(line)
    plan = []
    for (offsets, _), places in alike.items():
        terms = defaultdict(list)
        for offset, weight in Counter(offsets).items():
            terms[weight].append(_lines(positions[places, 0] + offset))
        plan.append((_lines(np.array(places)), list(terms.items())))
    return plan


def _lines(numbers: np.ndarray) -> Lines:
    """As a slice where they can be, which takes them without a copy."""
    step, *others = set(np.diff(numbers).tolist()) or {1}
    return numbers if others or not step else slice(int(numbers[0]), int(numbers[-1]) + 1, step)
