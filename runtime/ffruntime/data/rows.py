"""The numbers in a CSV file or pipe, one row at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Optional, TextIO, Union

import numpy as np

from ffruntime.data.csv.cells import Ambiguous, Times
from ffruntime.data.csv.sheet import Sheet, first_rows, is_total, open_sheet, whole_rows
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted

BACKWARD_STEPS = 3  # with none forward before them, they show a log whose newest row is first


class Row(NamedTuple):
    """`values` is float64, with NaN for each cell that cannot be read, and None for a torn line. `time` is seconds."""

    line: int
    values: Optional[np.ndarray]
    time: Optional[float] = None
    problem: Optional[str] = None
    unfinished: bool = False  # no line break ends it, so its writer may have more to add


class RowReader:
    """Reads a sheet's cells. While it is `strict`, an ambiguous cell is an error and not just that row's problem."""

    def __init__(self, sheet: Sheet, columns: Sequence[str], time: Optional[str], path: Optional[Path]) -> None:
        self.sheet, self.strict = sheet, True
        self.positions = [sheet.position(column) for column in columns]
        self.time_position = sheet.position(time) if time else 0
        self.times = Times(time, sheet.numbers) if time else None
        self.needed = max([self.time_position, *self.positions]) + 1
        for cells in first_rows(path, sheet.wanted) if path else ():
            self._learn(cells)
        if path and self.times:
            self.times.settle(cells[self.time_position] for cells in whole_rows(path, sheet.wanted))

    def read(self, line: int, cells: list[str]) -> tuple[Optional[list[float]], Optional[float], Optional[str]]:
        """The values, the time and the first problem."""
        problem = self.sheet.flaw(cells)
        if problem:
            return None, None, problem
        cells += [""] * (self.needed - len(cells))
        if self.sheet.numbers.mark is None:
            self._learn(cells)
        values, time = [], None
        number = self.sheet.numbers.read
        for position in self.positions:
            try:
                values.append(number(cells[position]))
            except ValueError as error:
                values.append(math.nan)
                problem = problem or self._describe(error, line, position)
        if self.times:
            try:
                time = self.times.read(cells[self.time_position])
            except ValueError as error:
                problem = problem or self._describe(error, line, self.time_position)
        return values, time, problem

    def _learn(self, cells: list[str]) -> None:
        for position in self.positions:
            self.sheet.numbers.learn(cells[position])

    def _describe(self, error: ValueError, line: int, position: int) -> str:
        problem = f"{quoted([self.sheet.header[position].strip()])} {error}"
        if self.strict and isinstance(error, Ambiguous):
            raise DataError(f"{self.sheet.name}, line {line}: {problem}.")
        return problem


def read_rows(source: Union[Path, TextIO], columns: Sequence[str], time: Optional[str] = None) -> Iterator[Row]:
    """A Row for every line of data, as soon as it has arrived. Blank lines and repeats of the header give none.

    Once one row has been read whole, nothing in the text ends the loop, unless time runs backwards from the start.
    """
    with open_sheet(source, [*columns, time] if time else columns) as sheet:
        reader = RowReader(sheet, columns, time, Path(source) if isinstance(source, (str, Path)) else None)
        times: list[float] = []  # the first few that differ
        for line, cells in sheet:
            values, seconds, problem = reader.read(line, cells)
            if is_total(cells):
                values, problem = None, "it is a total, not a reading"
            if problem is None:
                reader.strict = False
            if seconds is not None and len(times) <= BACKWARD_STEPS and seconds not in times[-1:]:
                times.append(seconds)
                if (np.diff(times) < 0).sum() == BACKWARD_STEPS:
                    raise DataError(f"{sheet.name} has its newest row first. Sort it by time, oldest first.")
            yield Row(line, None if values is None else np.array(values), seconds, problem, sheet.unfinished)
