"""The reasons not to keep an update. Each check gives one, or None.

Evidence is counted in independent groups. With labels, an update must do better on held-out groups, pair by pair.
Without them, it must leave the samples looking like the classes of training.
"""

import math
from typing import Optional

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.inputs.preprocess import quoted
from ffruntime.learn.checks.class_fit import ClassFit
from ffruntime.learn.checks.domain_shift import SURE, DomainShift
from ffruntime.learn.checks.evaluation import Evaluation, mix_of
from ffruntime.learn.samples import FEWEST_GROUPS, UpdateSamples, lower_bound, worth

FEWEST_SAMPLES = 8
LEAST_VARIETY = 0.05
LEAST_COVERAGE = 0.7  # of the classes, by their share in training
EXCESS_MISTAKES = 0.25
LEAST_ACCURACY = 0.3  # from guessing at 0 to that of training at 1. Unrelated data stays below it.
LEAST_GAIN = 0.01


def against_input(samples: UpdateSamples, network: Network) -> Optional[str]:
    if samples.distinct < FEWEST_SAMPLES:
        given = len(samples) + samples.left_out
        rest = f" (the rest of the {given} are blank or repeated)" if given > samples.distinct else ""
        return (
            f"There are too few samples to check an update on: {samples.distinct}{rest}. "
            f"Give at least {FEWEST_SAMPLES}."
        )
    if samples.group_count < FEWEST_GROUPS:
        return (
            f"The samples come from too few scenes or recordings to check an update on: {samples.group_count}. "
            f"Give at least {FEWEST_GROUPS}."
        )
    if network.task.classifies and samples.y is not None and len(np.unique(samples.y)) == 1:
        label = quoted([network.task.labels[samples.y[0]]])
        return f"Every label is {label}, so nothing shows what the other classes would lose. Add some of those."
    return None


def against_samples(shift: DomainShift) -> Optional[str]:
    before, network = shift.before, shift.before.network
    if shift.novelty.variety < LEAST_VARIETY:
        return "The samples hardly differ, as from a covered or still sensor. Give samples of different things."
    if before.y is None or not network.task.classifies:
        return None
    if shift.is_new:
        unexplained = only_mistakes(before) and bool(shift.seen or not shift.novelty.is_far)
    else:
        unexplained = (
            lower_bound(before.wrong, before.groups, 0) > network.modes[ONE_PASS].error / 100 + EXCESS_MISTAKES
        )
    if unexplained:
        return (
            f"The model gets {before.wrong.sum()} of these {len(before.y)} wrong, though they look like data that it "
            "knows. Check the labels; if they are corrections, add samples that it got right."
        )
    if not before.wrong.any() and not shift.is_new:
        return "The model already gets all of these right, and they look like data that it knows."
    if not shift.changed and not covers_classes(network, before.y):
        return "The samples look like the training data, but lack too many classes to check an update on. Add those."
    return None


def against_statistics(shift: DomainShift, asked: bool) -> Optional[str]:
    """When `stats` is the only level."""
    if not shift.changed:
        return "The samples look like the training data, so there are no statistics to adapt."
    if shift.before.y is None and not shift.before.network.task.classifies and not asked:
        return "Without targets, nothing can check a regressor's update. Give targets, or ask for --level stats."
    return None


def against_unlabelled(before: Evaluation, after: Evaluation, was: ClassFit, now: ClassFit) -> Optional[str]:
    """A fault can make the model sure, or make all samples look like one class. So a fall in one of those is no harm,
    but for a model that did see every class: its samples must stay as like them, however sure it becomes.
    """
    if not now.is_clear:
        return (
            "Even after adapting, the samples would not look like the model's classes. Check the sensor, and that the "
            "data is meant for this model. If few classes are present, give a mix; if the change is great, give labels."
        )
    rises = now.likeness - was.likeness, after.answers.max(axis=1) - before.answers.max(axis=1)
    loses_classes = is_spread(before) and (not is_spread(after) or lower_bound(-rises[0], before.groups, SURE) > 0)
    if loses_classes or all(lower_bound(rise, before.groups, 0) <= 0 for rise in rises):
        return "Adapting would not bring the samples nearer to the classes. If few classes are present, give a mix."
    return None


def against_labels(unlearned: Evaluation, fit: ClassFit) -> Optional[str]:
    """Before any label is learned. Labels are at fault if they contradict the model, or miss classes that it sees."""
    lead = _lead_over_chance(unlearned)
    if lead < -SURE or (lead < SURE and fit.is_clear and is_spread(unlearned)):
        return "The labels disagree with what the model sees. Check the labels; --force gives them a new meaning."
    return None


def against_labelled(after: Evaluation, before: Evaluation, export: Network) -> Optional[str]:
    if not _has_learned_enough(after, export) and not only_mistakes(before):
        return (
            "Even after learning, the answers would match the labels little better than chance. "
            "Check the labels and the sensor, and that the data is meant for this model."
        )
    return None


def against_knowing(shift: DomainShift, fit: ClassFit, export: Network) -> bool:
    """Whether samples that teach the model nothing should stay unknown: it does not see its classes in them."""
    before = shift.before
    sees_classes = fit.is_clear and is_spread(before) if before.y is None else _has_learned_enough(before, export)
    return shift.novelty.variety < LEAST_VARIETY or not sees_classes


def only_mistakes(before: Evaluation) -> bool:
    return before.y is not None and before.network.task.classifies and bool(before.wrong.mean() > 0.97)


def gains(after: Evaluation, before: Evaluation, z_score: float) -> bool:
    return after.gain_over(before, z_score) > least_gain(before)


def errs_more(after: Evaluation, before: Evaluation) -> bool:
    """The loss is the steadier guide, but the error is what the user is shown."""
    return (after.error or 0) > (before.error or 0)


def least_gain(evaluation: Evaluation) -> float:
    """The smallest fall in loss that is worth a change."""
    return LEAST_GAIN * (1 if evaluation.network.task.classifies else float(evaluation.losses.mean()))


def covers_classes(network: Network, y: np.ndarray) -> bool:
    return bool(network.statistics["class.share"][mix_of(network, y) > 0].sum() >= LEAST_COVERAGE)


def is_spread(evaluation: Evaluation) -> bool:
    """Whether the answers give every class its due, which those of a model that is lost do not."""
    return bool(
        np.minimum(evaluation.predicted_mix, evaluation.network.statistics["class.share"]).sum() >= LEAST_COVERAGE
    )


def _chance(evaluation: Evaluation) -> float:
    """The share of a classifier's answers that would be right in any order."""
    assert evaluation.y is not None
    return float(evaluation.predicted_mix @ mix_of(evaluation.network, evaluation.y))


def _lead_over_chance(evaluation: Evaluation) -> float:
    """In standard errors."""
    chance = _chance(evaluation)
    return float(1 - evaluation.wrong.mean() - chance) / math.sqrt(
        chance * (1 - chance) / worth(evaluation.groups) + 1e-12
    )


def _has_learned_enough(after: Evaluation, export: Network) -> bool:
    assert after.y is not None
    if not export.task.classifies:
        return bool(np.square(after.answers - after.y).mean() < 0.9 * after.y.var(axis=0).mean())
    chance, usual = _chance(after), 1 - export.modes[ONE_PASS].error / 100
    return _lead_over_chance(after) > SURE and bool(
        1 - after.wrong.mean() - chance >= LEAST_ACCURACY * (usual - chance)
    )
