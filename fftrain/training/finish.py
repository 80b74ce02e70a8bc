"""From a trained rule to a checkpoint: calibrate, choose the modes, and measure."""

from dataclasses import replace

import numpy as np

from ffruntime.data import Samples
from ffruntime.forecast.mixture import rehearse
from ffruntime.graph.calibrate import calibrate_and_read
from ffruntime.graph.exits import Outputs, answer_in_mode, choose_modes
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import ONE_PASS, Network
from fftrain.checkpoint import Checkpoint, Summary
from fftrain.models.frozen import Frozen
from fftrain.models.torch_ops import apply_in_torch
from fftrain.rules.base import Rule
from fftrain.settings import Settings
from fftrain.training.defaults import spread, spread_rows
from fftrain.training.loop import Trainer
from fftrain.training.scoring import layer_errors, outputs_of, settle_norms

MOST_SEEN = 5000  # training samples, for the norms and the training error
CALIBRATION_MACS = 4e10  # of samples times MACs: a few seconds of numpy


def finish(trainer: Trainer, test: Samples | None) -> Checkpoint:
    rule, validation_y = trainer.rule, np.asarray(trainer.validation.y)
    seen = spread(trainer.train, MOST_SEEN)
    settle_norms(rule, seen.x, np.asarray(seen.y))
    outputs = outputs_of(rule, trainer.validation.x)
    network = rule.network()
    if rule.task.horizon:
        network = _with_warm_filters(network, trainer.train, trainer.validation)
    network = replace(network, modes=choose_modes(network, rule.plans(), outputs, validation_y))
    errors = layer_errors(rule, outputs, validation_y)
    checkpoint = measured(rule, network, seen, test, trainer.settings, errors)
    return replace(
        checkpoint,
        summary=replace(checkpoint.summary, history=tuple(trainer.history)),
        state={name: tensor.cpu().contiguous() for name, tensor in rule.state_dict().items()},
    )


def measured(
    module: Rule | Frozen,
    network: Network,
    seen: Samples,
    test: Samples | None,
    settings: Settings,
    errors_by_layer: tuple[float | None, ...],
) -> Checkpoint:
    """Calibrate a network that has its modes, and score it. Each of the training samples `seen` runs once."""
    macs = {name: sum(graph.macs for graph in network.segments(name)) for name in network.modes}
    first = spread_rows(seen, int(np.clip(CALIBRATION_MACS / max(macs.values()), 256, MOST_SEEN)))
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
        macs=macs[ONE_PASS],
        train_errors=errors(outputs, np.asarray(seen.y)[np.r_[first, rest]]),
        validation_errors={name: mode.error for name, mode in network.modes.items()},
        test_errors=errors(outputs_of(module, test.x), np.asarray(test.y)) if test else {},
        layer_errors=errors_by_layer,
        settings=settings,
        history=(),
    )
    return Checkpoint(summary, replace(network, statistics={**network.statistics, **statistics}), ranges, {})


def _with_warm_filters(network: Network, train: Samples, validation: Samples) -> Network:
    """The validation rows are the latest, so a stream's filters must not start without them."""
    parts = [spread(part, 10_000) for part in (train, validation)]
    x, y = np.concatenate([part.x for part in parts]), np.concatenate([np.asarray(part.y) for part in parts])
    return replace(network, statistics=rehearse(network, x, y))
