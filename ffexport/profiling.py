"""Profile a network for boards, and show the result as JSON, as a page or in the terminal."""

import json
from collections.abc import Sequence

import click

from ffboards import Board
from ffboards.latency import check_method
from ffexport import profile_tables as tables
from ffexport.profile_counts import layer_shapes, mode_cost, precision_of
from ffexport.profile_page import profile_page
from ffexport.profile_record import Profile
from ffexport.profile_target import profile_target
from ffreport import Cell, Table, render
from ffruntime.console import print_table
from ffruntime.graph.network import Network
from ffruntime.records import to_plain


def profile_network(network: Network, boards: Sequence[Board], title: str) -> Profile:
    layers = layer_shapes(network)
    return Profile(
        title=title,
        input=network.preprocessing.shape,
        precision=precision_of(network),
        classifies=network.task.classifies,
        macs=sum(layer.macs for layer in layers),
        weight_bytes=sum(layer.weight_bytes for layer in layers),
        layers=layers,
        modes={name: mode_cost(network, name) for name in network.modes},
        targets={board.name: profile_target(network, board) for board in boards},
        estimate_check={board.kind: check_method(board.kind) for board in boards},
    )


def to_json(profile: Profile) -> str:
    return json.dumps(to_plain(profile), indent=1)


def to_html(profile: Profile) -> bytes:
    return render(profile_page(profile))


def bundle_reports(network: Network, board: Board, title: str) -> dict[str, bytes]:
    profile = profile_network(network, [board], title)
    return {"report.json": to_json(profile).encode(), "report.html": to_html(profile)}


def print_summary(network: Network, board: Board) -> None:
    profile = profile_network(network, [board], "")
    _print_tables(tables.layers_table(profile), tables.targets_table(profile))


def _print_tables(*all_tables: Table) -> None:
    for table in all_tables:
        print_table(table.columns, [[_inline(cell) for cell in row] for row in table.rows])
        click.echo()
    click.echo("Figures for a board are estimates unless marked.")


def _inline(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return cell
    return cell.text if cell.note in ("", "estimated") else f"{cell.text} ({cell.note})"
