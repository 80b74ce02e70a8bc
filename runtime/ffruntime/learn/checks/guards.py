"""The reasons not to keep an update. Each check gives one, or None."""

import math
from typing import Optional

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.inputs.preprocess import quoted
from ffruntime.learn.checks.domain_shift import DomainShift
from ffruntime.learn.checks.evaluation import Evaluation, mix_of
from ffruntime.learn.context import in_batches
from ffruntime.learn.memory import STATS
from ffruntime.learn.samples import UpdateSamples

FEWEST_SAMPLES = 8
LEAST_VARIETY = 0.05
LEAST_COVERAGE = 0.7  # of the classes, by their share in training
EXCESS_MISTAKES = 0.25
CONFIDENCE_DROP = 0.08  # real shifts lose less than this to `stats`, and a single class far more
# These three run from guessing at 0 to the figure of training at 1. Unrelated data stays below them.
LEAST_CONFIDENCE = 0.55
FAIR_CONFIDENCE = 0.62  # with the update's own rise counted twice
LEAST_ACCURACY = 0.3
LEAST_GAIN = 0.01
LEAST_WEIGHT = 0.05
LEAST_SHORTFALL = 0.005


def against_input(samples: UpdateSamples, network: Network) -> Optional[str]:
    if samples.distinct < FEWEST_SAMPLES:
        given = len(samples) + samples.left_out
        rest = f" (the rest of the {given} are blank or repeated)" if given > samples.distinct else ""
        return (
            f"There are too few samples to check an update on: {samples.distinct}{rest}. "
            f"Give at least {FEWEST_SAMPLES}."
        )
    if network.task.classifies and samples.y is not None and len(np.unique(samples.y)) == 1:
        label = quoted([network.task.labels[samples.y[0]]])
        return f"Every label is {label}, so nothing shows what the other classes would lose. Add some of those."
    if _has_structure(network) and _is_noise(samples):
        return "The samples differ by nothing but noise, as from a covered, still or loose sensor. Check it."
    return None


def against_samples(shift: DomainShift) -> Optional[str]:
    before, network = shift.before, shift.before.network
    if shift.novelty.variety < LEAST_VARIETY:
        return "The samples hardly differ, as from a covered or still sensor. Give samples of different things."
    if shift.changed and not shift.seen and shift.shortfall < LEAST_SHORTFALL:
        return "The model does as well on these samples as it did before, so there is nothing to put right."
    if before.y is None or not network.task.classifies:
        return None
    count, wrong, usual = len(before.y), int(before.wrong.sum()), network.modes[ONE_PASS].error / 100
    if shift.is_new:
        unexplained = only_mistakes(before) and bool(shift.seen or not shift.novelty.is_far)
    else:
        scatter = math.sqrt(usual * (1 - usual) * (1 / count + 1 / (shift.taught or math.inf)))
        unexplained = only_mistakes(before) or wrong / count > usual + max(EXCESS_MISTAKES, 2.5 * scatter)
    if unexplained:
        return (
            f"The model gets {wrong} of these {count} wrong, though they look like data that it knows. "
            "Check the labels; if they are corrections, add samples that it got right."
        )
    if not shift.changed and wrong < 5:
        return f"The model already gets {count - wrong} of these {count} right, and they look like its training data."
    if not shift.changed and not covers_classes(network, before.y):
        return "The samples look like the training data, but lack too many classes to check an update on. Add those."
    return None


def against_statistics(shift: DomainShift, asked: bool) -> Optional[str]:
    """When `stats` is the only level."""
    before = shift.before
    if not shift.changed:
        return "The samples look like the training data, so there are no statistics to adapt."
    if before.y is None and not before.network.task.classifies and not asked:
        return "Without targets, nothing can check a regressor's update. Give targets, or ask for --level stats."
    if shift.weight < LEAST_WEIGHT:
        return f"The model has already adapted to {shift.seen} samples like these."
    return None


def against_unlabelled(shift: DomainShift, after: Evaluation, export: Network) -> Optional[str]:
    was, now, usual = shift.before.confidence, after.confidence, export.modes[ONE_PASS].confidence
    if was is None or now is None or usual is None:
        return None
    if now < was - CONFIDENCE_DROP:
        return f"Confidence would fall from {was:.2f} to {now:.2f}, as when few classes are present. Give a mix."
    guess = 1 / export.task.outputs
    span = usual - guess
    if now - guess < max(LEAST_CONFIDENCE * span, FAIR_CONFIDENCE * span - max(now - was, 0)):
        return (
            f"Confidence would be {now:.2f}, against {usual:.2f} in training: the change is too great. "
            "Check that the data is meant for this model, and give labels."
        )
    return None


