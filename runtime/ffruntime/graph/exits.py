"""Choose, on validation data, which layers each mode sums, where it may stop early, and how sure it must be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Callable, Optional

import numpy as np

from ffruntime.graph.metrics import error_of, is_clearly_lower, sample_losses
from ffruntime.graph.network import EARLY_EXIT, MULTI_PASS, ONE_PASS, Exit, Mode, Network, check_mode
from ffruntime.graph.ops import Labels
from ffruntime.graph.ops.softmax import softmax
from ffruntime.graph.quantize import int8_tensors
from ffruntime.graph.task import Task

Outputs = Mapping[str, np.ndarray]  # each readout's tensor, [samples, outputs]

NEVER = 2.0
THRESHOLDS = (*np.arange(0.3, 0.95, 0.025).round(3).tolist(), 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.999, NEVER)
TOLERATED_LOSS = 0.002  # the share of samples that stopping early may turn from right to wrong, net
# Thresholds fit the luck of a few samples. So imagined ones join them, on which the last exit is never wrong.
IMAGINED_SAMPLES, ENOUGH_SAMPLES = 15, 2000
CALL_MACS = 400_000  # one more call into an engine takes about as long as this many MACs,
READOUT_MACS = 20  # and so does each activation that a float readout takes in


@dataclass(frozen=True)
class Plan:
    """A rule's wish for one mode: which of the layers' outputs to sum, under which labels.

    `select` picks layers, given each one's validation loss. Without it, the best run of `fewest` or more
    neighbouring layers is taken.
    """

    output: str  # the kind of readout
    labels: Labels = "neutral"
    fewest: int = 1
    select: Optional[Callable[[dict[int, float]], Sequence[int]]] = None
    term_price: float = 0.04  # one more term must lower the loss by this share
    earliest: int = 1  # the first layer after which early exit may stop


def usual_plans(task: Task, output: str) -> dict[str, Plan]:
    """For a network whose layers all have that kind of readout."""
    if not task.classifies:
        return {ONE_PASS: Plan(output)}
    return {ONE_PASS: Plan(output), MULTI_PASS: Plan(output, fewest=2), EARLY_EXIT: Plan(output)}


def choose_modes(network: Network, plans: Mapping[str, Plan], outputs: Outputs, y: np.ndarray) -> dict[str, Mode]:
    modes, doubt = {}, IMAGINED_SAMPLES * max(1 / len(y) - 1 / ENOUGH_SAMPLES, 0)
    for name, plan in plans.items():
        chooser = _Chooser(network, plan, outputs, y)
        final = chooser.final()
        early = [
            chooser.best_ending_at([layer])
            for layer in chooser.layers
            if plan.earliest <= layer < final.layer and name == EARLY_EXIT
        ]
        mode = tune(network, Mode(plan.labels, (*early, final), 0.0), outputs, y, doubt)
        modes[name] = replace(mode, exits=tuple(stop for stop in mode.exits if stop.threshold != NEVER))
    return modes


def tune(network: Network, mode: Mode, outputs: Outputs, y: np.ndarray, doubt: float = 0.0) -> Mode:
    """The mode with thresholds and figures that suit this data. An exit that does not pay gets the threshold NEVER.

    No threshold ends up below the one that `mode` has. `doubt` is the share of the mistakes that an early exit
    expects to make which count as lost, whatever the samples show.
    """
    answers = np.stack([answer(network, stop, outputs) for stop in mode.exits])  # [exits, samples, outputs]
    if not network.task.classifies:
        return replace(mode, error=error_of(answers[-1], y))
    stops = _Stops(network, mode, answers, y, doubt)
    options = [stops.cheapest(price) for price in np.geomspace(1, 3000, 24)] if len(mode.exits) > 1 else []
    options = [[max(value, stop.threshold) for value, stop in zip(option, mode.exits)] for option in options]
    options.append([NEVER] * (len(mode.exits) - 1) + [0.0])
    thresholds = min((option for option in options if stops.is_tolerable(option)), key=stops.cost)
    taken = stops.taken(thresholds)
    exits = tuple(
        replace(stop, threshold=threshold, share=float(np.mean(taken == index)))
        for index, (stop, threshold) in enumerate(zip(mode.exits, thresholds))
    )
    curve = tuple(sorted({stops.macs_and_error(option) for option in options})) if len(exits) > 1 else ()
    confidence = float(stops.pick(stops.confidence, taken).mean())
    return Mode(mode.labels, exits, stops.macs_and_error(thresholds)[1], confidence, curve)


def answer(network: Network, stop: Exit, outputs: Outputs) -> np.ndarray:
    """An exit's probabilities, or its values in the target's units, counted from the task's `origin`."""
    total = np.sum([outputs[term] for term in stop.terms], axis=0) * np.float32(stop.gain)
    return (
        softmax(total)
        if network.task.classifies
        else total * network.parameters["target.gain"] + network.parameters["target.offset"]
    )


def answer_in_mode(network: Network, mode: str, outputs: Outputs) -> np.ndarray:
    """For each sample, the answer of the first exit that is sure enough."""
    check_mode(mode, network.modes)
    *early, final = network.modes[mode].exits
    answers = answer(network, final, outputs)
    for stop in reversed(early):
        sooner = answer(network, stop, outputs)
        answers = np.where(sooner.max(axis=1, keepdims=True) >= stop.threshold, sooner, answers)
    return answers


