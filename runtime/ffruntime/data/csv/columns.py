"""Which of a CSV's columns training reads, as what, and how they are written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data.csv import roles
from ffruntime.data.csv.cells import NOT_UTF8, Numbers
from ffruntime.data.csv.series import check_one_series, times_of
from ffruntime.data.csv.survey import Column, Survey, check_rows, survey
from ffruntime.data.samples import Account, ReadOptions
from ffruntime.errors import DataError, OptionError
from ffruntime.inputs.preprocess import quoted
from ffruntime.inputs.schema import Schema, conditions

NO_CODES = "none"  # as --missing


@dataclass(frozen=True)
class Columns:
    """The inputs that are numbers and that are text, and the targets but a forecaster's, which is the first number."""

    numbers: tuple[str, ...]
    texts: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    schema: Schema = Schema()  # noqa: RUF009 - it is frozen


def settle(paths: Sequence[Path], options: ReadOptions, log: bool) -> tuple[Columns, Account]:
    """One reading of all the files. Clocks, counters and IDs would only tell a model which row it is looking at."""
    schema = Schema(
        where=conditions(options.where), missing=tuple(cell for cell in options.missing if cell != NO_CODES)
    )
    asked = (options.forecast,) if options.forecast else options.predict
    named = [*asked, *options.inputs, *filter(None, [options.group]), *(name for name, _ in schema.where)]
    found = survey(paths, named, schema)
    check_rows(found)
    for name in options.ignore:
        if not found.sheet.has(name):
            raise OptionError(
                f"{paths[0]} has no column {name!r} to ignore. Its columns are {quoted(found.sheet.header)}."
            )
    targets, given, ignored = (
        list(dict.fromkeys(map(found.column, names))) for names in (asked, options.inputs, options.ignore)
    )
    free = [column for column in found.columns if column not in (*targets, *given, *ignored)]
    free = [column for column in free if column.name and column.name not in found.partial]
    clocks = [column for column in free if roles.is_clock(column)]
    time, date = roles.time_and_date(clocks) if log else (None, None)
    group = found.column(options.group) if options.group else _find_group([c for c in free if c not in clocks])
    schema = replace(
        schema, time=time, date=date, group=group.name if group else None, ignored=tuple(c.name for c in ignored)
    )
    if log:
        parted = bool(options.group or not options.forecast)
        check_one_series(found, schema if parted else replace(schema, group=None), free, options.forecast)

    used = [*targets, *(found.column(name) for name in (time, date, schema.group, *dict(schema.where)) if name)]
    if given:
        kinds = {
            c: roles.NUMBER if c.numeric or log else roles.TEXT
            for c in found.columns
            if c in given and c not in targets
        }
    else:
        kinds = _roles([column for column in free if column not in used], found, schema, log, options)
    numbers = [column for column, kind in kinds.items() if kind == roles.NUMBER]
    texts = [column for column, kind in kinds.items() if kind == roles.TEXT and not log]
    if "\ufffd" in "".join(column.name for column in numbers + texts):
        raise DataError(f"{paths[0]} {NOT_UTF8}")
    left_out = [(c.name, kind) for c, kind in kinds.items() if c not in numbers and c not in texts]
    left_out += [(column.name, "--ignore") for column in ignored]
    left_out += [] if given else [(name, "not in every file") for name in sorted(found.partial) if name]
    schema = _with_marks(schema, found, [*numbers, *(target for target in targets if target.numeric)], options)
    if options.forecast:
        numbers, targets = targets + numbers, []
    account = Account(
        groups=f"the column {quoted([group.name])}" if group else "",
        left_out=tuple((f"the column {quoted([name])}", why) for name, why in left_out),
        remarks=("Numbers have decimal commas.",) * (schema.decimal == ","),
    )
    names = (tuple(column.name for column in part) for part in (numbers, texts, targets))
    return Columns(next(names), next(names), next(names), schema), account


def _roles(columns: list[Column], found: Survey, schema: Schema, log: bool, options: ReadOptions) -> dict[Column, str]:
    kinds = {
        column: roles.ID if roles.group_rank(column) is not None else roles.role_of(column, found.sheet.name, log)
        for column in columns
    }
    inputs = [column for column, kind in kinds.items() if kind == roles.NUMBER or (kind == roles.TEXT and not log)]
    steps = np.diff(times_of(found, schema))
    newest_first = (steps < 0).sum() > (steps > 0).sum()
    counters = [column for column in inputs if column.numeric and roles.counts_rows(column, log, newest_first)]
    # Where nothing else could be an input, an even rise is the quantity that was varied.
    return kinds | dict.fromkeys(counters if options.forecast or len(counters) < len(inputs) else [], roles.COUNTER)


def _find_group(columns: list[Column]) -> Optional[Column]:
    repeating = [column for column in columns if 1 < column.distinct < len(column.filled) > len(column.cells) / 2]
    ranks = {column: rank for column in repeating if (rank := roles.group_rank(column)) is not None}
    return min(ranks, key=ranks.__getitem__, default=None)


def _with_marks(schema: Schema, found: Survey, columns: list[Column], options: ReadOptions) -> Schema:
    if options.decimal:
        return replace(schema, decimal=options.decimal, thousands=True)
    numbers = Numbers(found.sheet.delimiter if len(found.columns) > 1 else None)
    numbers.settle([column.filled for column in columns])
    marks = {mark for mark in ".," for column in columns if column.numeric and mark in "".join(column.filled)}
    mark = numbers.mark or (numbers.usual if marks == {numbers.usual} else None)
    return replace(schema, decimal=mark, thousands=bool(mark) and len(marks) > 1)
