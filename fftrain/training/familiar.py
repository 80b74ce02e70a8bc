"""Training's last step for a classifier: class statistics, and the detector that tells an unknown sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ffruntime.data import Samples
from ffruntime.graph.class_features import kept_rank, pooled, readout_features, with_gaussians
from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.detector import fit_detector, views_of, with_detector
from ffruntime.graph.gaussians import Gaussians
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.tensors import Tensors
from fftrain.checkpoint import Checkpoint
from fftrain.training.scoring import tensors_of

MOST_MACS, FEWEST_SAMPLES, MOST_SAMPLES = 1e11, 500, 5000  # of each part
STRETCHES = 20  # into which a log without groups is cut
WIDEST_COVARIANCE = 1280  # a wider one takes seconds to solve


def with_class_statistics(checkpoint: Checkpoint, parts: Sequence[Samples]) -> Checkpoint:
    """`parts` show all that is to count as known: plain samples, and varied copies. `grouped` gives them groups.

    They come from the int8 network, and suit the float one too. No sample is held out: thresholds are cross-validated.
    """
    network = with_detector(checkpoint.network)
    int8 = replace(checkpoint, network=network).int8()
    most = int(np.clip(MOST_MACS / checkpoint.summary.macs, FEWEST_SAMPLES, MOST_SAMPLES))
    parts = [part.take(_of_every_class(np.asarray(part.y), most)) for part in parts]
    y, groups = (np.concatenate([getattr(part, name) for part in parts]) for name in ("y", "groups"))
    batches = [batch for part in parts for batch in _features(int8, part.x)]
    features = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    network = replace(network, parameters={**network.parameters, **fit_detector(network, features, y, groups)})
    for name in readout_features(network).values():
        size = features[name].shape[1]
        rank = kept_rank(size) * (size <= WIDEST_COVARIANCE)
        gaussians = Gaussians.of(ClassStatistics.of(features[name], y, network.task.outputs), rank)
        network = with_gaussians(network, name, gaussians)
    (graph,) = network.segments(ONE_PASS)
    return replace(checkpoint, network=network, summary=replace(checkpoint.summary, macs=graph.macs))


def grouped(*splits: Samples) -> list[Samples]:
    """Every sample with a group, for its copies to share: its own, its stretch of a log, or itself alone."""
    parts, taken = [], 0
    for split in splits:
        groups = np.arange(len(split))
        if split.groups is not None:
            groups = np.unique(split.groups, return_inverse=True)[1]
        elif split.spans is not None:
            groups = split.spans[:, 0].argsort().argsort() * STRETCHES // len(split)
        parts.append(replace(split, groups=groups + taken))
        taken += groups.max() + 1
    return parts


def _of_every_class(y: np.ndarray, most: int) -> np.ndarray:
    """About `most` rows, evenly spread. A rare class keeps enough for its mean."""
    classes = [np.flatnonzero(y == index) for index in np.unique(y)]
    counts = [min(len(rows), max(most * len(rows) // len(y), most // (4 * len(classes)), 5)) for rows in classes]
    return np.sort(
        np.concatenate([rows[np.arange(n) * len(rows) // n] for rows, n in zip(classes, counts, strict=True)])
    )


def _features(network: Network, x: np.ndarray) -> Iterator[Tensors]:
    """For a batch at a time: what the detector's views pool, and what the readouts do."""
    pools, names = [view.pool for view in views_of(network)], list(readout_features(network).values())
    for tensors in tensors_of(network, [*names, *(pool.inputs[0] for pool in pools)], x):
        seen = {pool.output: pool.apply([tensors[pool.inputs[0]]], network.parameters) for pool in pools}
        yield seen | {name: pooled(network, name, tensors[name]) for name in names}
