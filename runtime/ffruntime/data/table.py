"""The wanted columns of a whole CSV file, as arrays."""

import logging
import math
from array import array
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data.cells import Numbers, Times
from ffruntime.data.columns import Columns
from ffruntime.data.rows import SURVEYED_ROWS, RowReader
from ffruntime.data.sheet import NOT_UTF8, first_rows, is_total, open_sheet
from ffruntime.data.storage import Spool
from ffruntime.errors import DataError

log = logging.getLogger(__name__)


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

    def oldest_first(self) -> "Table":
        if self.times is None or (np.diff(self.times) < 0).sum() <= (np.diff(self.times) > 0).sum():
            return self
        texts = {name: Text(text.cells, text.codes[::-1]) for name, text in self.texts.items()}
        return replace(self, values=self.values[::-1], texts=texts, lines=self.lines[::-1], times=self.times[::-1])


def read_table(path: Path, columns: Columns, decimal: Optional[str] = None) -> Table:
    named = [*columns.numbers, *columns.texts]
    survey = first_rows(path, named, SURVEYED_ROWS)
    with open_sheet(path, named, decimal) as sheet:
        reader = RowReader(sheet, columns.numbers, None, survey)
        places = [sheet.position(name) for name in columns.texts]
        clock = (
            Clock(sheet.position(columns.time), Times(columns.time, sheet.numbers), survey) if columns.time else None
        )
        values, lines, problems = Spool(len(columns.numbers)), array("q"), []
        codes = [array("i") for _ in places]
        distinct: list[dict[str, int]] = [{} for _ in places]
        unreadable = [math.nan] * len(columns.numbers)
        for line, cells in sheet:
            if 0 not in places and is_total(cells):
                log.warning("Left out line %d of %s, which is a total.", line, path)
                continue
            numbers, _, problem = reader.parse(line, cells)
            if problem and len(problems) < 3:
                problems.append(f"line {line}: {problem}")
            values.append(unreadable if numbers is None else numbers)
            lines.append(line)
            for place, known, column in zip(places, distinct, codes):
                cell = cells[place].strip() if numbers is not None and place < len(cells) else ""
                column.append(known.setdefault(cell, len(known)))
            if clock:
                clock.append(cells)
    if not lines:
        raise DataError(f"{path} has a header but no rows. Add some.")
    if any("\ufffd" in cell for known in distinct for cell in known):
        raise DataError(f"{path} {NOT_UTF8}")
    texts = {name: Text(list(known), np.array(column)) for name, known, column in zip(columns.texts, distinct, codes)}
    table = Table(path, values.finish(), texts, np.array(lines), problems, sheet.numbers)
    return replace(table, times=np.array(clock.seconds), in_seconds=clock.in_seconds()) if clock else table


class Clock:
    """A table's times. They only order and part the rows, so one that cannot be read is NaN and no error."""

    def __init__(self, position: int, times: Times, survey: list[list[str]]) -> None:
        self.position, self.times = position, times
        times.settle(cells[position] for cells in survey)
        self.seconds = array("d")

    def append(self, cells: list[str]) -> None:
        try:
            self.seconds.append(self.times.read(cells[self.position]))
        except (ValueError, IndexError):
            self.seconds.append(math.nan)

    def in_seconds(self) -> bool:
        """Whole numbers without a unit could count anything."""
        return bool(self.times.dated or self.times.unit or (np.array(self.seconds) % 1 > 0).any())
