"""Classes that were taught on a device. Each is one more mean among the class statistics, and no engine file holds it.

A taught class wins a sample that lies nearer to its mean than to that of any trained class, and for sound to
silence. Otherwise the readouts' answer stands.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.graph.class_features import gaussians_of, pooled, readout_features
from ffruntime.graph.detector import views_of
from ffruntime.graph.network import INPUT, ONE_PASS, Graph, Network
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Arrays

MARGIN = 0.3  # the lead that a taught class needs, since it has so few samples to show for itself
SHARPNESS = 2.0  # from a lead to the logarithm of the odds
PRIOR_SPREAD = 0.5  # counts as one sample's. It is low, so that a class of one sample takes little from the others
HISSES = 0, 1e-4  # of full scale, in the clips that stand for silence

LABELS, COUNTS = "taught.labels", "taught.counts"


def teaching_tensors(network: Network) -> dict[int, str]:
    """By layer. The first layers tell speakers and lamps apart rather than classes. An older checkpoint has none."""
    last = network.modes[ONE_PASS].exits[-1].layer if network.detector and not network.task.detects_anomalies else 0
    found = [(n, name) for n, name in readout_features(network).items() if n <= last and gaussians_of(network, name)]
    return dict(found[len(found) // 3 :])


def layer_weights(network: Network, tensors: dict[int, str]) -> np.ndarray:
    """Of each layer's squared distance. The later a layer, the more it counts."""
    sizes = [len(found.scale) for name in tensors.values() if (found := gaussians_of(network, name))]
    shares = np.square(list(tensors))
    return shares / shares.sum() / sizes


def teaching_graph(network: Network) -> Graph:
    """One pass, which also gives all that taught classes are measured on."""
    return network.one_pass_with([*teaching_tensors(network).values(), *network.detector[-1].inputs])


def silences(network: Network) -> Arrays:
    """The `teaching_tensors` of clips without a word, for which a model may have no class. Only sound has them."""
    sound, names = network.preprocessing.sound, list(teaching_tensors(network).values())
    if sound is None:
        return {}
    clips = np.outer(HISSES, np.random.default_rng(0).normal(size=sound.clip)).astype(np.float32)
    return execute(network.graph(names), {INPUT: np.stack([sound.features(clip) for clip in clips])})


class ClassSpace:
    """Where samples and classes are compared: the late layers' pooled activity, end to end.

    A point is standardised and counts from the centre of the trained classes, so a taught mean stays right when an
    update moves those. Once it is `whitened`, its squared distance from the mean of its class is about 1.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.tensors = network, teaching_tensors(network)
        self._gaussians = [found for name in self.tensors.values() if (found := gaussians_of(network, name))]
        self.weights = layer_weights(network, self.tensors)
        self._ends = np.cumsum([len(each.scale) for each in self._gaussians])
        seen = np.flatnonzero(self._gaussians[0].counts)
        means = np.hstack([each.means[seen] for each in self._gaussians])
        self._centre, self._scale = means.mean(axis=0), np.hstack([each.scale for each in self._gaussians])
        self.trained, self.labels = (means - self._centre) * self._scale, [network.task.labels[row] for row in seen]

    def points(self, tensors: Arrays) -> np.ndarray:
        parts = [pooled(self.network, name, tensors[name]) for name in self.tensors.values()]
        return (np.concatenate(parts, axis=1) - self._centre) * self._scale

    def silence(self) -> np.ndarray:
        quiet = silences(self.network)
        return self.points(quiet) if quiet else self.trained[:0]

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """The map is linear and symmetric."""
        parts = zip(self._gaussians, self.weights.tolist(), np.split(points, self._ends[:-1], axis=1))
        return np.hstack([each.whitened(part / each.scale) * weight**0.5 for each, weight, part in parts])


class DetectorSpace:
    """The same for what the detector measures. Points do not depend on the metric, which an update may change.

    A squared distance between `whitened` points, times `usual_spread`, is in the units of the anomaly.
    """

    def __init__(self, network: Network) -> None:
        distance = network.detector[-1]
        self._tensor, weights = distance.inputs[0], distance.array(network.parameters, "weights")
        self._centre = distance.array(network.parameters, "means").mean(axis=0)
        self.usual_spread, first = float(weights.sum()), views_of(network)[0].whitening
        self._scale = np.sqrt(weights / self.usual_spread)
        self._whitening = first.array(network.parameters, "weight").T if first else np.eye(0)
        self._inverse = np.linalg.inv(self._whitening)

    def points(self, tensors: Arrays) -> np.ndarray:
        return first_mapped(tensors[self._tensor].reshape(-1, len(self._centre)) - self._centre, self._inverse)

    def whitened(self, points: np.ndarray) -> np.ndarray:
        return first_mapped(points, self._whitening) * self._scale


def first_mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Their first features, which are the detector's first view, go through a square matrix."""
    return np.hstack([points[:, : len(matrix)] @ matrix, points[:, len(matrix) :]])


