"""Try the levels that the data allows, and settle on the best combination, or on a reason to keep none."""

from dataclasses import dataclass, field, replace
from typing import Optional

import numpy as np

from ffruntime.graph.gaussians import FALSE_ALARMS
from ffruntime.graph.network import ANOMALY, ONE_PASS, Network
from ffruntime.graph.taught import teaching_tensors
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.checks import guards
from ffruntime.learn.checks.class_fit import ClassFit
from ffruntime.learn.checks.domain_shift import LIKELY, SURE, DomainShift, falls_short, has_adapted
from ffruntime.learn.checks.evaluation import Evaluation, mix_of
from ffruntime.learn.checks.novelty import Novelty
from ffruntime.learn.context import LearningContext
from ffruntime.learn.familiar import familiar_with
from ffruntime.learn.levels.cross_validation import CrossValidation, Recipe
from ffruntime.learn.levels.light import can_match_light, match_light
from ffruntime.learn.levels.stats import Evidence, match_statistics, record_statistics
from ffruntime.learn.memory import LAYERS, READOUT, STATS
from ffruntime.learn.options import Options, Scope
from ffruntime.learn.recalibrate import recalibrated
from ffruntime.learn.samples import UpdateSamples, lower_bound, worth

STEP_SCALES, LONG_STEP_SCALE = (1.0, 0.5, 0.25), 3.0
EXPORT = "export"  # among an update's levels: it began again from the export's weights
DETECTOR = "detector"  # it changed only what counts as unknown


@dataclass(frozen=True)
class Outcome:
    objection: Optional[str]
    before: Optional[Evaluation] = None
    after: Optional[Evaluation] = None
    step_scale: float = 1.0
    tried: dict[str, float] = field(default_factory=dict)


