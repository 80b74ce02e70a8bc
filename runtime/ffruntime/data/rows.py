"""A CSV file or pipe, one row at a time."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Optional, TextIO, Union

import numpy as np

from ffruntime.data.csv import roles
from ffruntime.data.csv.cells import Ambiguous, codes_in
from ffruntime.data.csv.series import check_one_series
from ffruntime.data.csv.sheet import Sheet, is_total, look_ahead, open_sheet
from ffruntime.data.csv.survey import check_rows, survey
from ffruntime.data.csv.times import Times, elapsed
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted
from ffruntime.inputs.schema import Schema, is_code

BACKWARD_STEPS = 3  # with none forward before them, they show a log whose newest row is first
SURVEYED_ROWS, SURVEYED_CELLS = 2000, 200_000
TOTAL = "it is a total, not a reading"

log = logging.getLogger("ffedge")


class Row(NamedTuple):
    """`values` is float64, with NaN for each cell that cannot be read, and None for a torn line. `time` is seconds."""

    line: int
    values: Optional[np.ndarray]
    time: Optional[float] = None
    problem: Optional[str] = None
    unfinished: bool = False  # no line break ends it, so its writer may have more to add
    group: str = ""


class RowReader:
    """Reads a sheet's cells by its schema. While it is `strict`, an ambiguous number or date is an error, and not just
    that row's problem. With `guess`, dates that nothing settles have the order of day and month that fits best."""

    def __init__(self, sheet: Sheet, columns: Sequence[str], texts: Sequence[str] = (), guess: bool = True) -> None:
        self.sheet, self.strict, schema = sheet, True, sheet.schema
        self.positions = [sheet.position(column) for column in columns]
        self.text_positions = [sheet.position(column) for column in texts]
        self.time_positions = [sheet.position(name) for name in (schema.date, schema.time) if name]
        self.group_position = sheet.position(schema.group) if schema.group and sheet.has(schema.group) else None
        self.missing = set(map(name_key, schema.missing))
        self.codes = [codes_in(schema, column) for column in columns]
        first = list(islice(look_ahead(sheet), min(SURVEYED_ROWS, SURVEYED_CELLS // len(sheet.header))))
        sheet.numbers.settle([[cells[position] for cells in first] for position in self.positions])
        self.times = Times(schema.time, sheet.numbers, schema.day_first) if schema.time else None
        if self.times:
            self.times.settle(map(self._time_cell, look_ahead(sheet)), guess)

    def read(self, line: int, cells: list[str]) -> tuple[Optional[list[float]], Optional[float], Optional[str]]:
        """The values, the time and the first problem. `cells` grows to the header's width."""
        problem = TOTAL if is_total(cells) and 0 not in self.text_positions else self.sheet.flaw(cells)
        cells += [""] * (len(self.sheet.header) - len(cells))
        if problem:
            return None, None, problem
        numbers, values, time = self.sheet.numbers, [], None
        if numbers.mark is None:
            for position in self.positions:
                numbers.learn(cells[position])
        for position, codes in zip(self.positions, self.codes):
            try:
                value = numbers.read(cells[position])
                if codes and is_code(value, codes):
                    raise ValueError(f"is {value:g}, an error code")
            except ValueError as error:
                value, problem = math.nan, problem or self._describe(error, line, position)
            values.append(value)
        if self.times:
            try:
                time = self.times.read(self._time_cell(cells))
            except ValueError as error:
                problem = problem or self._describe(error, line, self.time_positions[-1])
        return values, time, problem

    def rows(self) -> Iterator[Row]:
        for line, cells in self.sheet:
            values, time, problem = self.read(line, cells)
            self.strict &= problem is not None
            array = None if values is None else np.array(values)
            yield Row(line, array, time, problem, self.sheet.unfinished, self.group(cells))

    def texts(self, cells: list[str]) -> list[str]:
        texts = [cells[position].strip(" \t\0") for position in self.text_positions]
        return ["" if name_key(text) in self.missing else text for text in texts] if self.missing else texts

    def group(self, cells: list[str]) -> str:
        return "" if self.group_position is None else cells[self.group_position].strip()

    def _time_cell(self, cells: list[str]) -> str:
        return " ".join([cells[position].strip() for position in self.time_positions])

    def _describe(self, error: ValueError, line: int, position: int) -> str:
        problem = f"{quoted([self.sheet.header[position]])} {error}"
        if self.strict and isinstance(error, Ambiguous):
            raise DataError(f"{self.sheet.name}, line {line}: {problem}.")
        return problem


def find_time(sheet: Sheet, taken: Sequence[str]) -> None:
    """Have the sheet's schema name the time column that this file has: the one of training, or else any other."""
    schema = sheet.schema
    if schema.time and sheet.has(schema.time):
        sheet.schema = schema if schema.date and sheet.has(schema.date) else replace(schema, date=None)
        return
    used = set(map(name_key, (*taken, *schema.ignored)))
    if sheet.path:
        columns = survey([sheet.path], sheet.wanted, schema, most_runs=8).columns
        time, date = roles.time_and_date([c for c in columns if name_key(c.name) not in used and roles.is_clock(c)])
    else:
        names = [name for name in sheet.header if name_key(name) not in used and roles.named_as_time(name)]
        time, date = names[-1] if names else None, None
    sheet.schema = replace(schema, time=time, date=date)


def warn_if_untimed(sheet: Sheet, schema: Schema) -> None:
    if schema.time and not sheet.schema.time:
        log.warning("%s has no column %r, so its rows are taken to be in order, with no gaps.", sheet.name, schema.time)


def check_log(path: Path, columns: Sequence[str], schema: Schema, forecasts: bool, time: Optional[str] = None) -> None:
    """Refuse a file that has several series where training had one, or no row that the model is for."""
    found = survey([path], [*columns, time] if time else columns, _timed(schema, time))
    if found.sheet.passed_over:
        check_rows(found)
    find_time(found.sheet, columns)
    warn_if_untimed(found.sheet, schema)
    used = set(map(name_key, (*columns, *schema.ignored)))
    spare = [column for column in found.columns if column.name and name_key(column.name) not in used]
    if forecasts:
        check_one_series(found, found.sheet.schema, spare, columns[0])


def _timed(schema: Schema, time: Optional[str]) -> Schema:
    return replace(schema, time=time, date=None) if time and name_key(time) != name_key(schema.time or "") else schema


def read_rows(
    source: Union[Path, TextIO], columns: Sequence[str], time: Optional[str] = None, schema: Optional[Schema] = None
) -> Iterator[Row]:
    """A Row for every line of data, as soon as it has arrived. Blank lines and repeats of the header give none.

    With a model's `schema`, the file is read as in training, and `time` need not be given. Once one row has been read
    whole, nothing in the text ends the loop, unless time runs backwards from the start. Even that is no error in a file
    for a model that knows its pace: it is read from its end.
    """
    with open_sheet(source, [*columns, time] if time else columns, _timed(schema or Schema(), time)) as sheet:
        if schema:
            find_time(sheet, columns)
            if not sheet.path:
                warn_if_untimed(sheet, schema)
        rows = RowReader(sheet, columns, guess=schema is not None).rows()
        if schema and schema.pace and sheet.path:
            first = list(islice(rows, SURVEYED_ROWS))
            rows = chain(first, rows)
            if _runs_backwards([row.time for row in first if row.time is not None]):
                rows = (row._replace(unfinished=False) for row in reversed(list(rows)))
        times: list[float] = []  # the first few that differ
        for row in rows:
            if row.time is not None and len(times) <= BACKWARD_STEPS and row.time not in times[-1:]:
                times.append(row.time)
                if len(times) > BACKWARD_STEPS and _runs_backwards(times):
                    raise DataError(f"{sheet.name} has its newest row first. Sort it by time, oldest first.")
            yield row


def _runs_backwards(times: list[float]) -> bool:
    steps = np.array([elapsed(*pair) for pair in zip(times, times[1:])])
    return bool((steps < 0).sum() > BACKWARD_STEPS * (steps > 0).sum())