class Clouds(NamedTuple):
    """All that is kept of each taught class's samples in one space."""

    weights: np.ndarray  # [classes]: the sum of theirs
    means: np.ndarray  # [classes, features]
    spreads: np.ndarray  # [classes]: their mean squared distance from it


@dataclass(frozen=True, eq=False)
class Taught:
    labels: tuple[str, ...]
    counts: np.ndarray  # [classes] of independent samples
    classes: Clouds  # in the ClassSpace
    detector: Clouds  # in the DetectorSpace

    @classmethod
    def of(cls, network: Network) -> Optional["Taught"]:
        held = network.learned
        if LABELS not in held:
            return None
        clouds = (Clouds(*(held[key] for key in _keys(space))) for space in ("classes", "detector"))
        return cls(tuple(held[LABELS].tolist()), held[COUNTS], *clouds)

    @property
    def mean_errors(self) -> np.ndarray:
        """A mean of n samples lies too far from everything, by their spread over n."""
        return (self.classes.spreads + PRIOR_SPREAD / self.counts) / self.counts

    def stored_in(self, network: Network) -> Network:
        keys = LABELS, COUNTS, *_keys("classes"), *_keys("detector")
        numbers = (array.astype(np.float32) for array in (self.counts, *self.classes, *self.detector))
        own = dict(zip(keys, (np.array(self.labels), *numbers))) if self.labels else {}
        return replace(network, learned={key: array for key, array in network.learned.items() if key not in keys} | own)


class TaughtReadout:
    """Gives one sample's answer among all classes, from that among the trained ones and the `teaching_graph`."""

    def __init__(self, network: Network, taught: Taught) -> None:
        self._classes, self._detector, self._taught = ClassSpace(network), DetectorSpace(network), taught
        parts, counts = (self._classes.trained, self._classes.silence(), taught.classes.means), taught.counts
        self._ends, means = (len(parts[0]), -len(counts)), self._classes.whitened(np.concatenate(parts))
        # Only differences of squared distances matter, and those are linear. They stray by about 1 / sqrt(features).
        unit = means.shape[1] ** 0.5
        self._weight, self._bias = 2 * unit * self._classes.whitened(means), -unit * np.square(means).sum(axis=1)
        self._allowances = unit * taught.mean_errors
        spreads = taught.detector.spreads + 1 / counts
        self._radii = np.maximum(spreads, 1) * (1 + 1 / counts) / self._detector.usual_spread

    def __call__(self, scores: np.ndarray, anomaly: float, tensors: Arrays) -> tuple[np.ndarray, float]:
        nearness = self._weight @ self._classes.points(tensors)[0] + self._bias
        first, last = self._ends
        # Silence is no wider for a class's few samples, so they get no allowance against it.
        rival = np.maximum(nearness[:first].max() - self._allowances, nearness[first:last].max(initial=-np.inf))
        leads = nearness[last:] - rival - MARGIN
        best = int(leads.argmax())
        ahead = max(leads.item(best), 0)
        odds = np.concatenate([scores * np.exp(-SHARPNESS * ahead), scores.max() * np.exp(SHARPNESS * (leads - ahead))])
        if ahead:
            (offset,) = self._detector.whitened(self._detector.points(tensors) - self._taught.detector.means[best])
            anomaly = min(anomaly, float(offset @ offset / self._radii[best]))
        return (odds / odds.sum()).astype(np.float32), anomaly


def _keys(space: str) -> list[str]:
    return [f"taught.{space}.{name}" for name in Clouds._fields]
