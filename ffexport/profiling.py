"""Profile a model for boards, and show the result as JSON, as a page or in the terminal."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ffboards import Board, BoardError, board_names, load_board
from ffboards.latency import check_method
from ffexport.profile import tables
from ffexport.profile.counts import layer_shapes, mode_cost
from ffexport.profile.evidence import board_measured, read_measurement, with_emulation, with_measurement
from ffexport.profile.page import profile_page
from ffexport.profile.record import Profile
from ffexport.profile.target import profile_target
from ffexport.writers import c
from ffreport import Cell, Table, render
from ffruntime.base.console import print_table
from ffruntime.base.records import to_plain
from ffruntime.base.units import BYTES, MILLISECONDS, show
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from fftrain.checkpoint import read_checkpoint

MARKS = {"": "", "estimated": "", "emulated": "*"}  # the terminal has no room for a word beside each figure


def profile(
    model: str | Path,
    targets: Sequence[str] = (),
    *,
    precision: str = "int8",
    emulate: bool = False,
    measured: Sequence[str | Path] = (),
) -> Profile:
    """What `ffprofile` shows. Without `targets`, for every board that takes this precision."""
    boards = _boards([targets] if isinstance(targets, str) else targets, precision)
    checkpoint = read_checkpoint(model)
    network = checkpoint.int8() if precision == "int8" else checkpoint.network
    model_id = checkpoint.model_id(precision)
    records = [read_measurement(Path(path), network, model_id) for path in measured]
    homes = [board_measured(record, boards) for record in records]
    result = profile_network(network, [*boards, *homes], Path(model).name)
    found = dict(result.targets)
    for board, run in _emulations(network, boards) if emulate else ():
        found[board.name] = with_emulation(found[board.name], run)
    for board, record in zip(homes, records, strict=True):
        found[board.name] = with_measurement(found[board.name], record)
    return replace(result, targets=found)


def profile_network(network: Network, boards: Sequence[Board], title: str) -> Profile:
    layers = layer_shapes(network)
    return Profile(
        title=title,
        input=network.preprocessing.shape,
        precision=network.precision,
        classifies=network.task.classifies,
        macs=sum(layer.macs for layer in layers),
        weight_bytes=sum(layer.weight_bytes for layer in layers),
        layers=layers,
        modes={name: mode_cost(network, name) for name in network.modes},
        targets={board.name: profile_target(network, board) for board in boards},
        estimate_check={board.kind: check_method(board.kind) for board in boards},
    )


def over_budget(
    result: Profile, flash: float | None, ram: float | None, latency_ms: float | None, must_fit: bool = False
) -> list[str]:
    """A line for each broken budget. Latency is judged by the slow end of its range."""
    lines = []
    for name, target in result.targets.items():
        if must_fit and not target.fits and (flash, ram, latency_ms) != (None, None, None):
            lines.append(f"The model does not fit {name}. Use a smaller model, or a larger target.")
        slowest = target.latency_range_ms[1] if target.latency_range_ms else None
        for what, field, used, budget, units in (
            ("flash", "flash_bytes", target.flash_bytes, flash, BYTES),
            ("ram", "ram_bytes", target.ram_bytes, ram, BYTES),
            ("latency", "latency_ms", slowest, latency_ms, MILLISECONDS),
        ):
            if budget is not None and used is None:
                lines.append(f"{name} has no latency to hold against --max-latency. Give one with --measured.")
            elif budget is not None and used is not None and used > budget:
                need = f"{show(used, units)} ({target.bases[field]})"
                lines.append(f"{name} needs up to {need}, over --max-{what} {show(budget, units)}.")
    return lines


def to_json(result: Profile) -> str:
    return json.dumps(to_plain(result), indent=1)


def to_html(result: Profile) -> bytes:
    return render(profile_page(result))


def bundle_reports(network: Network, board: Board, title: str) -> dict[str, bytes]:
    result = profile_network(network, [board], title)
    return {"report.json": to_json(result).encode(), "report.html": to_html(result)}


def print_summary(network: Network, board: Board) -> None:
    result = profile_network(network, [board], "")
    _print_tables(tables.layers_table(result), tables.targets_table(result))
    if board.engines[0] == "ffmicro":
        click.echo(tables.levels_sentence(result.targets[board.name]))


def print_profile(result: Profile) -> None:
    first, *others = result.targets.values()
    details = (
        [] if others else [tables.layer_costs_table(first), tables.latency_table(first), tables.memory_table(first)]
    )
    _print_tables(tables.layers_table(result), tables.modes_table(result), *details, tables.targets_table(result))
    for kind, check in result.estimate_check.items():
        click.echo(tables.check_sentence(kind, check))


def _boards(targets: Sequence[str], precision: str) -> list[Board]:
    if precision not in ("int8", "float"):
        raise OptionError(f"There is no precision {precision!r}. Use int8 or float.")
    try:
        boards = [load_board(name) for name in targets or board_names() if targets or name != "host"]
    except BoardError as error:
        raise OptionError(str(error)) from None
    if len(set(boards)) > len({board.name for board in boards}):
        raise OptionError('Two different targets have the same name. Put `name = "..."` in your board file.')
    suitable = [board for board in boards if precision == "int8" or not board.is_microcontroller]
    if targets and suitable != boards:
        raise OptionError("Microcontrollers take int8 only. Leave out --precision.")
    return suitable if targets else sorted(suitable, key=lambda board: board.kind)


def _emulations(network: Network, boards: Sequence[Board]) -> list[tuple[Board, c.Emulation]]:
    able = [board for board in boards if board.zig_target and board.engines[0] == "ffmicro"]
    if not able:
        raise OptionError(
            "Only Cortex-M0+, M4, M7 and M33 targets can be emulated, such as nano33ble. Add one, or leave out "
            "--emulate.\nA board file that changes `core` must also give its `zig_target` and `zig_cpu`."
        )
    return [(board, c.emulate(network, board)) for board in able if c.footprint(network, board).fits]


def _print_tables(*all_tables: Table) -> None:
    for table in all_tables:
        if len(table.columns) > 1:
            print_table(table.columns, [[_inline(cell) for cell in row] for row in table.rows])
            click.echo()
    click.echo("Figures for a board are estimates, unless marked as measured or (*) emulated.")


def _inline(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return cell
    over = " (over)" if cell.share and cell.share > 1 else ""
    return cell.text + over + MARKS.get(cell.note, f" ({cell.note})")
