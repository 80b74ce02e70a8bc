"""Where an update's samples come from, as far as can be told, and so how far to trust them."""

import math
from dataclasses import dataclass

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.tensors import Tensors
from ffruntime.learn.checks.evaluation import Evaluation
from ffruntime.learn.checks.novelty import Novelty

# A generation's arrays for the conditions that it suits: their mean offset, and the samples seen and labelled there.
OFFSET, COUNTS = "domain.offset", "domain.counts"
LONGEST_MEMORY = 1000
FEWEST_RIGHT = 8
SEVERE = 0.15  # a fall in confidence or accuracy from which new samples replace what was known
TRAINING_COUNTS_AS = 40  # this many samples, where the model does as well as ever


@dataclass(frozen=True)
class DomainShift:
    before: Evaluation  # of the live generation
    novelty: Novelty
    changed: bool  # whether the samples are unlike the training data
    seen: int = 0  # how many like them earlier updates have learned from,
    taught: int = 0  # and how many of those had labels

    @classmethod
    def of(cls, before: Evaluation, novelty: Novelty) -> "DomainShift":
        learned = before.network.learned
        if _hesitates(before):
            return cls(before, novelty, True)
        if has_adapted(before.network) and novelty.is_like(learned[OFFSET], int(learned[COUNTS][0])):
            return cls(before, novelty, True, *learned[COUNTS].tolist())
        return cls(before, novelty, not novelty.is_like_training)

    @property
    def is_new(self) -> bool:
        """Whether little is known yet of how the model does on such data."""
        return self.changed and self.novelty.count > 2 * self.taught

    @property
    def shortfall(self) -> float:
        """How much less sure, beyond chance, or less right the model is here than on the data that it knows."""
        before, mode = self.before, self.before.network.modes[ONE_PASS]
        if mode.confidence is None:
            return 1.0
        less_right = 0.0 if before.error is None else (before.error - mode.error) / 100
        return max(mode.confidence - _at_most(before.answers.max(axis=1), 1.5), less_right, 0.0)

    @property
    def weight(self) -> float:
        """The say that these samples have against those before."""
        return self._against(self.seen)

    @property
    def weight_of_labels(self) -> float:
        return self._against(self.seen if self.before.y is None else self.taught)

    @property
    def z_score(self) -> float:
        """By how many standard errors a gain must stand out. The more there is to lose, the more."""
        return 0.5 if self.is_new else 1.5 if self.changed else 2.5

    def remembered(self) -> Tensors:
        """The arrays by which the next update will know these conditions."""
        if not self.changed:
            return {}
        count, known = self.novelty.count, self.before.network.learned.get(OFFSET, 0)
        offset = (self.seen * known + count * self.novelty.offset) / (self.seen + count)
        counts = np.array([self.seen + count, self.taught + count * (self.before.y is not None)])
        return {OFFSET: offset.astype(np.float32), COUNTS: counts.clip(0, LONGEST_MEMORY).astype(np.int32)}

    def _against(self, earlier: int) -> float:
        known = 2 + TRAINING_COUNTS_AS * max(1 - self.shortfall / SEVERE, 0) if self.changed else LONGEST_MEMORY
        return self.novelty.count / (self.novelty.count + (earlier or known))


def has_adapted(network: Network) -> bool:
    return OFFSET in network.learned


def _hesitates(evaluation: Evaluation) -> bool:
    """Whether the model is unsure even where it is right. A turned camera does that; picking out mistakes does not."""
    usual = evaluation.network.modes[ONE_PASS].confidence
    if evaluation.y is None or usual is None or (~evaluation.wrong).sum() < FEWEST_RIGHT:
        return False
    return _at_most(evaluation.answers.max(axis=1)[~evaluation.wrong], 2.5) < usual - 0.03


def _at_most(values: np.ndarray, errors: float) -> float:
    """Their mean, plus so many standard errors."""
    return float(values.mean() + errors * values.std() / math.sqrt(len(values)))
