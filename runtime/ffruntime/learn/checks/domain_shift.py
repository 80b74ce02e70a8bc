"""Where an update's samples come from, as far as can be told, and so how far to trust them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Union

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.tensors import Tensors
from ffruntime.learn.checks.class_fit import ClassFit
from ffruntime.learn.checks.evaluation import Evaluation
from ffruntime.learn.checks.novelty import Novelty
from ffruntime.learn.samples import lower_bound

# A generation's arrays for the conditions that it suits: their mean offset, and the groups seen and labelled there.
OFFSET, COUNTS = "domain.offset", "domain.counts"
LONGEST_MEMORY = 1000
NEARLY_AS_SURE = 0.03
LIKELY, SURE = 1.0, 2.5  # standard errors


@dataclass(frozen=True)
class DomainShift:
    before: Evaluation  # of the live generation
    novelty: Novelty
    changed: bool  # whether the samples are unlike the training data
    seen: int = 0  # how many independent ones like them earlier updates have learned from,
    taught: int = 0  # and how many of those had labels

    @classmethod
    def of(cls, before: Evaluation, novelty: Novelty, fit: Callable[[Evaluation], ClassFit]) -> "DomainShift":
        learned = before.network.learned
        known = has_adapted(before.network) and novelty.is_like(learned[OFFSET], int(learned[COUNTS][0]))
        if (known or novelty.is_like_training) and _hesitates(before, fit):
            return cls(before, novelty, True)
        if known:
            return cls(before, novelty, True, *learned[COUNTS].tolist())
        return cls(before, novelty, not novelty.is_like_training)

    @property
    def is_new(self) -> bool:
        """Whether little is known yet of how the model does on such data."""
        return self.changed and self.novelty.count > 2 * self.taught

    @property
    def weight(self) -> float:
        """The say that these samples have against those like them before."""
        return self.novelty.count / (self.novelty.count + self.seen)

    @property
    def weight_of_labels(self) -> float:
        earlier = LONGEST_MEMORY if not self.changed else self.seen if self.before.y is None else self.taught
        return self.novelty.count / (self.novelty.count + earlier)

    @property
    def z_score(self) -> float:
        """By how many standard errors a gain must stand out. Where the model is at home, there is more to lose."""
        return LIKELY if self.is_new else SURE

    def remembered(self) -> Tensors:
        """The arrays by which the next update will know these conditions."""
        if not self.changed:
            return {}
        count, known = self.novelty.count, self.before.network.learned.get(OFFSET, 0)
        offset = (self.seen * known + count * self.novelty.offset) / (self.seen + count)
        counts = np.array([self.seen + count, self.taught + count * (self.before.y is not None)])
        return {OFFSET: offset.astype(np.float32), COUNTS: counts.clip(0, LONGEST_MEMORY).astype(np.int32)}


def has_adapted(network: Network) -> bool:
    return OFFSET in network.learned


def _hesitates(before: Evaluation, fit: Callable[[Evaluation], ClassFit]) -> bool:
    """Whether even the right answers fit their classes less, or are less sure, than usual.

    A turned camera does that, unseen by the first layer. Picking out mistakes does not.
    """
    if before.y is None or not before.network.task.classifies or before.wrong.all():
        return False
    return falls_short(before, fit(before), SURE, ~before.wrong)


def falls_short(evaluation: Evaluation, fit: ClassFit, z_score: float, rows: Union[np.ndarray, slice]) -> bool:
    """Whether these answers fit their classes less, or are less sure, than usual."""
    usual = evaluation.network.modes[ONE_PASS].confidence or 0.0
    shortfalls = 1 - fit.strength, usual - NEARLY_AS_SURE - evaluation.answers.max(axis=1)
    return any(lower_bound(shortfall[rows], evaluation.groups[rows], z_score) > 0 for shortfall in shortfalls)