def fit_gain(total: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The factor that makes `softmax(gain * total)` a calibrated probability, and the cross-entropy that it gives."""
    centred = total.astype(np.float64) - total.mean(axis=1, keepdims=True)
    # One imagined mistake keeps the gain finite when every validation sample is right.
    aim = centred[np.arange(len(y)), y].sum() / (len(y) + 1)
    low, high = np.array([1e-2, 1e3]) / max(float(centred.std()), 1e-12)
    for _ in range(20):  # the loss is convex in the gain, so bisect on its slope
        gain = float(np.sqrt(low * high))
        probabilities = softmax(gain * centred)
        low, high = (gain, high) if (probabilities * centred).sum(axis=1).mean() < aim else (low, gain)
    return gain, float(-np.log(probabilities[np.arange(len(y)), y] + 1e-12).mean())


class _Chooser:
    """Picks the terms of an exit."""

    def __init__(self, network: Network, plan: Plan, outputs: Outputs, y: np.ndarray) -> None:
        self.network, self.plan, self.outputs, self.y = network, plan, outputs, y
        self.terms = {
            n: layer.readouts[plan.output] for n, layer in enumerate(network.layers, 1) if plan.output in layer.readouts
        }
        self.layers = list(self.terms)

    def final(self) -> Exit:
        if self.plan.select is None:
            return self.best_ending_at(self.layers)
        return self._fit(sorted(self.plan.select({layer: self._fit([layer])[1] for layer in self.layers})))[0]

    def best_ending_at(self, ends: Sequence[int]) -> Exit:
        runs = [[n for n in self.layers if start <= n <= end] for end in ends for start in self.layers]
        fits = [self._fit(run) for run in runs if len(run) >= min(self.plan.fewest, len(self.layers))]
        fits.sort(key=lambda fit: fit[1] * (1 + self.plan.term_price * len(fit[0].terms)))
        stops = [stop for stop, _ in fits]
        if len(ends) == 1 or not self.network.task.classifies:
            return stops[0]
        # The loss is the steadier guide, but the last word goes to no exit that makes clearly more mistakes.
        mistakes = [sample_losses(answer(self.network, stop, self.outputs), self.y) for stop in stops]
        fewest = min(mistakes, key=np.sum)
        return next(stop for stop, made in zip(stops, mistakes) if not is_clearly_lower(fewest, made))

    def _fit(self, layers: Sequence[int]) -> tuple[Exit, float]:
        terms = tuple(self.terms[layer] for layer in layers)
        if self.network.task.classifies:
            gain, loss = fit_gain(np.sum([self.outputs[term] for term in terms], axis=0), self.y)
            return Exit(layers[-1], terms, gain), loss
        mean = Exit(layers[-1], terms, 1 / len(terms))
        if self.network.task.from_last:  # as much of the change as helps. None of it would repeat the last value.
            change = answer(self.network, mean, self.outputs).astype(np.float64)
            share = np.vdot(change, self.y) / (np.vdot(change, change) or 1.0)
            mean = replace(mean, gain=mean.gain * float(np.clip(share, 0, 1)))
        return mean, error_of(answer(self.network, mean, self.outputs), self.y)


class _Stops:
    """What a threshold per exit would cost and lose on the validation samples."""

    def __init__(self, network: Network, mode: Mode, answers: np.ndarray, y: np.ndarray, doubt: float) -> None:
        labels = answers.argmax(axis=2)  # [exits, samples]
        self.confidence, self.wrong = answers.max(axis=2), labels != y
        # The chance that the last exit is right and this one is not. Counting real mistakes is far noisier.
        self.regret = self.confidence[-1] - answers[-1][np.arange(len(y)), labels]
        self.regret[:-1] += doubt * (1 - self.confidence[:-1])
        graphs = [network.graph(stop.terms, mode.labels) for stop in mode.exits]
        bodies = int8_tensors(network.layers)
        readouts = [network.graph(stop.terms[-1:], mode.labels, given=bodies) for stop in mode.exits]
        activities = [readout.extents[readout.inputs[0]] for readout in readouts]
        self.macs = np.array([graph.macs for graph in graphs], float)
        self.tolls = np.array([CALL_MACS + READOUT_MACS * activity.size for activity in activities], float)

    def taken(self, thresholds: Sequence[float]) -> np.ndarray:
        return (self.confidence >= np.array(thresholds)[:, None]).argmax(axis=0)

    @staticmethod
    def pick(values: np.ndarray, taken: np.ndarray) -> np.ndarray:
        return values[taken, np.arange(len(taken))]

    def cost(self, thresholds: Sequence[float], price: float = 0.0) -> float:
        """Mean time as a share of a full run, plus `price` times the mean regret."""
        taken = self.taken(thresholds)
        times = self.macs + np.cumsum(self.tolls * (np.array(thresholds) != NEVER))
        return float(times[taken].mean() / self.macs[-1] + price * self.pick(self.regret, taken).mean())

    def cheapest(self, price: float) -> list[float]:
        thresholds = [NEVER] * (len(self.macs) - 1) + [0.0]
        for index in list(reversed(range(len(thresholds) - 1))) * 2:
            trials = [[*thresholds[:index], value, *thresholds[index + 1 :]] for value in reversed(THRESHOLDS)]
            thresholds = min(trials, key=lambda trial: self.cost(trial, price))
        return thresholds

    def is_tolerable(self, thresholds: Sequence[float]) -> bool:
        taken = self.taken(thresholds)
        counted = self.pick(self.wrong, taken).mean() - self.wrong[-1].mean()
        return bool(max(self.pick(self.regret, taken).mean(), counted) <= TOLERATED_LOSS)

    def macs_and_error(self, thresholds: Sequence[float]) -> tuple[float, float]:
        taken = self.taken(thresholds)
        return float(self.macs[taken].mean()), float(100 * self.pick(self.wrong, taken).mean())
