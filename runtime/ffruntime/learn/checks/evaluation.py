"""How well a network does on an update's samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Optional

import numpy as np

from ffruntime.graph.exits import Outputs, answer, fit_gain
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.ops.softmax import softmax
from ffruntime.learn.levels.losses import Targets
from ffruntime.learn.samples import lower_bound


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each row of `outputs` comes from weights that have not learned that sample's label."""

    network: Network
    outputs: Outputs
    y: Optional[np.ndarray]
    groups: np.ndarray
    levels: tuple[str, ...] = ()

    @cached_property
    def answers(self) -> np.ndarray:
        return answer(self.network, self.network.modes[ONE_PASS].exits[-1], self.outputs)

    @property
    def confidence(self) -> Optional[float]:
        return float(self.answers.max(axis=1).mean()) if self.network.task.classifies else None

    @property
    def error(self) -> Optional[float]:
        return None if self.y is None else error_of(self.answers, self.y)

    @property
    def wrong(self) -> np.ndarray:
        return self.answers.argmax(axis=1) != self.y

    @property
    def predicted_mix(self) -> np.ndarray:
        return mix_of(self.network, self.answers.argmax(axis=1))

    @cached_property
    def losses(self) -> np.ndarray:
        """Per sample; far less noisy than the error. Guessing the commoner class, or being less sure, gains nothing."""
        assert self.y is not None
        if not self.network.task.classifies:
            return np.square((self.answers - self.y) / self.network.parameters["target.gain"]).mean(axis=1)
        present, y = np.unique(self.y, return_inverse=True)
        logits = (np.log(self.answers + 1e-30) + Targets.of(self.network, self.y).prior)[:, present]
        probabilities = softmax(fit_gain(logits, y)[0] * logits)
        return -np.log(probabilities[np.arange(len(y)), y] + 1e-4)

    def gain_over(self, other: "Evaluation", z_score: float) -> float:
        """The fall in loss, pair by pair and group by group, less `z_score` standard errors of it."""
        return lower_bound(other.losses - self.losses, self.groups, z_score)


def mix_of(network: Network, classes: np.ndarray) -> np.ndarray:
    """The share of each class. To a regressor, all samples are of one."""
    if not network.task.classifies:
        return np.ones(1)
    return np.bincount(classes, minlength=network.task.outputs) / len(classes)
