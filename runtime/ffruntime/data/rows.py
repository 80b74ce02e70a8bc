"""The numbers in a CSV file or pipe, one row at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Optional, TextIO, Union

import numpy as np

from ffruntime.data.cells import Ambiguous, Times
from ffruntime.data.sheet import Sheet, first_rows, is_total, open_sheet
from ffruntime.errors import DataError
from ffruntime.preprocess import quoted

SURVEYED_ROWS = 2000


class Row(NamedTuple):
    """`values` is float64, with NaN for each cell that cannot be read, and None for a torn line. `time` is seconds."""

    line: int
    values: Optional[np.ndarray]
    time: Optional[float] = None
    problem: Optional[str] = None


class RowReader:
    """Turns a sheet's cells into Rows. An ambiguous cell is an error, since the rows after it would be so too."""

    def __init__(self, sheet: Sheet, columns: Sequence[str], time: Optional[str], survey: list[list[str]]) -> None:
        self.sheet = sheet
        self.positions = [sheet.position(column) for column in columns]
        self.time_position = sheet.position(time) if time else 0
        self.times = Times(time, sheet.numbers) if time else None
        self.needed = max([self.time_position, *self.positions]) + 1
        for cells in survey:
            for position in self.positions:
                sheet.numbers.learn(cells[position])
        if self.times:
            self.times.settle(cells[self.time_position] for cells in survey)

    def read(self, line: int, cells: list[str]) -> Row:
        values, time, problem = self.parse(line, cells)
        return Row(line, None if values is None else np.array(values), time, problem)

    def parse(self, line: int, cells: list[str]) -> tuple[Optional[list[float]], Optional[float], Optional[str]]:
        problem = self.sheet.flaw(cells)
        if problem:
            return None, None, problem
        cells += [""] * (self.needed - len(cells))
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

    def _describe(self, error: ValueError, line: int, position: int) -> str:
        problem = f"{quoted([self.sheet.header[position].strip()])} {error}"
        if isinstance(error, Ambiguous) and self.sheet.numbers.marks != {".", ","}:
            raise DataError(f"{self.sheet.name}, line {line}: {problem}.")
        return problem


def read_rows(source: Union[Path, TextIO], columns: Sequence[str], time: Optional[str] = None) -> Iterator[Row]:
    """A Row for every line of data, as soon as it has arrived. Blank lines and repeats of the header give none."""
    named = [*columns, time] if time else columns
    survey = first_rows(Path(source), named, SURVEYED_ROWS) if isinstance(source, (str, Path)) else []
    with open_sheet(source, named) as sheet:
        reader = RowReader(sheet, columns, time, survey)
        for line, cells in sheet:
            if reader.positions[0] and is_total(cells):
                yield Row(line, None, None, "it is a total, not a reading")
            else:
                yield reader.read(line, cells)
