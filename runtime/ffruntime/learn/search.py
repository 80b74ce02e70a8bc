"""Try the levels that the data allows, and settle on the best combination, or on a reason to keep none."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Optional

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.learn import guards
from ffruntime.learn.crossfit import CrossFit
from ffruntime.learn.guards import Situation
from ffruntime.learn.lesson import Lesson
from ffruntime.learn.memory import LAYERS, READOUT, STATS
from ffruntime.learn.novelty import Novelty
from ffruntime.learn.options import Options, Scope
from ffruntime.learn.retune import retuned
from ffruntime.learn.stats import Evidence, match_statistics, record_statistics
from ffruntime.learn.trial import Trial, mix_of
from ffruntime.learn.walk import Walk, Workshop

SHARES = (1.0, 0.5, 0.25)  # of the way from the old weights to the trained ones
EXPORT = "export"  # among an update's levels: it began again from the export's weights
LEAST_WEIGHT = 0.05
SAMPLES_FOR_COVARIANCE = 16


@dataclass(frozen=True)
class Outcome:
    objection: Optional[str]
    before: Optional[Trial] = None
    after: Optional[Trial] = None
    share: float = 1.0
    tried: dict[str, float] = field(default_factory=dict)


class Search:
    def __init__(self, workshop: Workshop, export: Network, lesson: Lesson, options: Options, scope: Scope) -> None:
        self.workshop, self.export, self.lesson, self.options, self.scope = workshop, export, lesson, options, scope
        self.live, self.judged = workshop.bundle.network, lesson.part(workshop, lesson.judged)
        self.tried: dict[str, float] = {}
        before = self._trial(self.live)
        self.as_exported = before if self.live is export else self._trial(export, (EXPORT,))
        novelty = Novelty.of(export, Walk.begin(workshop, self.judged.x), self.as_exported.predicted_mix)
        self.situation = Situation.of(before, novelty)

    def run(self) -> Outcome:
        situation, force, before = self.situation, self.options.force, self.situation.before
        if not force and (objection := self._objection_at_sight()):
            return Outcome(objection, before)
        best, share = self._best_without_gradients(), 1.0
        if self.lesson.y is None:
            objection = guards.against_unlabelled(situation, best, self.export)
        else:
            best, share = self._best_with_gradients(best)
            self.workshop.progress(1.0)
            objection = None if self._has_returned(best) else guards.against_labelled(situation, best)
        if objection and not force:
            return Outcome(objection, before, best, share, self.tried)
        network = retuned(best, self.export, 1.0 if EXPORT in best.levels and situation.changed else situation.weight)
        if situation.changed:
            network = replace(network, arrays={**network.arrays, **situation.novelty.remembered(self.live)})
        return Outcome(None, before, replace(best, network=network), share, self.tried)

    @property
    def _may_start_again(self) -> bool:
        """Whether the device has left the conditions that it adapted to, so that the export may be the better start."""
        adapted = "domain.offset" in self.live.arrays and not self.situation.seen
        return adapted and STATS in self.scope and not self.options.layers

    def _has_returned(self, best: Trial) -> bool:
        return best.levels == (EXPORT,) and not self.situation.changed

    def _objection_at_sight(self) -> Optional[str]:
        situation = self.situation
        if self._may_start_again and not situation.changed:
            return (
                None
                if self._is_better(self.as_exported)
                else "The samples look like the training data, and the live generation does as well on them."
            )
        if objection := guards.against_samples(situation):
            return objection
        if self.lesson.y is not None and set(self.scope) != {STATS}:
            return None
        if not situation.changed:
            return "The samples look like the training data, so there are no statistics to adapt."
        if self.lesson.y is None and not self.live.task.classifies and not self.options.levels:
            return "Without targets, nothing can check a regressor's update. Give targets, or ask for --level stats."
        if situation.weight < LEAST_WEIGHT:
            return f"The model has already adapted to {situation.seen} samples like these."
        return None

    def _is_better(self, trial: Trial) -> bool:
        before = self.situation.before
        if trial.y is not None:
            return trial.gain_over(before, 0.5) > 0
        return (trial.confidence or 0) > (before.confidence or 0)

    def _best_without_gradients(self) -> Trial:
        situation, before = self.situation, self.situation.before
        if self._may_start_again and not situation.changed:
            return self.as_exported
        if STATS not in self.scope or not (situation.changed or self.options.force):
            return before
        starts = [before, self.as_exported] if self._may_start_again else [before]
        walk, trials = Walk.begin(self.workshop, self.judged.x, self.judged.y), []
        for start in starts:
            network = match_statistics(start.network, walk, self.scope[STATS], self._evidence())
            trials.append(self._trial(network, (*start.levels, STATS)))
        if before.y is None:
            return max(trials, key=lambda trial: trial.confidence or 0)
        self.tried |= {"+".join(trial.levels): trial.error or 0.0 for trial in trials}
        return min(trials if self.options.levels else [before, *trials], key=lambda trial: trial.losses.mean())

    def _best_with_gradients(self, start: Trial) -> tuple[Trial, float]:
        assert self.lesson.y is not None
        scope, asked = dict(self.scope), self.options.levels
        if not asked and not guards.covers_classes(self.live, self.lesson.y):
            scope.pop(LAYERS, None)  # a layer would give up what only the absent classes need
        if not scope.keys() & {READOUT, LAYERS} or self._has_returned(start):
            return start, 1.0
        fits, trials = CrossFit(self.workshop, start.network, self.lesson, scope), {}
        for level, share in product(fits.levels, SHARES):
            outputs = fits.held_out(level, share, [ONE_PASS])
            trials[level, share] = Trial(start.network, outputs, start.y, (*start.levels, level))
        gains = {key: trial.gain_over(start, self.situation.caution) for key, trial in trials.items()}
        for key in sorted(gains, key=gains.__getitem__):
            self.tried["+".join(trials[key].levels)] = trials[key].error or 0.0
        level, share = max(gains, key=gains.__getitem__)
        if gains[level, share] <= 0 and (start.levels or not self.options.force):
            return start, 1.0
        network = fits.on_everything(level, share)
        if level == LAYERS:
            walk = Walk.begin(self.workshop, self.judged.x, self.judged.y)
            network = record_statistics(network, walk, min(scope[LAYERS]), self._evidence())
        outputs = fits.held_out(level, share, network.modes)
        return replace(trials[level, share], network=network, outputs=outputs), share

    def _evidence(self) -> Evidence:
        usual, y, count = self.live.arrays["class.share"], self.judged.y, len(self.judged)
        mix = usual if y is None else mix_of(self.live, y)
        balance = float(np.clip((np.minimum(mix, usual).sum() - 0.5) / 0.3, 0, 1))
        weight = 1.0 if self.options.force and not self.situation.changed else self.situation.weight
        return Evidence(mix, weight, balance * count / (count + SAMPLES_FOR_COVARIANCE))

    def _trial(self, network: Network, levels: tuple[str, ...] = ()) -> Trial:
        outputs = self.workshop.outputs(network, self.judged.x, np.arange(len(self.judged)), network.modes)
        return Trial(network, outputs, self.judged.y, levels)
