"""Sliding windows over maps, [samples, height, width, channels], for convolutions and pools."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

Pair = tuple[int, int]
Padding = tuple[int, int, int, int]  # zeros on the top, left, bottom and right
Places = tuple[slice, slice]  # rows and columns

NO_PADDING = 0, 0, 0, 0
EVERYWHERE = slice(None), slice(None)


def output_sides(sides: Sequence[int], kernel: Sequence[int], stride: Pair, padding: Padding) -> Pair:
    top, left, bottom, right = padding
    return (top + sides[0] + bottom - kernel[0]) // stride[0] + 1, (left + sides[1] + right - kernel[1]) // stride[
        1
    ] + 1


def pooled_shape(shape: Sequence[int], pool: Pair) -> tuple[int, ...]:
    return shape[0] // pool[0], shape[1] // pool[1], shape[2]


def pad(x: np.ndarray, padding: Padding) -> np.ndarray:
    if not any(padding):
        return np.ascontiguousarray(x)
    (count, height, width, channels), (top, left, bottom, right) = x.shape, padding
    padded = np.zeros((count, top + height + bottom, left + width + right, channels), x.dtype)
    padded[:, top : top + height, left : left + width] = x
    return padded


def unpad(padded: np.ndarray, padding: Padding) -> np.ndarray:
    top, left, bottom, right = padding
    return padded[:, top : padded.shape[1] - bottom, left : padded.shape[2] - right]


def windows(padded: np.ndarray, kernel: Sequence[int], stride: Pair, pool: Pair = (1, 1)) -> np.ndarray:
    """A view [pool rows, pool columns, samples, height, width, kernel rows, kernel columns, channels].

    The places that compete in a pool come first, so that pooling and its gradient work on whole blocks of memory.
    """
    along_count, down, across, item = padded.strides
    step_down, step_across = down * stride[0], across * stride[1]
    height, width = output_sides(padded.shape[1:], kernel, stride, NO_PADDING)
    shape = (*pool, len(padded), height // pool[0], width // pool[1], *kernel, padded.shape[3])
    strides = (step_down, step_across, along_count, step_down * pool[0], step_across * pool[1], down, across, item)
    return np.ndarray(shape, padded.dtype, padded, 0, strides)


def taps(view: np.ndarray) -> Iterator[np.ndarray]:
    """For each place in the kernel, row by row, what it sees of `windows`. No element is twice in one of them."""
    return (view[..., row, column, :] for row, column in np.ndindex(view.shape[-3:-1]))


def max_pool(x: np.ndarray, pool: Pair) -> np.ndarray:
    return reduce(np.maximum, taps(windows(np.ascontiguousarray(x), pool, pool)[0, 0]))


def to_winners(rivals: np.ndarray, top: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """A maximum's gradient, [rivals, *top.shape]. Of equal values, as in a flat background, the first one wins."""
    if len(rivals) == 1:
        return gradient[None]
    wins = rivals == top
    taken = wins[0].copy()
    for later in wins[1:]:
        np.greater(later, taken, out=later)
        taken |= later
    return wins * gradient


def max_pool_gradient(padded: np.ndarray, kernel: Pair, stride: Pair, gradient: np.ndarray) -> np.ndarray:
    rivals, passed = np.stack(list(taps(windows(padded, kernel, stride)[0, 0]))), np.zeros_like(padded)
    for tap, share in zip(
        taps(windows(passed, kernel, stride)[0, 0]), to_winners(rivals, rivals.max(axis=0), gradient)
    ):
        tap += share
    return passed
