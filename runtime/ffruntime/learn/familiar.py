"""After an update: class statistics that suit the changed network, and a detector that knows the new conditions."""

from dataclasses import replace

import numpy as np

from ffruntime.graph.class_features import gaussians_of, pooled, with_gaussians
from ffruntime.graph.detector import views_of
from ffruntime.graph.gaussians import threshold
from ffruntime.graph.network import SCORES, Network
from ffruntime.graph.taught import first_mapped, teaching_tensors
from ffruntime.learn.context import LearningContext
from ffruntime.learn.levels.stats import beyond
from ffruntime.learn.samples import UpdateSamples, worth

NARROWEST = 0.5  # the share of its threshold that one update leaves the detector, at least
STRAY = 3.0  # a sample this many times as far as the usual one has no say in how far is too far
BLANKS = 48
STRETCHES = 0, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 1  # in thresholds per deviation of the samples


def familiar_with(
    context: LearningContext, network: Network, samples: UpdateSamples, weight: float, far: bool
) -> Network:
    """`weight` is the say that these samples have against those like them before.

    Only conditions that are `far` from those of training may narrow the detector, since others would still come.
    """
    if not teaching_tensors(network):
        return network
    tensors = context.features(network, samples.x, np.arange(len(samples)))
    y = tensors[SCORES].argmax(axis=1) if samples.y is None else samples.y
    # Samples that were sorted by the model's own answers would only confirm it, so those move all classes alike.
    classes, groups = {} if samples.y is None else {index: y == index for index in np.unique(y)}, samples.groups
    for name in teaching_tensors(network).values():
        gaussians = gaussians_of(network, name)
        assert gaussians is not None
        features, means = pooled(network, name, tensors[name]), gaussians.means.copy()
        means += weight * _mean_offset(features - means[y], gaussians.scale, groups)
        for index, rows in classes.items():
            means[index] += weight * _mean_offset(features[rows] - means[index], gaussians.scale, groups[rows])
        network = with_gaussians(network, name, replace(gaussians, means=means))

    distance = network.detector[-1]
    means, weights = (distance.array(network.parameters, role) for role in ("means", "weights"))
    points = tensors[distance.inputs[0]].reshape(len(samples), -1)
    means = means + np.float32(weight) * _mean_offset(points - means[y], np.sqrt(weights[0]), groups)
    distances = np.min([np.square(points - mean) @ weights[0] for mean in means], axis=0)
    usual = distances < STRAY * np.median(distances) + 1
    widening = max(threshold(distances[usual], groups[usual]), NARROWEST if far else 1) ** weight
    changed = {distance.key("means"): means, distance.key("weights"): weights / np.float32(widening)}
    network = replace(network, parameters={**network.parameters, **changed})
    if network.preprocessing.kind != "image" or not (far or widening > 1 / NARROWEST):
        return network
    blanks = context.features(network, _blanks(samples), np.arange(BLANKS))[distance.inputs[0]].reshape(BLANKS, -1)
    return _wary_of(network, blanks, points[usual], groups[usual])


def _blanks(samples: UpdateSamples) -> np.ndarray:
    """What this camera would give with its lens covered: frames of the samples' colours, with about their noise."""
    random = np.random.default_rng(0)
    frames = samples.x[np.arange(BLANKS) * len(samples) // BLANKS]
    for frame, gain in zip(frames, 2 ** random.uniform(-1, 1, BLANKS)):
        noise = np.sqrt(np.square(np.diff(frame.astype(np.float32), axis=1)).mean(axis=(0, 1)) / 2)
        frame[...] = np.rint(random.normal(frame.mean(axis=(0, 1)), gain * noise, frame.shape)).clip(0, 255)
    return frames


def _wary_of(network: Network, blanks: np.ndarray, points: np.ndarray, groups: np.ndarray) -> Network:
    """Dark or noisy samples lie near blank frames. So the first view is stretched along the line that parts the two,
    no further than helps, and the samples stay as well known as they were.
    """
    whitening, distance = views_of(network)[0].whitening, network.detector[-1]
    if whitening is None:
        return network
    means, (weights,) = (distance.array(network.parameters, role) for role in ("means", "weights"))
    weight, bias = (whitening.array(network.parameters, role) for role in ("weight", "bias"))
    size, same = len(bias), np.eye(len(bias))

    def distances(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return np.array([np.square(first_mapped(rows - mean, matrix)) @ weights for mean in means])

    own, other = ((rows - means[distances(rows, same).argmin(axis=0)])[:, :size] for rows in (points, blanks))
    spread = own.T @ own / len(own)
    spread += same * (spread.trace() / size * (0.02 + 1 / worth(groups)) + 1e-12)
    line = np.linalg.solve(spread + np.cov(other.T), other.mean(axis=0))
    gain, along = line @ line / (line @ spread @ line * weights[0]), np.outer(line, line) / (line @ line)
    matrices = [same + (np.sqrt(1 + gain * stretch**2) - 1) * along for stretch in STRETCHES]
    limits = np.array([threshold(distances(points, matrix).min(axis=0), groups) for matrix in matrices])
    limits /= limits[0]
    caught = [np.mean(distances(blanks, matrix).min(axis=0) > limit) for matrix, limit in zip(matrices, limits)]
    best = int(np.argmax(np.array(caught) >= max(caught) - 0.1))
    changed = {
        whitening.key("weight"): matrices[best] @ weight,
        whitening.key("bias"): matrices[best] @ bias,
        distance.key("means"): first_mapped(means, matrices[best]),
        distance.key("weights"): weights[None] / limits[best],
    }
    return replace(network, parameters={**network.parameters, **{k: a.astype(np.float32) for k, a in changed.items()}})


def _mean_offset(offsets: np.ndarray, scale: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """As far as it exceeds sampling noise, which a single group cannot show."""
    mean, freedom = offsets.mean(axis=0), worth(groups) - 1
    noise = float(offsets.var(axis=0) @ np.square(scale)) / freedom if freedom > 0.5 else np.inf
    return mean * np.float32(beyond(noise, float(np.square(mean * scale).sum())))
