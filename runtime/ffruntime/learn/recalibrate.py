"""Confidence and exit thresholds for a network that has changed."""

from dataclasses import replace

import numpy as np

from ffruntime.graph.exits import Outputs, answer, fit_gain, tune
from ffruntime.graph.network import Exit, Mode, Network
from ffruntime.learn.checks.evaluation import Evaluation

FEW_MISTAKES = 3  # it is the mistakes that show how sure a model should be


def recalibrated(evaluation: Evaluation, export: Network, weight: float) -> Network:
    """`weight` is the say that the evaluation's samples have against what the modes already hold."""
    network = evaluation.network
    modes = {name: _recalibrate(evaluation, mode, export.modes[name], weight) for name, mode in network.modes.items()}
    return replace(network, modes=modes)


def _recalibrate(evaluation: Evaluation, mode: Mode, exported: Mode, weight: float) -> Mode:
    network, outputs, y = evaluation.network, evaluation.outputs, evaluation.y
    # A few hundred samples can show that an exit is too eager, but not that it is too cautious.
    floors = exported.exits if weight > 0.5 else mode.exits
    exits = [replace(stop, threshold=floor.threshold) for stop, floor in zip(mode.exits, floors)]
    if y is None and not network.task.classifies:
        return mode
    if y is None:  # labels drawn from the last exit's probabilities stand in for real ones
        chances = answer(network, exits[-1], outputs).cumsum(axis=1)
        y = (chances[:, :-1] < np.random.default_rng(0).random((len(chances), 1))).sum(axis=1)
        exits[:-1] = [_calibrated(stop, outputs, y, weight) for stop in exits[:-1]]
    elif network.task.classifies:
        exits = [_calibrated(stop, outputs, y, weight) for stop in exits]
    tuned = tune(network, replace(mode, exits=tuple(exits)), outputs, y)
    confidence = (
        tuned.confidence and mode.confidence and mode.confidence + weight * (tuned.confidence - mode.confidence)
    )
    error = mode.error if evaluation.y is None else mode.error + weight * (tuned.error - mode.error)
    return replace(tuned, error=error, confidence=confidence)


def _calibrated(stop: Exit, outputs: Outputs, y: np.ndarray, weight: float) -> Exit:
    total = np.sum([outputs[term] for term in stop.terms], axis=0)
    (fitted, _), mistakes = fit_gain(total, y), int((total.argmax(axis=1) != y).sum())
    share = min(weight, mistakes / (mistakes + FEW_MISTAKES))
    return replace(stop, gain=float(stop.gain * np.clip(fitted / stop.gain, 0.25, 4) ** share))
