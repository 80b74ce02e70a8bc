"""A profile in the terminal."""

import click

from ffexport.profile import tables
from ffexport.profile.record import Profile
from ffreport import Cell, Table
from ffruntime.base.console import print_table

MARKS = {"": "", "estimated": "", "emulated": "*"}  # the terminal has no room for a word beside each figure


def print_summary(result: Profile) -> None:
    _print_tables(tables.layers_table(result), tables.load_table(result), tables.targets_table(result))
    for target in result.targets.values():
        if target.engine == "ffmicro":
            click.echo(tables.levels_sentence(target))


def print_profile(result: Profile) -> None:
    first, *others = result.targets.values()
    details = (
        [] if others else [tables.layer_costs_table(first), tables.latency_table(first), tables.memory_table(first)]
    )
    boards = tables.load_table(result), tables.targets_table(result)
    _print_tables(tables.layers_table(result), tables.modes_table(result), *details, *boards)
    for kind, check in result.estimate_check.items():
        click.echo(tables.check_sentence(kind, check))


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
