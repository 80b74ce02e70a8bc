"""The wanted columns of a whole CSV file, as arrays."""

import logging
import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data.csv.cells import SERIAL_DAYS, Numbers, Times
from ffruntime.data.csv.columns import Columns
from ffruntime.data.csv.sheet import NOT_UTF8, Sheet, is_total, open_sheet, whole_rows
from ffruntime.data.disk_array import stack_rows
from ffruntime.data.rows import RowReader
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted

log = logging.getLogger("ffedge")


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text, as its distinct cells and each row's index into them."""

    cells: list[str]
    codes: np.ndarray


@dataclass(frozen=True, eq=False)
class Table:
    """`values` is float32 [rows, numbers], NaN where a cell cannot be read. `problems` describes the first of those."""

    path: Path
    values: np.ndarray
    texts: dict[str, Text]
    lines: np.ndarray
    problems: list[str]
    numbers: Numbers
    times: Optional[np.ndarray] = None
    in_seconds: bool = False

    def names_in(self, column: str) -> list[str]:
        """A text column's distinct cells, without those found only in rows that hold no number, such as units."""
        text = self.texts[column]
        codes = text.codes[~np.isnan(self.values).all(axis=1)] if self.problems and self.values.size else text.codes
        return [text.cells[code] for code in np.unique(codes)]

    def oldest_first(self) -> "Table":
        if self.times is None or (np.diff(self.times) < 0).sum() <= (np.diff(self.times) > 0).sum():
            return self
        texts = {name: Text(text.cells, text.codes[::-1]) for name, text in self.texts.items()}
        return replace(self, values=self.values[::-1], texts=texts, lines=self.lines[::-1], times=self.times[::-1])


def read_table(path: Path, columns: Columns, decimal: Optional[str] = None) -> Table:
    with open_sheet(path, [*columns.numbers, *columns.texts], decimal) as sheet:
        reader = RowReader(sheet, columns.numbers, None, path)
        places = [sheet.position(name) for name in columns.texts]
        clock = Clock(path, sheet, columns.time) if columns.time else None
        lines = array("q")
        problems: list[str] = []
        codes = [array("i") for _ in places]
        distinct: list[dict[str, int]] = [{} for _ in places]
        unreadable = [math.nan] * len(columns.numbers)

        def rows() -> Iterator[list[float]]:
            for line, cells in sheet:
                if 0 not in places and is_total(cells):
                    log.warning("Left out line %d of %s, which is a total.", line, path)
                    continue
                numbers, _, problem = reader.read(line, cells)
                if problem and len(problems) < 3:
                    problems.append(f"line {line}: {problem}")
                lines.append(line)
                for place, known, column in zip(places, distinct, codes):
                    cell = cells[place].strip(" \t\0") if numbers is not None and place < len(cells) else ""
                    column.append(known.setdefault(cell, len(known)))
                if clock:
                    clock.append(cells)
                yield unreadable if numbers is None else numbers

        values = stack_rows(rows(), len(columns.numbers))
    if not lines:
        raise DataError(f"{path} has a header but no rows. Add some.")
    if any("\ufffd" in cell for known in distinct for cell in known):
        raise DataError(f"{path} {NOT_UTF8}")
    texts = {name: Text(list(known), np.array(column)) for name, known, column in zip(columns.texts, distinct, codes)}
    table = Table(path, values, texts, np.array(lines), problems, sheet.numbers)
    for name, readings in zip(columns.numbers, table.values.T) if problems else ():
        if np.isnan(readings).all():
            fix = "fill the column in" if problems[0].endswith("is empty") else "use a column of numbers"
            raise DataError(f"{path}, {problems[0]}. No row has a number for {quoted([name])}: {fix}.")
    return replace(table, times=np.array(clock.seconds), in_seconds=clock.in_seconds()) if clock else table


class Clock:
    """A table's times. They only order and part the rows, so one that cannot be read is NaN and no error."""

    def __init__(self, path: Path, sheet: Sheet, column: str) -> None:
        self.position, self.times = sheet.position(column), Times(column, sheet.numbers)
        self.times.settle(cells[self.position] for cells in whole_rows(path, sheet.wanted))
        if self.times.day_first is None:
            self.times.day_first = True  # The steps within a day are the same either way.
        self.seconds = array("d")

    def append(self, cells: list[str]) -> None:
        try:
            self.seconds.append(self.times.read(cells[self.position]))
        except (ValueError, IndexError):
            self.seconds.append(math.nan)

    def in_seconds(self) -> bool:
        """Without a unit, only fractions that start low are surely seconds."""
        counts = np.array(self.seconds)
        return bool(self.times.dated or self.times.unit or ((counts % 1 > 0).any() and (counts < SERIAL_DAYS[0]).any()))
