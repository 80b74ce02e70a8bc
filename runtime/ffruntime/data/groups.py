"""Which samples are not independent: frames of one scene, exposures of one part, windows of one recording.

Near-duplicates are a cluster that is tight, and that stands apart from all other samples. The second condition keeps a
dense cloud of samples that are merely alike, such as handwritten ones, from being joined link by link.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Optional

import numpy as np

from ffruntime.data.disk_array import chunks
from ffruntime.data.samples import Samples
from ffruntime.errors import DataError

TIGHT = 0.55  # no link within a cluster is longer than this share of the usual distance between samples,
APART = 1.25  # and every other sample is this many times as far away as its longest link, and further than its spread
# A thumbnail's side. An image's is coarse, to forgive a shake. Two takes of a word differ only in their detail.
IMAGE_CELLS, SOUND_CELLS = 8, 32
SPECTRUM_CELLS, MOST_WAVES = 32, 8  # a spectrum is of a picture of this side, up to so many waves across it
MOST_VALUES = 128  # of a thumbnail; more are projected at random
LEAF, TREES = 256, 4  # neighbours are sought among so many samples at a time, in so many random partitions
SHARED_STEPS = 8  # windows overlap if they share a run of so many time steps

Links = tuple[np.ndarray, np.ndarray]


def find_groups(samples: Samples, kind: str, stretch: Optional[int] = None, shaken: bool = False) -> np.ndarray:
    """A number per sample, from 0 in order of appearance. Named groups are joined with those that the samples show.

    Overlapping windows are one group, or with `stretch` one for every so many window lengths. With `shaken`, so are
    images that differ only in where things lie, unless groups are named. That errs towards joining.
    """
    _, height, width, _ = samples.x.shape
    links = [] if samples.groups is None else [_equal(samples.groups)]
    if height > 1 or kind == "sound":
        points = _thumbnails(samples.x, SOUND_CELLS if kind == "sound" else IMAGE_CELLS)
        links += [_clusters(points), _shots(points)]
        if shaken and kind == "image" and samples.groups is None and min(height, width) > 2 * MOST_WAVES:
            links.append(_clusters(_spectra(samples.x)))
    elif width > 2 * SHARED_STEPS or samples.spans is not None:
        recordings, starts = _overlaps(samples.x) if samples.spans is None else _runs(samples.spans)
        links.append(_equal(recordings + len(samples) * (starts // (stretch * width) if stretch else 0)))
    sets = _Sets(len(samples))
    for first, second in links:
        for pair in zip(first.tolist(), second.tolist()):
            sets.join(*pair)
    return np.unique([sets.find(row) for row in range(len(samples))], return_inverse=True)[1]


def named(samples: Samples, names: Any) -> Samples:
    """The samples with the groups that a caller has named, if any."""
    return samples if names is None else replace(samples, groups=numbered(names, len(samples)))


def numbered(names: Any, count: int) -> np.ndarray:
    """A number for each sample's group name."""
    if np.shape(names) != (count,):
        raise DataError(f"There are {count} samples, but `groups` has the shape {np.shape(names)}. Name one each.")
    return np.unique(np.asarray(names).astype(str), return_inverse=True)[1]


class _Sets:
    """Disjoint sets of rows, each known by its first."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def find(self, row: int) -> int:
        parents = self._parents
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    def join(self, first: int, second: int) -> int:
        kept, gone = sorted((self.find(first), self.find(second)))
        self._parents[gone] = kept
        return kept


def _equal(values: np.ndarray) -> Links:
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return firsts[which], np.arange(len(values))


def _thumbnails(x: Any, cells: int) -> np.ndarray:
    """[samples, values] of the steps between neighbouring cells, at unit length: the same at any exposure."""
    height, width = (min(side, cells) for side in _picture_shape(x)[:2])
    size = 2 * height * width - height - width
    projection = np.random.default_rng(0).standard_normal((size, MOST_VALUES), np.float32)
    points = np.empty((len(x), min(size, MOST_VALUES)), np.float32)
    for rows, small in _shrunk(x, cells):
        steps = np.hstack([np.diff(small, axis=axis).reshape(len(small), -1) for axis in (1, 2)])
        points[rows] = steps @ projection if size > MOST_VALUES else steps
    return _at_unit_length(points)


def _spectra(x: Any) -> np.ndarray:
    """[samples, values] of how strong each wave is, at unit length. A shift changes only the waves' phases."""
    height, width = (min(side, SPECTRUM_CELLS) for side in x.shape[1:3])
    # The edges fade, since a shift brings other things into view there.
    window = np.outer(*(np.minimum(2 * np.bartlett(side + 2)[1:-1], 1) for side in (height, width)))
    down, across = np.fft.fftfreq(height, 1 / height)[:, None], np.fft.rfftfreq(width, 1 / width)
    waves = np.hypot(down, across)
    used = (waves <= MOST_WAVES) & ((across > 0) | (down > 0))
    points = np.empty((len(x), used.sum()), np.float32)
    for rows, small in _shrunk(x, SPECTRUM_CELLS):
        level = (small * window).sum(axis=(1, 2), keepdims=True) / window.sum()
        strengths = (np.abs(np.fft.rfft2((small - level) * window)) * waves)[:, used]  # or long waves would rule
        points[rows] = strengths - strengths.mean(axis=1, keepdims=True)
    return _at_unit_length(points)


