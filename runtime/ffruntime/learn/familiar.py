"""After an update: class statistics that suit the changed network, and a detector that knows the new conditions."""

from dataclasses import replace

import numpy as np

from ffruntime.graph.class_features import gaussians_of, pooled, with_gaussians
from ffruntime.graph.gaussians import threshold
from ffruntime.graph.network import SCORES, Network
from ffruntime.graph.taught import teaching_tensors
from ffruntime.learn.context import LearningContext
from ffruntime.learn.levels.stats import beyond
from ffruntime.learn.samples import UpdateSamples, worth

NARROWEST = 0.5  # the share of its threshold that one update leaves the detector, at least
STRAY = 3.0  # a sample this many times as far as the usual one has no say in how far is too far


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
    return replace(network, parameters={**network.parameters, **changed})


def _mean_offset(offsets: np.ndarray, scale: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """As far as it exceeds sampling noise, which a single group cannot show."""
    mean, freedom = offsets.mean(axis=0), worth(groups) - 1
    noise = float(offsets.var(axis=0) @ np.square(scale)) / freedom if freedom > 0.5 else np.inf
    return mean * np.float32(beyond(noise, float(np.square(mean * scale).sum())))
