"""One update, from samples to a live generation."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from typing import Optional

import numpy as np

from ffruntime.bundle.state import State
from ffruntime.bundle.store import Update, commit, locked
from ffruntime.data import Samples
from ffruntime.engines import choose_engine
from ffruntime.errors import DataError
from ffruntime.graph.network import Layer, Network
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import quoted
from ffruntime.learn.checks.guards import against_input
from ffruntime.learn.context import LearningContext
from ffruntime.learn.memory import STATS, can_learn
from ffruntime.learn.new_normal import update_normal
from ffruntime.learn.options import Options, Scope
from ffruntime.learn.requantize import in_float
from ffruntime.learn.samples import FEW_GROUPS, FOLDS, UpdateSamples
from ffruntime.learn.search import Outcome, Search
from ffruntime.learn.teach import Lesson, check_teachable, read_lessons, without

CLASSES = "classes"  # among an update's levels: a class was taught, added to or forgotten


def finetune(
    state: State,
    read: Callable[[Task], Samples],
    options: Options,
    engine: Optional[str] = None,
    progress: Callable[[float], object] = float,
) -> Update:
    """Learn from the samples that `read` gives. It is called only once the options and the state folder prove good."""
    with nullcontext() if options.dry_run else locked(state):
        generation, bundle = state.live()
        if bundle.manifest.task.detects_anomalies:
            return update_normal(state, bundle, partial(read, bundle.task), options, engine, _blank(generation))
        if options.add_classes:
            check_teachable(bundle)
        # Teaching needs no local loss, so it also suits a model that was trained end to end.
        only_teaches = (options.add_classes or bundle.taught) and not can_learn(bundle.network)
        scope = {} if only_teaches else options.scope(bundle.network)
        scratch = None if options.dry_run else state.root
        context = LearningContext(choose_engine(bundle, engine), bundle, scratch, options.memory_bytes, progress)
        rest, lessons = read_lessons(read, bundle, options.add_classes)
        network, update = bundle.network, _blank(generation)
        if len(rest) and (scope or not lessons):
            export = state.open(0).network if generation else bundle.network
            network, update = _adapt(context, export, rest, options, scope or options.scope(network), update)
        if lessons:
            network, update = _teach(context, network, lessons, options, update)
        update = replace(update, dry_run=options.dry_run)
        if network is bundle.network or options.dry_run:
            return update
        return commit(state, bundle.rewritten(network), replace(update, kept=True))


def forget(state: State, labels: Sequence[str]) -> Update:
    with locked(state):
        generation, bundle = state.live()
        network, gone = without(bundle.network, labels)
        update = replace(_blank(generation), kept=True, reason=f"Forgot {quoted(gone)}.", levels=(CLASSES,))
        return commit(state, bundle.rewritten(network), replace(update, forgotten=gone))


def _blank(generation: int) -> Update:
    time = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Update(kept=False, generation=generation, reason="", samples=0, labelled=False, parent=generation, time=time)


def _adapt(
    context: LearningContext, export: Network, given: Samples, options: Options, scope: Scope, update: Update
) -> tuple[Network, Update]:
    """What the samples of trained classes make of the live network. That itself, if the checks decline."""
    live = context.bundle.network
    samples = UpdateSamples.of(context, live.task.aims(given))
    if samples.y is None and (STATS not in scope or set(options.levels) - {STATS}):
        raise DataError(
            "The data has no labels, which only the level stats can do without. "
            "Give each class a folder, or put the labels in `y`."
        )
    objection = against_input(samples, live)
    if objection and not (options.force and samples.group_count >= FOLDS):
        outcome = Outcome(objection)
    else:
        outcome = Search(context, export, samples, options, scope).run()
    update = _record(update, outcome, samples)
    if outcome.objection or outcome.after is None:
        return live, update
    # The update may have begun again from the export, which has no taught class.
    network, taught = outcome.after.network, context.bundle.taught
    return taught.stored_in(network) if taught else network, update


def _teach(
    context: LearningContext, network: Network, lessons: dict[str, Samples], options: Options, update: Update
) -> tuple[Network, Update]:
    taught, known, remarks = {}, context.bundle.taught, []
    for label, samples in lessons.items():
        lesson = Lesson(context, network, label, samples)
        if options.add_classes or options.force or (known and lesson.resembles(known)):
            network, taught[label] = lesson.added_to(network), len(samples)
            remarks += lesson.doubts(network)
        else:
            remarks.append(f"The samples of {quoted([label])} look unlike it; --add-classes adds them even so.")
    if update.reason:
        remarks.append(f"{'For the' if update.levels else 'Declined for the'} trained classes: {update.reason}")
    counts = ", ".join(f"{quoted([label])} from {count:,} sample{'s' * (count > 1)}" for label, count in taught.items())
    return network, replace(
        update,
        reason=" ".join([f"taught {counts}."] * bool(taught) + remarks),
        samples=update.samples + sum(taught.values()),
        labelled=True,
        levels=update.levels + (CLASSES,) * bool(taught),
        taught=taught,
    )


def _record(update: Update, outcome: Outcome, samples: UpdateSamples) -> Update:
    before, after = outcome.before, outcome.after
    update = replace(
        update,
        reason=_refusal(outcome, samples) if outcome.objection else _account(outcome, samples),
        samples=len(samples),
        labelled=samples.y is not None,
        error_before=before.error if before else None,
        error_after=after.error if after else None,
        confidence_before=before.confidence if before else None,
        confidence_after=after.confidence if after else None,
        tried=outcome.tried,
    )
    if outcome.objection or before is None or after is None:
        return update
    by_layer = {n: _changes(before.network, after.network, layer) for n, layer in enumerate(before.network.layers, 1)}
    changes = {name: change for found in by_layer.values() for name, change in found.items()}
    return replace(
        update, levels=after.levels, layers=tuple(n for n, found in by_layer.items() if found), changes=changes
    )


def _refusal(outcome: Outcome, samples: UpdateSamples) -> str:
    """What was tried on few groups may have failed for that alone."""
    few = outcome.after is not None and samples.group_count < FEW_GROUPS
    advice = f" First collect more scenes or recordings: these are only {samples.group_count}." if few else ""
    return f"{outcome.objection}{advice}"


def _account(outcome: Outcome, samples: UpdateSamples) -> str:
    assert outcome.after is not None
    damped = f", damped to {outcome.step_scale:.0%}" if outcome.step_scale < 1 else ""
    left_out = f" ({samples.left_out} blank or repeated ones were left out)" if samples.left_out else ""
    kind = "unlabelled" if samples.y is None else "labelled"
    groups = f" in {samples.group_count:,} groups" if samples.group_count < len(samples) else ""
    return f"{'+'.join(outcome.after.levels)}{damped}, on {len(samples):,} {kind} samples{groups}{left_out}."


def _changes(old: Network, new: Network, layer: Layer) -> dict[str, float]:
    """How far each operation's weights have moved, in percent of their norm. Rounding does not count."""
    was, now = in_float(old, layer), in_float(new, layer)
    weights = {op.output: (op.array(was, "weight"), op.array(now, "weight")) for op in layer.learners}
    changes = {
        name: round(float(100 * np.linalg.norm(b - a) / (np.linalg.norm(a) + 1e-12)), 2)
        for name, (a, b) in weights.items()
    }
    return {name: change for name, change in changes.items() if change}
