"""Choose, on validation data, which layers each mode sums, where it may stop early, and how sure it must be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Callable, NamedTuple, Optional

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.graph.detector import detector_depth
from ffruntime.graph.metrics import error_of, is_clearly_lower, sample_losses
from ffruntime.graph.network import EARLY_EXIT, MULTI_PASS, ONE_PASS, SCOUT, Exit, Mode, Network, Tradeoff, check_mode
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
PRICES = np.geomspace(1, 3000, 36).tolist()  # of a lost sample, in full runs


class Toll(NamedTuple):
    """What an exit costs, in the MACs that take as long."""

    call: int  # for one more call into an engine
    activation: int  # for each that its float readout takes in


ON_LINUX, ON_CHIP = Toll(400_000, 20), Toll(0, 5)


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
        early = [chooser.early(n) for n in chooser.layers if plan.earliest <= n < final.layer and name == EARLY_EXIT]
        mode = tune(network, Mode(plan.labels, (*early, final), 0.0), outputs, y, doubt)
        mode = replace(mode, exits=_in_use(mode.exits))
        # The detector reads no further than this, and no exit may come before it.
        first = min(mode.exits[0].layer, detector_depth(len(network.layers)))
        every = Mode(plan.labels, (*(stop for stop in early if stop.layer >= first), final), 0.0)
        tradeoffs = (
            replace(each, exits=_in_use(each.exits))
            for for_chip in ((False, True) if every.exits[1:] else ())
            for each in _Stops(network, every, outputs, y, doubt, for_chip).tradeoffs()
        )
        modes[name] = replace(mode, tradeoffs=tuple(tradeoffs))
    return modes


def tune(network: Network, mode: Mode, outputs: Outputs, y: np.ndarray, doubt: float = 0.0) -> Mode:
    """The mode with thresholds and figures that suit this data. An exit that does not pay gets the threshold NEVER.

    No threshold ends up below the one that `mode` has. `doubt` is the share of the mistakes that an early exit
    expects to make which count as lost, whatever the samples show.
    """
    if not network.task.classifies:
        return replace(mode, error=error_of(answer(network, mode.exits[-1], outputs), y))
    stops = _Stops(network, mode, outputs, y, doubt, for_chip=False)
    tradeoffs = stops.tradeoffs()
    best = _cheapest(tradeoffs, TOLERATED_LOSS)
    curve = sorted({(stops.mean_macs(each.exits), each.error) for each in tradeoffs}) if mode.exits[1:] else ()
    return Mode(mode.labels, best.exits, best.error, best.confidence, tuple(curve))


def with_exits_for(network: Network, chip: bool, points: Optional[float] = None) -> Network:
    """With the quickest early exits, on a chip or on Linux, that lose no more than so many points of accuracy."""
    if points is not None and not 0 <= points <= 100:
        raise OptionError(f"--exit-loss cannot be {points!r}. Give the points of error that it may cost, such as 1.")
    mode = network.modes.get(EARLY_EXIT)
    if not (mode and mode.tradeoffs):
        if points is not None:
            raise OptionError("This checkpoint has no other early exits to choose from. Leave out --exit-loss.")
        return network
    priced = [each for each in mode.tradeoffs if each.for_chip == chip]
    best = _cheapest(priced, TOLERATED_LOSS if points is None else points / 100)
    if best.exits != mode.exits and (chip or points is not None):
        mode = replace(mode, exits=best.exits, error=best.error, confidence=best.confidence)
    return replace(network, modes={**network.modes, EARLY_EXIT: replace(mode, tradeoffs=())})


def _cheapest(tradeoffs: Sequence[Tradeoff], loss: float) -> Tradeoff:
    return min((each for each in tradeoffs if each.loss <= loss), key=lambda each: each.cost)


def _in_use(exits: Sequence[Exit]) -> tuple[Exit, ...]:
    return tuple(stop for stop in exits if stop.threshold != NEVER)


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

    def early(self, layer: int) -> Exit:
        if scout := self.network.layers[layer - 1].readouts.get(SCOUT):
            return Exit(layer, (scout,), fit_gain(self.outputs[scout], self.y)[0])
        return self.best_ending_at([layer])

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

    def __init__(
        self, network: Network, mode: Mode, outputs: Outputs, y: np.ndarray, doubt: float, for_chip: bool
    ) -> None:
        answers = np.stack([answer(network, stop, outputs) for stop in mode.exits])  # [exits, samples, outputs]
        labels, self.exits, self.for_chip = answers.argmax(axis=2), mode.exits, for_chip
        self.confidence, self.wrong = answers.max(axis=2), labels != y
        self.passed = np.searchsorted(THRESHOLDS, np.nan_to_num(self.confidence), "right")  # how many each reaches
        # The chance that the last exit is right and this one is not. Counting real mistakes is far noisier.
        self.regret = self.confidence[-1] - answers[-1][np.arange(len(y)), labels]
        self.regret[:-1] += doubt * (1 - self.confidence[:-1])
        trunk = [network.graph([network.layers[stop.layer - 1].output], mode.labels).macs for stop in mode.exits]
        self.macs = np.array(trunk, float)
        # A readout, or a scout, runs for every sample that gets as far, whether or not that stops there.
        self.branches = np.array([network.graph(stop.terms, mode.labels).macs for stop in mode.exits]) - self.macs
        bodies, toll = int8_tensors(network.layers), ON_CHIP if for_chip else ON_LINUX
        readouts = [network.graph(stop.terms[-1:], mode.labels, given=bodies) for stop in mode.exits]
        self.tolls = np.array([toll.call + toll.activation * each.extents[each.inputs[0]].size for each in readouts])

    def tradeoffs(self) -> list[Tradeoff]:
        """From eager to cautious. The last never stops early. No threshold is below the one that its exit has."""
        found = [self._best_at(price) for price in PRICES if self.exits[1:]]
        floored = [tuple(max(value, stop.threshold) for value, stop in zip(each, self.exits)) for each in found]
        return [self._tradeoff(each) for each in dict.fromkeys([*floored, tuple(self._never)])]

    def mean_macs(self, exits: Sequence[Exit]) -> float:
        used = np.array([stop.threshold != NEVER for stop in exits])
        return float((self.macs + np.cumsum(self.branches * used)) @ [stop.share for stop in exits])

    @property
    def _never(self) -> list[float]:
        return [NEVER] * (len(self.exits) - 1) + [0.0]

    def _tradeoff(self, thresholds: Sequence[float]) -> Tradeoff:
        taken = self._taken(thresholds)
        wrong, regret, confidence = (_mean_at(each, taken) for each in (self.wrong, self.regret, self.confidence))
        exits = tuple(
            replace(stop, threshold=threshold, share=float(np.mean(taken == index)))
            for index, (stop, threshold) in enumerate(zip(self.exits, thresholds))
        )
        changes = self.wrong[taken, np.arange(len(taken))].astype(int) - self.wrong[-1]
        # Regret overstates what an exit loses if it knows things that the last does not, as a scout does. Many samples
        # can show that, by two standard errors.
        at_most = (changes.sum() + 2 * np.sqrt(np.abs(changes).sum() + IMAGINED_SAMPLES / 4)) / len(taken)
        loss = float(max(changes.mean(), min(regret, at_most)))
        cost = float(self._times(thresholds)[taken].mean())
        return Tradeoff(self.for_chip, loss, cost, exits, 100 * wrong, confidence)

    def _taken(self, thresholds: Sequence[float]) -> np.ndarray:
        return (self.confidence >= np.array(thresholds)[:, None]).argmax(axis=0)

    def _times(self, thresholds: Sequence[float]) -> np.ndarray:
        """To each exit, as a share of a full run."""
        times = self.macs + np.cumsum((self.branches + self.tolls) * (np.array(thresholds) != NEVER))
        return times / (self.macs[-1] + self.branches[-1])

    def _best_at(self, price: float) -> list[float]:
        """The thresholds with the least sum of time and `price` times regret, found one exit at a time."""
        thresholds = self._never
        for index in list(reversed(range(len(thresholds) - 1))) * 2:
            without, having = ([*thresholds[:index], value, *thresholds[index + 1 :]] for value in (NEVER, 0.0))
            taken, times = self._taken(without), self._times(having)
            rows = np.flatnonzero(taken > index)
            later = taken[rows]
            savings = times[later] - times[index] + price * (self.regret[later, rows] - self.regret[index, rows])
            by_threshold = np.bincount(self.passed[index, rows], savings, len(THRESHOLDS) + 1)[:0:-1].cumsum(0, float)
            by_threshold[1:] -= len(rows) * (times - self._times(without))[-1]
            thresholds[index] = THRESHOLDS[-1 - by_threshold.argmax()]
        return thresholds


def _mean_at(values: np.ndarray, taken: np.ndarray) -> float:
    """Of [exits, samples], at the exit that each sample takes."""
    return float(values[taken, np.arange(len(taken))].mean())