class Search:
    def __init__(
        self, context: LearningContext, export: Network, samples: UpdateSamples, options: Options, scope: Scope
    ) -> None:
        self.context, self.export, self.samples, self.options, self.scope = context, export, samples, options, scope
        self.live, self.judged = context.bundle.network, samples.part(context, samples.judged)
        self.tried: dict[str, float] = {}
        self._fits: dict[Evaluation, ClassFit] = {}
        self._inputs = ActivationCache.begin(context, self.judged.x)
        before = self._evaluate(self.live)
        self.as_exported = before if self.live is export else self._evaluate(export, (EXPORT,))
        novelty = Novelty.of(export, self._inputs, self.as_exported.predicted_mix, round(worth(self.judged.groups)))
        self.shift = DomainShift.of(before, novelty, self._fit)

    def run(self) -> Outcome:
        shift, force, before = self.shift, self.options.force, self.shift.before
        if self._has_returned:
            return Outcome(None, before, self.as_exported)
        if not force and (objection := self._objection_at_sight()):
            return self._declined(Outcome(objection, before))
        matched, step_scale = self._matched(), 1.0
        best = self._likeliest(matched)
        if self.samples.y is None:
            objection = self._objection_without_labels(best)
        else:
            objection = guards.against_labels(best, self._fit(best)) if self.live.task.classifies else None
            best = self._best_by_labels(matched)
            if force or not objection:
                best, step_scale = self._best_with_gradients(best)
                self.context.progress(1.0)
                objection = guards.against_labelled(best, before, self.export)
                if not objection and not self._is_better(best, shift.z_score):
                    objection = "Nothing that was tried does clearly better on held-out samples. More of them may help."
        if objection and not force:
            return self._declined(Outcome(objection, before, best, step_scale, self.tried))
        network = recalibrated(best, self.export, shift.weight_of_labels)
        # At home, and with the layers as they were, the samples only add to those of training.
        weight = shift.weight if shift.changed or LAYERS in best.levels else shift.weight_of_labels
        network = familiar_with(self.context, network, self.judged, weight, shift.novelty.is_far)
        network = replace(network, learned={**network.learned, **shift.remembered()})
        return Outcome(None, before, replace(best, network=network), step_scale, self.tried)

    def _declined(self, outcome: Outcome) -> Outcome:
        """A model may answer well in new conditions and yet call them unknown. Then only its detector learns."""
        before, judged = self.shift.before, self.judged
        if not teaching_tensors(self.live) or self.options.levels or self.options.picked:
            return outcome
        if guards.against_knowing(self.shift, self._fit(before), self.export):
            return outcome
        unknown = self.context.features(self.live, judged.x, np.arange(len(judged)))[ANOMALY][:, 0] > 1
        if lower_bound(unknown, judged.groups, SURE) <= FALSE_ALARMS:
            return outcome
        network = familiar_with(self.context, self.live, judged, 1.0, far=False)
        return Outcome(None, before, replace(before, network=network, levels=(DETECTOR,)), tried=self.tried)

    @property
    def _may_start_again(self) -> bool:
        """Whether the device has left the conditions that it adapted to, so that the export may be the better start."""
        return has_adapted(self.live) and not self.shift.seen and STATS in self.scope and not self.options.picked

    @property
    def _has_returned(self) -> bool:
        """Whether it is back in the conditions of training, and the export does better there."""
        before, exported = self.shift.before, self.as_exported
        if self.shift.changed or not self._may_start_again:
            return False
        if before.y is None:
            return self.live.task.classifies and self._fit(exported).likeness.mean() > self._fit(before).likeness.mean()
        return exported.gain_over(before, 0) > 0 and not guards.errs_more(exported, before)

    def _objection_at_sight(self) -> Optional[str]:
        objection = guards.against_samples(self.shift)
        if objection or (self.samples.y is not None and set(self.scope) != {STATS}):
            return objection
        return guards.against_statistics(self.shift, asked=bool(self.options.levels))

    def _matched(self) -> list[Evaluation]:
        """The ways to match statistics; or the model as it is, if there is no call for that."""
        shift, before = self.shift, self.shift.before
        if STATS not in self.scope or not (shift.changed or self.options.force):
            return [before]
        starts = [before, self.as_exported] if self._may_start_again else [before]
        return [evaluation for start in starts for evaluation in self._matched_from(start)]

    def _matched_from(self, start: Evaluation) -> list[Evaluation]:
        """The least change first. Matching every layer on a few samples adds noise, so it is spared if that will do."""
        cache, evidence = ActivationCache.begin(self.context, self.judged.x, self.judged.y), self._evidence()
        network, numbers, levels, least = start.network, self.scope[STATS], (*start.levels, STATS), []
        if 1 in numbers and can_match_light(self.context.bundle):
            lit = self._evaluate(match_light(network, cache, evidence), levels)
            least = [lit] if network.task.classifies and self._is_nearer(lit, start) else []
            if least and not falls_short(lit, self._fit(lit), LIKELY, slice(None)):
                return least
            network = network if self.shift.seen else lit.network  # or these samples would have their say twice
        # Matching covariances is nearly always the better way, but it amplifies noise where a signal is gone for good.
        ways = [evidence, replace(evidence, balance=0)] if evidence.balance and not self.shift.seen else [evidence]
        return least + [self._evaluate(match_statistics(network, cache, numbers, way), levels) for way in ways]

    def _is_nearer(self, after: Evaluation, before: Evaluation) -> bool:
        """To the classes, and not by taking all samples for a few of them."""
        return guards.is_spread(after) and self._fit(after).likeness.mean() > self._fit(before).likeness.mean()

    def _likeliest(self, evaluations: list[Evaluation]) -> Evaluation:
        """The best, as far as can be told without labels: its samples fit their classes, and it is sure of them."""
        if len(evaluations) == 1 or not self.live.task.classifies:
            return evaluations[0]
        return max(evaluations, key=lambda each: self._fit(each).likeness @ each.answers.max(axis=1))

    def _best_by_labels(self, matched: list[Evaluation]) -> Evaluation:
        before, best = self.shift.before, min(matched, key=lambda evaluation: evaluation.losses.mean())
        if best is not before:
            self.tried["+".join(best.levels)] = best.error or 0.0
        return best if self.options.levels or self._is_better(best, 0) else before

    def _is_better(self, after: Evaluation, z_score: float) -> bool:
        """The labels prove it. Or they are too few to tell, and it is what the samples would get without them."""
        before = self.shift.before
        if guards.errs_more(after, before):
            return False
        if guards.gains(after, before, z_score):
            return True
        unlearned = after.levels[-1:] == (STATS,) and self.live.task.classifies and self.shift.is_new
        return unlearned and after.gain_over(before, -LIKELY) > 0 and not self._objection_without_labels(after)

    def _objection_without_labels(self, after: Evaluation) -> Optional[str]:
        before = self.shift.before
        if not self.live.task.classifies:
            return None
        return guards.against_unlabelled(before, after, self._fit(before), self._fit(after))

    def _best_with_gradients(self, start: Evaluation) -> tuple[Evaluation, float]:
        assert self.samples.y is not None
        scope, asked = dict(self.scope), self.options.levels
        if not asked and not guards.covers_classes(self.live, self.samples.y):
            scope.pop(LAYERS, None)  # a layer would give up what only the absent classes need
        if not scope.keys() & {READOUT, LAYERS}:
            return start, 1.0
        fits, evaluations, gains = CrossValidation(self.context, start.network, self.samples, scope), {}, {}

        least, z_score = guards.least_gain(start), self.shift.z_score
        much = 10 * least

        def best_with(recipes: list[Recipe]) -> Recipe:
            for recipe in recipes:
                evaluations[recipe] = replace(
                    start, outputs=fits.held_out(recipe, [ONE_PASS]), levels=(*start.levels, recipe.level)
                )
                # A gain must be proven. Among those that are, the same caution would always pick the smallest step.
                proven = guards.gains(evaluations[recipe], start, z_score)
                gains[recipe] = evaluations[recipe].gain_over(start, z_score / 2 if proven else z_score)
            best = max(gains, key=gains.__getitem__)
            deep = max((recipe for recipe in gains if recipe.level == LAYERS), key=gains.__getitem__, default=best)
            # Layers gain more than readouts from the third of the samples that a fold lacks, so they win a near tie.
            return deep if gains[deep] > much and evaluations[best].gain_over(evaluations[deep], 2) <= 0 else best

        # On mistakes alone, any change looks like a gain.
        damped = guards.only_mistakes(self.shift.before) and not self.options.force
        step_scales = STEP_SCALES[-1:] if damped else STEP_SCALES
        best = best_with([Recipe(level, step_scale) for level in fits.levels for step_scale in step_scales])
        if best.step_scale == 1 and gains[best] > much:  # there is much to learn, and perhaps more
            best = best_with([Recipe(best.level, LONG_STEP_SCALE)])
        for recipe in sorted(gains, key=gains.__getitem__):
            self.tried["+".join(evaluations[recipe].levels)] = evaluations[recipe].error or 0.0
        if gains[best] < least and (start.levels or not self.options.force):
            return start, 1.0
        network = fits.without(None, best)
        if best.level == LAYERS:
            cache = ActivationCache.begin(self.context, self.judged.x, self.judged.y)
            network = record_statistics(network, cache, min(scope[LAYERS]), self._evidence())
        return replace(evaluations[best], network=network, outputs=fits.held_out(best, network.modes)), best.step_scale

    def _evidence(self) -> Evidence:
        usual, y = self.live.statistics["class.share"], self.judged.y
        mix = usual if y is None else mix_of(self.live, y)
        balance = float(np.clip((np.minimum(mix, usual).sum() - 0.5) / 0.3, 0, 1))
        return Evidence(mix, self.judged.groups, self.shift.weight, balance)

    def _evaluate(self, network: Network, levels: tuple[str, ...] = ()) -> Evaluation:
        outputs = self.context.outputs(network, self.judged.x, np.arange(len(self.judged)), network.modes)
        return Evaluation(network, outputs, self.judged.y, self.judged.groups, levels)

    def _fit(self, evaluation: Evaluation) -> ClassFit:
        if evaluation not in self._fits:
            self._fits[evaluation] = ClassFit.of(evaluation, self._inputs)
        return self._fits[evaluation]
