"""Try the levels that the data allows, and settle on the best combination, or on a reason to keep none."""

from dataclasses import dataclass, field, replace
from typing import Optional

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.learn import guards
from ffruntime.learn.crossfit import CrossFit, Recipe
from ffruntime.learn.guards import Situation
from ffruntime.learn.lesson import Lesson
from ffruntime.learn.memory import LAYERS, READOUT, STATS
from ffruntime.learn.novelty import Novelty
from ffruntime.learn.options import Options, Scope
from ffruntime.learn.retune import retuned
from ffruntime.learn.stats import Evidence, match_statistics, record_statistics
from ffruntime.learn.trial import Trial, mix_of
from ffruntime.learn.walk import Walk, Workshop

PACES, BOLD_PACE = (1.0, 0.5, 0.25), 3.0
EXPORT = "export"  # among an update's levels: it began again from the export's weights
SAMPLES_FOR_COVARIANCE = 4


@dataclass(frozen=True)
class Outcome:
    objection: Optional[str]
    before: Optional[Trial] = None
    after: Optional[Trial] = None
    pace: float = 1.0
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
        best, pace = self._best_without_gradients(), 1.0
        if self.lesson.y is None:
            objection = guards.against_unlabelled(situation, best, self.export)
        elif force or not (objection := guards.against_labels(best, self.export)):
            best, pace = self._best_with_gradients(best)
            self.workshop.progress(1.0)
            objection = None if self._has_returned(best) else guards.against_labelled(situation, best)
        if objection and not force:
            return Outcome(objection, before, best, pace, self.tried)
        network = retuned(best, self.export, 1.0 if EXPORT in best.levels and situation.changed else situation.weight)
        if situation.changed:
            network = replace(network, arrays={**network.arrays, **situation.novelty.remembered(self.live)})
        return Outcome(None, before, replace(best, network=network), pace, self.tried)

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
        if situation.weight < guards.LEAST_WEIGHT:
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
        best = min(trials, key=lambda trial: trial.losses.mean())
        return best if self.options.levels or guards.stats_help(situation, best) else before

    def _best_with_gradients(self, start: Trial) -> tuple[Trial, float]:
        assert self.lesson.y is not None
        scope, asked = dict(self.scope), self.options.levels
        if not asked and not guards.covers_classes(self.live, self.lesson.y):
            scope.pop(LAYERS, None)  # a layer would give up what only the absent classes need
        if not scope.keys() & {READOUT, LAYERS} or self._has_returned(start):
            return start, 1.0
        fits, trials, gains = CrossFit(self.workshop, start.network, self.lesson, scope), {}, {}

        def best_with(recipes: list[Recipe]) -> Recipe:
            for recipe in recipes:
                trials[recipe] = Trial(
                    start.network, fits.held_out(recipe, [ONE_PASS]), start.y, (*start.levels, recipe.level)
                )
                gains[recipe] = trials[recipe].gain_over(start, self.situation.caution)
            return max(gains, key=gains.__getitem__)

        least = guards.least_gain(start)
        best = best_with([Recipe(level, pace) for level in fits.levels for pace in PACES])
        if best.pace == 1 and gains[best] > 10 * least:  # there is much to learn, and perhaps more
            best = best_with([Recipe(best.level, BOLD_PACE)])
        for recipe in sorted(gains, key=gains.__getitem__):
            self.tried["+".join(trials[recipe].levels)] = trials[recipe].error or 0.0
        if gains[best] < least and (start.levels or not self.options.force):
            return start, 1.0
        network = fits.without(None, best)
        if best.level == LAYERS:
            walk = Walk.begin(self.workshop, self.judged.x, self.judged.y)
            network = record_statistics(network, walk, min(scope[LAYERS]), self._evidence())
        return replace(trials[best], network=network, outputs=fits.held_out(best, network.modes)), best.pace

    def _evidence(self) -> Evidence:
        usual, y, count = self.live.arrays["class.share"], self.judged.y, len(self.judged) + self.situation.seen
        mix = usual if y is None else mix_of(self.live, y)
        balance = float(np.clip((np.minimum(mix, usual).sum() - 0.5) / 0.3, 0, 1))
        weight = 1.0 if self.options.force and not self.situation.changed else self.situation.weight
        return Evidence(mix, weight, balance * count / (count + SAMPLES_FOR_COVARIANCE))

    def _trial(self, network: Network, levels: tuple[str, ...] = ()) -> Trial:
        outputs = self.workshop.outputs(network, self.judged.x, np.arange(len(self.judged)), network.modes)
        return Trial(network, outputs, self.judged.y, levels)