def against_labels(unlearned: Evaluation, export: Network) -> Optional[str]:
    """Before any label is learned. A model that is sure, and gives every class its due, is not the one at fault."""
    usual = export.modes[ONE_PASS].confidence
    if usual is None or _beats_chance(unlearned) or (unlearned.confidence or 0) < usual - 0.05:
        return None
    if np.minimum(unlearned.predicted_mix, export.statistics["class.share"]).sum() < LEAST_COVERAGE:
        return None
    return "The model is as sure of these samples as it was in training, and the labels disagree. Check the labels."


def against_labelled(shift: DomainShift, after: Evaluation, export: Network) -> Optional[str]:
    before = shift.before
    if not _beats_chance(after):
        return "Even after learning, the answers match the labels little better than chance. Check the labels."
    if after.levels == (STATS,) and shift.seen and stats_help(shift, after):
        return None
    gain = after.gain_over(before, 0 if shift.is_new else shift.z_score)
    if not after.levels or gain < least_gain(before):
        if before.error == 0:
            return "The model already gets all of these right, and nothing that was tried does clearly better."
        return "Nothing that was tried does clearly better on held-out samples. More samples may help."
    if export.task.classifies and not only_mistakes(before):
        chance, usual = _chance(after), export.modes[ONE_PASS].error
        if 1 - after.wrong.mean() - chance < LEAST_ACCURACY * (1 - usual / 100 - chance):
            return (
                f"Even after learning, the error would be {after.error:.0f}%, against {usual:.1f}% in training and "
                f"{100 * (1 - chance):.0f}% by chance. Check that the data and labels are meant for this model."
            )
    if not shift.changed and before.network.task.classifies:
        fixed, broken = int((before.wrong & ~after.wrong).sum()), int((after.wrong & ~before.wrong).sum())
        if fixed - broken <= 2 * math.sqrt(fixed + broken):
            return (
                f"It would fix {fixed} held-out samples and break {broken}, which could be chance. Give more samples."
            )
    return None


def only_mistakes(before: Evaluation) -> bool:
    return before.y is not None and before.network.task.classifies and bool(before.wrong.mean() > 0.97)


def stats_help(shift: DomainShift, after: Evaluation) -> bool:
    """More of the same data only refines a running mean, so while mistakes remain it has the benefit of the doubt."""
    before = shift.before
    refines = shift.seen and before.network.task.classifies and before.wrong.any()
    return shift.weight >= LEAST_WEIGHT and (
        after.gain_over(before, -1) > 0 if refines else after.gain_over(before, 0) > least_gain(before)
    )


def least_gain(evaluation: Evaluation) -> float:
    """The smallest fall in loss that is worth a change."""
    return LEAST_GAIN * (1 if evaluation.network.task.classifies else float(evaluation.losses.mean()))


def covers_classes(network: Network, y: np.ndarray) -> bool:
    return bool(network.statistics["class.share"][mix_of(network, y) > 0].sum() >= LEAST_COVERAGE)


def _has_structure(network: Network) -> bool:
    """Whether the training samples were clearly more than white noise."""
    covariance = network.statistics.get(network.first_convolution.key("covariance"))
    if covariance is None or network.preprocessing.kind == "image":
        return network.preprocessing.kind == "image"
    return bool(len(covariance) * np.square(covariance).sum() > 1.5 * covariance.trace() ** 2)


def _is_noise(samples: UpdateSamples) -> bool:
    """Whether the samples, less what they all share, correlate with one another no more than random numbers do."""
    rows = samples.judged[:: max(len(samples.judged) // 48, 1)]
    chosen = (samples.x[row][0] for row in in_batches(rows, 1))
    steps = max(len(samples.x[rows[:1]][0]) // 32, 1)  # of a large image, a coarse grid will do
    x = np.stack([sample[::steps, ::steps].mean(axis=2, dtype=np.float32).ravel()[:1024] for sample in chosen])
    x -= x.mean(axis=0)
    x -= x.mean(axis=1, keepdims=True)
    x /= np.linalg.norm(x, axis=1, keepdims=True) + 1e-9
    correlations = (x @ x.T)[np.triu_indices(len(x), 1)]
    return bool(x.shape[1] * correlations.var() < 1.15 + 2 / math.sqrt(len(correlations)))


def _chance(evaluation: Evaluation) -> float:
    """The share of a classifier's answers that would be right in any order."""
    assert evaluation.y is not None
    return float(evaluation.predicted_mix @ mix_of(evaluation.network, evaluation.y))


def _beats_chance(evaluation: Evaluation) -> bool:
    assert evaluation.y is not None
    if not evaluation.network.task.classifies:
        return bool(np.square(evaluation.answers - evaluation.y).mean() < 0.9 * evaluation.y.var(axis=0).mean())
    count, chance = len(evaluation.y), _chance(evaluation)
    margin = min(3.5, math.sqrt(count) / 2) * math.sqrt(chance * (1 - chance) / count)
    return bool(1 - evaluation.wrong.mean() > chance + margin)
