"""From a trained rule to a checkpoint: calibrate, choose the modes, and measure."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ffruntime.data import Samples
from ffruntime.forecast.mixture import rehearse
from ffruntime.graph.calibrate import calibrate_and_read
from ffruntime.graph.exits import Outputs, answer_in_mode, choose_modes
from ffruntime.graph.metrics import error_of, is_clearly_lower, sample_losses
from ffruntime.graph.network import EARLY_EXIT, ONE_PASS, Network
from ffruntime.measure.accuracy import persistence_error
from fftrain.checkpoint import Checkpoint, Int8Check, Summary
from fftrain.models.equalize import with_equalized_input
from fftrain.models.frozen import Frozen
from fftrain.models.torch_ops import apply_in_torch
from fftrain.rules.base import Rule
from fftrain.settings import Settings
from fftrain.training.convex import refit_to_changes, solve_for_inputs
from fftrain.training.defaults import spread, spread_rows
from fftrain.training.familiar import grouped, with_class_statistics
from fftrain.training.loop import MOST_SEEN, Trainer
from fftrain.training.scoring import layer_errors, one_pass_answers, outputs_of, settle_norms
from fftrain.training.sound.tuning import tuned_for_room

STRETCHES = 16  # of the validation rows. Those of one stretch err together, and count as one.
CALIBRATION_MACS = 4e10  # of samples times MACs: a few seconds of numpy
CHECK_MACS, FEWEST_CHECKED = 1e10, 300  # the same for the check of int8, and the samples that it takes anyway

log = logging.getLogger("ffedge")


class Choice(NamedTuple):
    """What the validation samples showed, while the network had not learned from them."""

    network: Network
    outputs: Outputs
    layer_errors: tuple[float | None, ...]


def choose(trainer: Trainer) -> Choice:
    rule, network = trainer.rule, _settled(trainer)
    outputs, y = outputs_of(rule, trainer.validation.x), np.asarray(rule.task.aims(trainer.validation).y)
    if trainer.room:
        network = tuned_for_room(network, rule, trainer.room, trainer.validation, outputs)
    else:
        network = replace(network, modes=choose_modes(network, rule.plans(), outputs, y))
    if not network.layers[0].convolutions and trainer.validation.spans is not None:
        network = _unless_regression_does(network, rule, outputs, trainer.validation)
    return Choice(network, outputs, layer_errors(rule, outputs, y))


def finish(trainer: Trainer, choice: Choice, test: Samples | None, on_all: Trainer | None = None) -> Checkpoint:
    """`on_all` has gone on with the network since the choice."""
    rule, (network, outputs, errors) = trainer.rule, choice
    rule.training_heads.clear()
    if on_all:
        network = replace(_settled(on_all), task=network.task, modes=network.modes)
        outputs = outputs_of(rule, trainer.validation.x)
    splits, seen = (trainer.train, trainer.validation, test), (on_all or trainer).seen()
    checkpoint = measured(rule, network, splits, trainer.settings, errors, seen)
    checkpoint = with_int8_check(checkpoint, trainer.validation, outputs)
    if rule.task.classifies:
        checkpoint = with_class_statistics(checkpoint, _known(trainer, on_all, seen))
    held_out = {"validation": trainer.validation, "test": test} if rule.task.horizon else {}
    persistence = {split: persistence_error(samples) for split, samples in held_out.items() if samples}
    return replace(
        checkpoint,
        summary=replace(checkpoint.summary, history=tuple(trainer.history), persistence_errors=persistence),
        state={name: tensor.cpu().contiguous() for name, tensor in rule.state_dict().items()},
        held_out=dict(choice.outputs) if on_all else {},
    )


def measured(
    module: Rule | Frozen,
    network: Network,
    splits: tuple[Samples, Samples, Samples | None],
    settings: Settings,
    errors_by_layer: tuple[float | None, ...],
    seen: Samples | None = None,
) -> Checkpoint:
    """Calibrate a network that has its modes, and score it. The splits are for training, validation and test."""
    seen, test = network.task.aims(seen or spread(splits[0], MOST_SEEN)), splits[2] and network.task.aims(splits[2])
    first = calibration_rows(network, seen)
    rest = np.setdiff1d(np.arange(len(seen)), first)
    apply = apply_in_torch if isinstance(module, Frozen) else None
    (ranges, statistics), outputs = calibrate_and_read(network, seen.x[first], apply)
    if len(rest):
        more = outputs_of(module, seen.x[rest])
        outputs = {name: np.concatenate([values, more[name]]) for name, values in outputs.items()}

    def errors(outputs: Outputs, y: np.ndarray) -> dict[str, float]:
        return {name: error_of(answer_in_mode(network, name, outputs), y) for name in network.modes}

    summary = Summary(
        parameters=module.parameter_count,
        macs=sum(graph.macs for graph in network.segments(ONE_PASS)),
        train_errors=errors(outputs, np.asarray(seen.y)[np.r_[first, rest]]),
        validation_errors={name: mode.error for name, mode in network.modes.items()},
        test_errors=errors(outputs_of(module, test.x), np.asarray(test.y)) if test else {},
        layer_errors=errors_by_layer,
        settings=settings,
        history=(),
        labels=network.task.labels,
        inputs=network.preprocessing.columns,
        samples={name: len(part or ()) for name, part in zip(("train", "validation", "test"), splits, strict=True)},
    )
    if EARLY_EXIT in network.modes and len(network.modes[EARLY_EXIT].exits) == 1:
        log.info(
            "Early exit will save nothing: the validation data shows no earlier stop that is both safe and faster."
        )
    return Checkpoint(summary, replace(network, statistics={**network.statistics, **statistics}), ranges, {})


def calibration_rows(network: Network, seen: Samples) -> np.ndarray:
    """The samples that give the ranges."""
    macs = network.graph([layer.output for layer in network.layers], "each").macs
    return spread_rows(seen, int(np.clip(CALIBRATION_MACS / macs, 256, MOST_SEEN)))


def with_int8_check(checkpoint: Checkpoint, validation: Samples, in_float: Outputs) -> Checkpoint:
    """Measure what int8 loses on the validation samples, whose float outputs are given, and say so if it matters."""
    int8 = checkpoint.int8()
    rows = spread_rows(validation, max(int(CHECK_MACS / checkpoint.summary.macs), FEWEST_CHECKED))
    x, y = validation.x[rows], np.asarray(int8.task.aims(validation).y)[rows]
    answers = answer_in_mode(int8, ONE_PASS, in_float)[rows], one_pass_answers(int8, x)
    return with_int8_loss(checkpoint, *answers, y)


def with_int8_loss(checkpoint: Checkpoint, in_float: np.ndarray, as_int8: np.ndarray, y: np.ndarray) -> Checkpoint:
    """From the one-pass answers to the same samples."""
    network, answers = checkpoint.network, (in_float, as_int8)
    before, after = (error_of(answer, y) for answer in answers)
    point = 1.0 if network.task.classifies else float(np.sqrt(np.mean(network.parameters["target.gain"] ** 2))) / 100
    if network.task.from_last:  # the gain is that of the changes, and a point is a share of the values' deviation
        point = float(1 / network.ops[0].array(network.parameters, "gain")[0]) / 100
    is_clear = is_clearly_lower(*(sample_losses(answer, y) for answer in answers))
    check = Int8Check(len(y), before, after, (after - before) / point, is_clear)
    if warning := check.warning(network.task.classifies):
        log.warning(warning)
    return replace(checkpoint, summary=replace(checkpoint.summary, int8=check))


def _known(trainer: Trainer, on_all: Trainer | None, seen: Samples) -> list[Samples]:
    """All the samples at hand, and those that were `seen` if training varied them."""
    train = (on_all or trainer).train
    parts = grouped(train) if on_all else grouped(train, trainer.validation)
    if trainer.room or trainer.motion:
        parts.append(replace(seen, groups=np.asarray(parts[0].groups)[spread_rows(train, MOST_SEEN)]))
    return parts


def _settled(trainer: Trainer) -> Network:
    """The network as it stands, without modes."""
    rule, seen = trainer.rule, trainer.seen()
    settle_norms(rule, seen.x, np.asarray(seen.y))
    solve_for_inputs(rule, trainer.train)
    if not rule.task.horizon:
        network = rule.network()
        return with_equalized_input(network, seen.x[calibration_rows(network, seen)])
    if trainer.settings.recipe != "paper":
        refit_to_changes(rule, trainer.train)
    # A stream reads the units of its columns from the first operation, so that is not equalised.
    return _with_warm_filters(rule.network(), trainer.train, trainer.validation)


def _unless_regression_does(network: Network, rule: Rule, outputs: Outputs, validation: Samples) -> Network:
    """Readings drift, and a regression on the inputs bears that best. So the layers must be clearly better."""
    y, order = np.asarray(validation.y), np.argsort(np.asarray(validation.spans)[:, 0])
    plain = replace(network, modes=choose_modes(replace(network, layers=network.layers[:1]), rule.plans(), outputs, y))
    losses = (sample_losses(answer_in_mode(each, ONE_PASS, outputs), y)[order] for each in (network, plain))
    stretches = np.arange(len(y)) * STRETCHES // len(y)
    return network if is_clearly_lower(*(np.bincount(stretches, each) for each in losses)) else plain


def _with_warm_filters(network: Network, train: Samples, validation: Samples) -> Network:
    """The validation rows are the latest, so a stream's filters must not start without them."""
    parts = [spread(part, 10_000) for part in (train, validation)]
    x, y = np.concatenate([part.x for part in parts]), np.concatenate([np.asarray(part.y) for part in parts])
    return replace(network, statistics=rehearse(network, x, y))
