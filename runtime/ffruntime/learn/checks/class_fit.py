"""How much samples look like the classes that a network puts them in. It needs no labels, nor only confidence.

A readout can be sure of anything. But each class also has a mean in a late convolution's channels, from training.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.conv import Conv
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.checks.evaluation import Evaluation
from ffruntime.learn.levels.stats import unrectified
from ffruntime.learn.requantize import in_float

LEAST_STRENGTH = 2 / 3  # unrelated data stays below it, and so does one class that is taken for all


class ClassFit(NamedTuple):
    """Per sample, measured from the mean of all classes."""

    likeness: np.ndarray  # the cosine with its class's mean
    strength: np.ndarray  # how far it goes towards that mean. In training, they average 1.
    sureness: float  # of them all, from guessing at 0 to the usual confidence at 1

    @classmethod
    def of(cls, evaluation: Evaluation, cache: ActivationCache) -> "ClassFit":
        network = evaluation.network
        op = most_telling(network, network.graph(network.modes[ONE_PASS].exits[-1].terms).ops)
        while op not in cache.layer.ops:
            cache = cache.advance(network)
        batches = unrectified(network, cache, in_float(network, cache.layer), op)
        pooled = np.concatenate([values.mean(axis=(1, 2)) for values in batches])
        mean, variance, by_class = (op.array(network.statistics, role) for role in ("mean", "variance", "by_class"))
        own, centres = (pooled - mean) / np.sqrt(variance + 1e-9), by_class[evaluation.answers.argmax(axis=1), 0]
        products, squares = (own * centres).sum(axis=1), np.square(centres).sum(axis=1) + 1e-12
        likeness, chance = products / np.sqrt(squares * np.square(own).sum(axis=1) + 1e-12), 1 / network.task.outputs
        sure, usual = (max((each.confidence or 0.0) - chance, 1e-6) for each in (evaluation, network.modes[ONE_PASS]))
        return cls(likeness, products / squares.mean(), sure / usual)

    @property
    def is_clear(self) -> bool:
        return bool(min(float(self.strength.mean()), self.sureness) >= LEAST_STRENGTH)


def most_telling(network: Network, ops: Sequence[Operation]) -> Conv:
    """The last of these convolutions whose channels differ by class at least half as much as those of any."""
    statistics, maps = (
        network.statistics,
        {name for name, extent in network.extents.items() if extent.shape[:2] != (1, 1)},
    )
    gating = [op for layer in network.layers if layer.output in maps for op in layer.ops if op.output not in maps]
    convolutions = [op for op in ops if isinstance(op, Conv)]
    differences = {
        op: statistics["class.share"] @ np.square(op.array(statistics, "by_class")[:, 0]).mean(axis=1)
        for op in [op for op in convolutions if op not in gating] or convolutions
    }
    return [op for op, difference in differences.items() if 2 * difference >= max(differences.values())][-1]
