"""Choose by cross-validation what the readouts read, which views they learn from, and how far they are shrunk."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ffruntime.graph.exits import fit_gain
from ffruntime.graph.metrics import error_of, is_clearly_lower, sample_losses
from fftrain.training.defaults import spread
from fftrain.transfer.features import Features
from fftrain.transfer.linear import LinearMap
from fftrain.transfer.views import POSES, View, colour_parts_classes, plain, tinted

SHRINKAGES = (1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)
MOST_POSED = 5000  # samples; more show the poses themselves, and each view takes a pass over them all
LUCK = 0.5  # over the root of the samples, the share by which a harmless pose may raise their loss
LIGHT_PRICE = 0.01  # the share of answers in the usual light that tolerating other lamps may cost
CONFUSED = 0.1  # if so many more are wrong under other lamps even then, it is better that those count as unknown
MOST_COLOURS = 400  # samples of a fold whose colours are looked at

log = logging.getLogger("ffedge")


class Choice(NamedTuple):
    """How to make a layer's readout."""

    features: str
    views: tuple[View, ...]
    shrinkage: float
    gain: float

    def readout(self, seen: Features) -> LinearMap:
        weight, bias = seen.fitted(self.features, self.views, self.shrinkage)
        return LinearMap(weight * np.float32(self.gain), bias * np.float32(self.gain))

    def out_of_fold(self, seen: Features) -> np.ndarray:
        return seen.out_of_fold(self.features, self.views, [self.shrinkage])[0] * np.float32(self.gain)


class Trial(NamedTuple):
    """How some readouts' sum does out of fold, at its best shrinkage."""

    scores: np.ndarray
    loss: float
    error: float

    @classmethod
    def of(cls, seen: Features, names: Sequence[str], views: Sequence[View], judged: View = plain) -> "Trial":
        totals = np.mean([seen.out_of_fold(name, views, SHRINKAGES, judged) for name in names], axis=0)
        losses = _losses(totals, seen.y)
        return cls(totals[losses.argmin()], float(losses.min()), seen.error_of(totals[losses.argmin()]))


def choose_views(seen: Features, candidates: Sequence[Sequence[str]]) -> tuple[View, ...]:
    """All the poses and lamps that do no clear harm. Few samples gain most from them, and can least show it.

    Each layer judges by its best candidate features, so a mirror is refused where the class lies in a place.
    """
    views: tuple[View, ...] = (plain,)
    names = [
        min(layer, key=lambda name: Trial.of(seen, [name], views).loss if layer[1:] else 0) for layer in candidates
    ]
    best = Trial.of(seen, names, views)
    for pose in POSES if len(seen.folds.rest or ()) <= MOST_POSED else ():
        trial = Trial.of(seen, names, (*views, pose))
        if trial.loss < best.loss * (1 + LUCK / len(seen.y) ** 0.5):
            views, best = (*views, pose), trial
    tolerant = (*views, tinted)

    def costs(judged: View, share: float) -> bool:
        before, after = (sample_losses(each.scores, seen.y) for each in (best, Trial.of(seen, names, tolerant, judged)))
        return is_clearly_lower(before + share, after)

    some = [spread(part, MOST_COLOURS) for part in seen.folds.judged]
    x, y = np.concatenate([part.x for part in some]), np.concatenate([np.asarray(part.y) for part in some])
    # Classes often differ in colour by the way, or by more than any lamp makes. Only those that a lamp confuses count.
    if colour_parts_classes(x, y, 1 - best.error / 100) and costs(tinted, CONFUSED):
        log.info("Colour or brightness is what parts these classes, so keep the light as it was in these photos.")
    elif costs(plain, LIGHT_PRICE):
        log.info("Tolerating other lamps would cost accuracy, so keep the light as it was in these photos.")
    else:
        return tolerant
    return views


def choose_readouts(
    seen: Features, candidates: Sequence[Sequence[str]], views: tuple[View, ...]
) -> tuple[list[Choice], list[np.ndarray]]:
    """For each layer, the best of its candidate features, and the out-of-fold scores that they give.

    A classifier's layers share one shrinkage and one gain, which is the best layer's. Their sum then averages out what
    each has overfitted, and a weak layer counts for little. Tuned one by one, they sum to clearly more mistakes.
    """
    names, scores, losses = [], [], []
    for layer in candidates:
        tried = {name: seen.out_of_fold(name, views, SHRINKAGES) for name in layer}
        judged = {name: _losses(each, seen.y) for name, each in tried.items()}
        names.append(min(judged, key=lambda name: judged[name].min()))
        scores.append(tried[names[-1]])
        losses.append(judged[names[-1]])
    steps, gain = np.argmin(losses, axis=1), 1.0
    if seen.task.classifies:
        steps[:] = _losses(np.sum(scores[len(scores) // 2 :], axis=0), seen.y).argmin()
        gain, _ = min((fit_gain(each[steps[0]], seen.y) for each in scores), key=lambda fit: fit[1])
    choices = [Choice(name, views, SHRINKAGES[step], gain) for name, step in zip(names, steps, strict=True)]
    return choices, [each[step] * np.float32(gain) for each, step in zip(scores, steps, strict=True)]


def _losses(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each of several sets of scores: the cross-entropy at its best gain, or the RMSE."""
    return np.array([fit_gain(each, y)[1] if y.ndim == 1 else error_of(each, y) for each in scores])
