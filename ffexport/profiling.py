"""Profile a checkpoint for boards: estimates, and emulations and measurements where there are any."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ffboards import Board, BoardError, board_names, load_board
from ffexport.precision import network_at, takes
from ffexport.profile.estimate import profile_network, with_errors
from ffexport.profile.evidence import board_measured, read_measurement, with_emulation, with_measurement
from ffexport.profile.record import Profile
from ffexport.writers import c
from ffruntime.errors import OptionError
from ffruntime.graph.exits import with_exits_for
from ffruntime.graph.network import Network
from fftrain.checkpoint import read_checkpoint


def profile(
    model: str | Path,
    targets: Sequence[str] = (),
    *,
    precision: str = "int8",
    exit_loss: float | None = None,
    emulate: bool = False,
    measured: Sequence[str | Path] = (),
) -> Profile:
    """What `ffprofile` shows. Without `targets`, for every board that takes this precision."""
    boards = _boards([targets] if isinstance(targets, str) else targets, precision)
    checkpoint = read_checkpoint(model)
    network = network_at(precision, checkpoint, boards)
    model_id = checkpoint.model_id(precision, exit_loss)
    records = [read_measurement(Path(path), network, model_id) for path in measured]
    homes = [board_measured(record, boards) for record in records]
    result = with_errors(profile_network(network, [*boards, *homes], Path(model).name, exit_loss), checkpoint.summary)
    found = dict(result.targets)
    on_chip = with_exits_for(network, chip=True, points=exit_loss)
    for board, run in _emulations(on_chip, boards) if emulate else ():
        found[board.name] = with_emulation(found[board.name], on_chip, run)
    for board, record in zip(homes, records, strict=True):
        found[board.name] = with_measurement(found[board.name], network, record)
    return replace(result, targets=found)


def _boards(targets: Sequence[str], precision: str) -> list[Board]:
    try:
        boards = [load_board(name) for name in targets or board_names() if targets or name != "host"]
    except BoardError as error:
        raise OptionError(str(error)) from None
    if len(set(boards)) > len({board.name for board in boards}):
        raise OptionError('Two different targets have the same name. Put `name = "..."` in your board file.')
    return boards if targets else sorted((b for b in boards if takes(b, precision)), key=lambda board: board.kind)


def _emulations(network: Network, boards: Sequence[Board]) -> list[tuple[Board, c.Emulation]]:
    able = [board for board in boards if board.zig_target and board.engines[0] == "ffmicro"]
    if not able:
        raise OptionError(
            "Only Cortex-M0+, M4, M7 and M33 targets can be emulated, such as nano33ble. Add one, or leave out "
            "--emulate.\nA board file that changes `core` must also give its `zig_target` and `zig_cpu`."
        )
    return [(board, c.emulate(network, board)) for board in able if c.footprint(network, board).fits]
