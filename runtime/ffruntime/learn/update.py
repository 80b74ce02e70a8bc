"""One update, from samples to a live generation."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timezone
from typing import Optional

import numpy as np

from ffruntime.bundle.state import State
from ffruntime.bundle.store import Update, commit, locked
from ffruntime.data import Samples
from ffruntime.engines import choose_engine
from ffruntime.errors import DataError
from ffruntime.graph.network import Layer, Network
from ffruntime.learn.checks.guards import against_input
from ffruntime.learn.context import LearningContext
from ffruntime.learn.memory import STATS
from ffruntime.learn.new_normal import update_normal
from ffruntime.learn.options import Options
from ffruntime.learn.requantize import in_float
from ffruntime.learn.samples import FEW_GROUPS, FOLDS, UpdateSamples
from ffruntime.learn.search import Outcome, Search


def finetune(
    state: State,
    read: Callable[[], Samples],
    options: Options,
    engine: Optional[str] = None,
    progress: Callable[[float], object] = float,
) -> Update:
    """Learn from the samples that `read` gives. It is called only once the options and the state folder prove good."""
    with nullcontext() if options.dry_run else locked(state):
        generation, bundle = state.live()
        if bundle.manifest.task.detects_anomalies:
            return update_normal(state, bundle, read, options, engine, _blank(generation))
        scope = options.scope(bundle.network)
        scratch = None if options.dry_run else state.root
        context = LearningContext(choose_engine(bundle, engine), bundle, scratch, options.memory_bytes, progress)
        samples = UpdateSamples.of(context, bundle.network.task.aims(read()))
        if samples.y is None and (STATS not in scope or set(options.levels) - {STATS}):
            raise DataError(
                "The data has no labels, which only the level stats can do without. "
                "Give each class a folder, or put the labels in `y`."
            )
        objection = against_input(samples, bundle.network)
        if objection and not (options.force and samples.group_count >= FOLDS):
            outcome = Outcome(objection)
        else:
            export = state.open(0).network if generation else bundle.network
            outcome = Search(context, export, samples, options, scope).run()
        update = replace(_record(outcome, samples, generation), dry_run=options.dry_run)
        if outcome.objection or outcome.after is None or options.dry_run:
            return update
        return commit(state, bundle.rewritten(outcome.after.network), replace(update, kept=True))


def _blank(generation: int) -> Update:
    time = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Update(kept=False, generation=generation, reason="", samples=0, labelled=False, parent=generation, time=time)


def _record(outcome: Outcome, samples: UpdateSamples, generation: int) -> Update:
    before, after = outcome.before, outcome.after
    update = Update(
        kept=False,
        generation=generation,
        reason=_refusal(outcome, samples) if outcome.objection else _account(outcome, samples),
        samples=len(samples),
        labelled=samples.y is not None,
        parent=generation,
        time=datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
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
