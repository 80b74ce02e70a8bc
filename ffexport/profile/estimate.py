"""A whole profile, from the network and the boards' facts alone."""

from collections.abc import Sequence
from dataclasses import replace

from ffboards import Board
from ffboards.latency import check_method
from ffexport.profile.counts import layer_shapes, mode_cost
from ffexport.profile.record import HeldOut, Profile
from ffexport.profile.target import profile_target
from ffruntime.graph.exits import with_exits_for
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.measure.accuracy import Evaluation
from fftrain.checkpoint import Summary


def profile_network(network: Network, boards: Sequence[Board], title: str, exit_loss: float | None = None) -> Profile:
    layers, priced = layer_shapes(network), [with_exits_for(network, chip, exit_loss) for chip in (False, True)]
    shown = priced[all(board.is_microcontroller for board in boards)]
    return Profile(
        title=title,
        input=network.preprocessing.shape,
        precision=network.precision,
        classifies=network.task.classifies,
        macs=sum(layer.macs for layer in layers),
        weight_bytes=sum(layer.weight_bytes for layer in layers),
        layers=layers,
        modes={name: mode_cost(shown, name) for name in network.modes},
        targets={board.name: profile_target(priced[board.is_microcontroller], board) for board in boards},
        estimate_check={board.kind: check_method(board.kind) for board in boards},
    )


def with_errors(profile: Profile, summary: Summary, exported: Evaluation | None = None) -> Profile:
    """The test error of the export, if that was measured, or else the one that training found."""
    baselines = summary.persistence_errors
    test = HeldOut(summary.test_errors[ONE_PASS], "float", baselines.get("test")) if summary.test_errors else None
    if exported:
        error = exported.error or exported.rmse or 0.0
        test = HeldOut(error, profile.precision, exported.persistence_rmse)
    return replace(profile, test=test, persistence_error=baselines.get("validation"))
