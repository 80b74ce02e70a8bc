"""From a trained rule to a checkpoint: calibrate, choose the modes, and measure."""

from dataclasses import replace

import numpy as np

from ffruntime.data import Samples
from ffruntime.forecast.mixture import rehearse
from ffruntime.graph.calibrate import calibrate
from ffruntime.graph.exits import answer_in_mode, choose_modes
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import ONE_PASS, Network
from fftrain.checkpoint import Checkpoint, Summary
from fftrain.training.defaults import spread
from fftrain.training.loop import Trainer
from fftrain.training.scoring import layer_errors, outputs_of, settle_norms

CALIBRATION_MACS = 4e10  # of samples times MACs: a few seconds of numpy


def finish(trainer: Trainer, test: Samples | None) -> Checkpoint:
    rule, validation_y = trainer.rule, np.asarray(trainer.validation.y)
    seen = spread(trainer.train, 5000)
    settle_norms(rule, seen.x, np.asarray(seen.y))
    outputs = outputs_of(rule, trainer.validation.x)
    network = rule.network()
    if rule.task.horizon:
        network = _with_warm_filters(network, trainer.train, trainer.validation)
    network = replace(network, modes=choose_modes(network, rule.plans(), outputs, validation_y))
    macs = {name: sum(graph.macs for graph in network.segments(name)) for name in network.modes}
    calibration = spread(seen, int(np.clip(CALIBRATION_MACS / max(macs.values()), 256, 5000))).x
    ranges, statistics = calibrate(network, calibration)
    network = replace(network, statistics={**network.statistics, **statistics})

    def errors_on(samples: Samples) -> dict[str, float]:
        results = outputs_of(rule, samples.x)
        return {name: error_of(answer_in_mode(network, name, results), np.asarray(samples.y)) for name in network.modes}

    test_errors = errors_on(test) if test else {}
    summary = Summary(
        parameters=rule.parameter_count,
        macs=macs[ONE_PASS],
        train_errors=errors_on(seen),
        validation_errors={name: mode.error for name, mode in network.modes.items()},
        test_errors=test_errors,
        layer_errors=layer_errors(rule, outputs, validation_y),
        settings=trainer.settings,
        history=tuple(trainer.history),
    )
    state = {name: tensor.cpu().contiguous() for name, tensor in rule.state_dict().items()}
    return Checkpoint(summary, network, ranges, state)


def _with_warm_filters(network: Network, train: Samples, validation: Samples) -> Network:
    """The validation rows are the latest, so a stream's filters must not start without them."""
    parts = [spread(part, 10_000) for part in (train, validation)]
    x, y = np.concatenate([part.x for part in parts]), np.concatenate([np.asarray(part.y) for part in parts])
    return replace(network, statistics=rehearse(network, x, y))
