"""Try the levels that the data allows, and settle on the best combination, or on a reason to keep none."""

from dataclasses import dataclass, field, replace
from typing import Optional

import numpy as np

from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.learn import guards
from ffruntime.learn.crossfit import CrossFit, Recipe
from ffruntime.learn.lesson import Lesson
from ffruntime.learn.memory import LAYERS, READOUT, STATS
from ffruntime.learn.novelty import Novelty
from ffruntime.learn.options import Options, Scope
from ffruntime.learn.retune import retuned
from ffruntime.learn.situation import Situation, has_adapted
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
        if self._has_returned:
            return Outcome(None, before, self.as_exported)
        if not force and (objection := self._objection_at_sight()):
            return Outcome(objection, before)
        best, pace = self._best_without_gradients(), 1.0
        if self.lesson.y is None:
            objection = guards.against_unlabelled(situation, best, self.export)
        elif force or not (objection := guards.against_labels(best, self.export)):
            best, pace = self._best_with_gradients(best)
            self.workshop.progress(1.0)
            objection = guards.against_labelled(situation, best, self.export)
        if objection and not force:
            return Outcome(objection, before, best, pace, self.tried)
        network = retuned(best, self.export, situation.weight_of_labels)
        network = replace(network, arrays={**network.arrays, **situation.remembered()})
        return Outcome(None, before, replace(best, network=network), pace, self.tried)

    @property
    def _may_start_again(self) -> bool:
        """Whether the device has left the conditions that it adapted to, so that the export may be the better start."""
        return has_adapted(self.live) and not self.situation.seen and STATS in self.scope and not self.options.picked

    @property
    def _has_returned(self) -> bool:
        """Whether it is back in the conditions of training, and the export does better there."""
        before, exported = self.situation.before, self.as_exported
        if self.situation.changed or not self._may_start_again:
            return False
        if before.y is None:
            return (exported.confidence or 0) > (before.confidence or 0)
        return exported.gain_over(before, 0.5) > 0

    def _objection_at_sight(self) -> Optional[str]:
        objection = guards.against_samples(self.situation)
        if objection or (self.lesson.y is not None and set(self.scope) != {STATS}):
            return objection
        return guards.against_statistics(self.situation, asked=bool(self.options.levels))

    def _best_without_gradients(self) -> Trial:
        situation, before = self.situation, self.situation.before
        if STATS not in self.scope or not (situation.changed or self.options.force):
            return before
        walk, evidence = Walk.begin(self.workshop, self.judged.x, self.judged.y), self._evidence()
        # Matching covariances is nearly always the better way, but it amplifies noise where a signal is gone for good.
        ways = [evidence, replace(evidence, balance=0)] if evidence.balance and not situation.seen else [evidence]
        trials = [
            self._trial(match_statistics(start.network, walk, self.scope[STATS], way), (*start.levels, STATS))
            for start in ([before, self.as_exported] if self._may_start_again else [before])
            for way in ways
        ]
        if before.y is None:
            return max(trials, key=lambda trial: trial.confidence or 0)
        best = min(trials, key=lambda trial: trial.losses.mean())
        self.tried["+".join(best.levels)] = best.error or 0.0
        return best if self.options.levels or guards.stats_help(situation, best) else before

    def _best_with_gradients(self, start: Trial) -> tuple[Trial, float]:
        assert self.lesson.y is not None
        scope, asked = dict(self.scope), self.options.levels
        if not asked and not guards.covers_classes(self.live, self.lesson.y):
            scope.pop(LAYERS, None)  # a layer would give up what only the absent classes need
        if not scope.keys() & {READOUT, LAYERS}:
            return start, 1.0
        fits, trials, gains = CrossFit(self.workshop, start.network, self.lesson, scope), {}, {}

        least = guards.least_gain(start)
        much = 10 * least

        def best_with(recipes: list[Recipe]) -> Recipe:
            for recipe in recipes:
                trials[recipe] = Trial(
                    start.network, fits.held_out(recipe, [ONE_PASS]), start.y, (*start.levels, recipe.level)
                )
                gains[recipe] = trials[recipe].gain_over(start, self.situation.caution)
            best = max(gains, key=gains.__getitem__)
            deep = max((recipe for recipe in gains if recipe.level == LAYERS), key=gains.__getitem__, default=best)
            # Layers gain more than readouts from the third of the samples that a fold lacks, so they win a near tie.
            return deep if gains[deep] > much and trials[best].gain_over(trials[deep], 2) <= 0 else best

        # On mistakes alone, any change looks like a gain.
        paces = PACES[-1:] if guards.only_mistakes(self.situation.before) and not self.options.force else PACES
        best = best_with([Recipe(level, pace) for level in fits.levels for pace in paces])
        if best.pace == 1 and gains[best] > much:  # there is much to learn, and perhaps more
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