def _shrunk(x: Any, cells: int) -> Iterator[tuple[slice, np.ndarray]]:
    """A few rows at a time, in grey and with at most so many cells a side."""
    height, width, channels = _picture_shape(x)
    down, across = _pooling(height, cells), _pooling(width, cells)
    for part in chunks(x):
        for start in range(part.start, part.stop, 32):
            rows = slice(start, min(start + 32, part.stop))
            grey = np.asarray(x[rows], np.float32).reshape(-1, channels) @ np.ones(channels, np.float32)
            yield rows, down @ grey.reshape(-1, height, width) @ across.T


def _picture_shape(x: Any) -> tuple[int, int, int]:
    """A sound whose bands are its channels is a picture of frames by bands."""
    _, height, width, channels = x.shape
    return (height, width, channels) if height > 1 else (width, channels, 1)


def _at_unit_length(points: np.ndarray) -> np.ndarray:
    points /= np.sqrt(np.einsum("nv,nv->n", points, points))[:, None] + 1e-12
    return points


def _pooling(side: int, most: int) -> np.ndarray:
    """[cells, side] of overlapping triangles."""
    cells = min(side, most)
    places = (np.arange(side) + 0.5) * cells / side - 0.5
    weights = np.maximum(1 - np.abs(places - np.arange(cells)[:, None]), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _clusters(points: np.ndarray) -> Links:
    """Single linkage: clusters grow by the shortest link first, and one is kept if the next link is a long way off."""
    count, usual = len(points), _usual_distance(points)
    first, second, lengths = (np.concatenate(parts) for parts in zip(*_spanning_trees(points)))
    order = np.argsort(lengths)
    order = order[lengths[order] <= APART * TIGHT * usual]
    sets, kept = _Sets(count), list[tuple[int, int]]()
    growing: dict[int, _Cluster] = {}

    def close(row: int, next_length: float) -> _Cluster:
        cluster = growing.pop(row, None) or _Cluster(1, points[row], 0.0, [])
        if cluster.links and max(APART * cluster.longest, cluster.spread) <= next_length:
            kept.extend(cluster.links)
            cluster.links.clear()
        return cluster

    for a, b, length in zip(first[order].tolist(), second[order].tolist(), lengths[order].tolist()):
        a, b = sets.find(a), sets.find(b)
        if a != b:
            small, large = sorted((close(a, length), close(b, length)), key=lambda cluster: cluster.size)
            large.links.extend([*small.links, (a, b)])
            growing[sets.join(a, b)] = _Cluster(small.size + large.size, small.total + large.total, length, large.links)
    for row in list(growing):
        close(row, APART * TIGHT * usual)
    pairs = np.array(kept, int).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


class _Cluster(NamedTuple):
    size: int
    total: np.ndarray  # of its points
    longest: float  # of its links
    links: list[tuple[int, int]]  # that are not yet kept

    @property
    def spread(self) -> float:
        """The root mean square distance between two of its points."""
        return math.sqrt(max(2 * (self.size - float(self.total @ self.total) / self.size) / (self.size - 1), 0))


def _shots(points: np.ndarray) -> Links:
    """A moving camera leaves no tight cluster. Each frame joins the one before it, until the view is another."""
    usual, rows, anchor = _usual_distance(points), list[int](), 0
    steps = np.sqrt(np.maximum(2 - 2 * np.einsum("nv,nv->n", points[1:], points[:-1]), 0))
    for row in (np.flatnonzero(steps < TIGHT / 2 * usual) + 1).tolist():
        anchor = anchor if rows and rows[-1] == row - 1 else row - 1
        if np.linalg.norm(points[row] - points[anchor]) < usual:
            rows.append(row)
    return np.array(rows, int) - 1, np.array(rows, int)


def _usual_distance(points: np.ndarray) -> float:
    return math.sqrt(max(2 - 2 * float(np.square(points.mean(axis=0, dtype=np.float64)).sum()), 0))


def _spanning_trees(points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Links and their lengths, among which lies nearly all of the minimum spanning tree: Prim's method in each leaf."""
    random, size = np.random.default_rng(0), min(len(points), LEAF)
    for _ in range(TREES if len(points) > LEAF else 1):
        order = _partitioned(points, np.arange(len(points)), random)
        leaves = order[np.minimum(np.arange(0, len(order), size), len(order) - size)[:, None] + np.arange(size)]
        for start in range(0, len(leaves), 16):
            rows = leaves[start : start + 16]
            own, each = points[rows], np.arange(len(rows))
            likeness = own @ own.swapaxes(1, 2)
            best, source = np.full(rows.shape, -2, np.float32), np.zeros(rows.shape, int)
            outside, latest = np.ones(rows.shape, bool), np.zeros(len(rows), int)
            for _ in range(size - 1):
                outside[each, latest] = False
                offered = likeness[each, latest]
                closer = outside & (offered > best)
                best, source = np.where(closer, offered, best), np.where(closer, latest[:, None], source)
                latest = np.where(outside, best, -3).argmax(axis=1)
            partners = np.take_along_axis(rows, source, 1)
            yield rows[:, 1:].ravel(), partners[:, 1:].ravel(), np.sqrt(np.maximum(2 - 2 * best[:, 1:], 1e-5)).ravel()


def _partitioned(points: np.ndarray, rows: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """The rows in an order that brings neighbours into one leaf, by halving along the line between two of them."""
    if len(rows) <= LEAF:
        return rows
    one, other = points[random.choice(rows, 2, replace=False)]
    halves = np.split(rows[np.argsort(points[rows] @ (one - other))], [-(len(rows) // -(2 * LEAF)) * LEAF])
    return np.concatenate([_partitioned(points, half, random) for half in halves])


def _runs(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each window: the first of its unbroken run of overlapping windows, and how many steps later it starts."""
    order = np.argsort(spans[:, 0])
    begins = np.append(True, spans[order[1:], 0] >= spans[order[:-1], 1])
    firsts = np.empty_like(order)
    firsts[order] = order[begins][np.cumsum(begins) - 1]
    return firsts, spans[:, 0] - spans[firsts, 0]


def _overlaps(x: Any) -> tuple[np.ndarray, np.ndarray]:
    """The same for windows that somebody else has cut, in any order."""
    edge = x.shape[2] // 4  # a filter that ran on each window has changed its first steps
    openings = np.concatenate([_hashes(x[part][:, 0, edge : edge + SHARED_STEPS])[:, 0] for part in chunks(x)])
    known, firsts, which = np.unique(openings, return_index=True, return_inverse=True)
    earlier, steps = firsts.copy(), np.zeros(len(known), int)
    for part in chunks(x):
        hashes = _hashes(x[part][:, 0, edge:])
        found = np.searchsorted(known, hashes).clip(max=len(known) - 1)
        rows, offsets = np.nonzero((known[found] == hashes) & (hashes != hashes[:, :1]) & (hashes != 0))
        earlier[found[rows, offsets]], steps[found[rows, offsets]] = rows + part.start, offsets
    earlier, steps = earlier[which], steps[which]
    earlier[openings == 0] = np.flatnonzero(openings == 0)
    for _ in range(len(x).bit_length()):
        earlier, steps = earlier[earlier], steps + steps[earlier]
    return earlier, steps


def _hashes(windows: np.ndarray) -> np.ndarray:
    """[windows, steps] for each run of SHARED_STEPS. It is 0 if most steps repeat, as a still sensor's do."""
    bits = np.ascontiguousarray(windows, np.float32).view(np.uint32).astype(np.uint64)
    factors = np.random.default_rng(0).integers(1 << 62, size=bits.shape[2] + SHARED_STEPS, dtype=np.uint64) * 2 + 1
    runs = np.lib.stride_tricks.sliding_window_view(bits @ factors[SHARED_STEPS:], SHARED_STEPS, axis=1)
    return (runs @ factors[:SHARED_STEPS]) * (np.count_nonzero(np.diff(runs), axis=2) >= SHARED_STEPS // 2)
