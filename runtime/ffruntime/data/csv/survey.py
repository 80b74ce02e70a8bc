"""A look at rows from all over some CSV files, by which their columns are judged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data.csv.cells import is_missing, readings
from ffruntime.data.csv.sheet import Sheet, open_sheet, refuse_pipe
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted
from ffruntime.inputs.schema import Schema

MOST_RUNS, LONGEST_RUN, CELLS_IN_A_RUN = 64, 100, 10_000


@dataclass(frozen=True, eq=False)
class Column:
    """Some of a column's cells, with "" for those that are missing. They come in `runs` of consecutive rows."""

    name: str
    cells: list[str]
    runs: np.ndarray

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @cached_property
    def distinct(self) -> int:
        return len(set(self.filled))

    @cached_property
    def values(self) -> np.ndarray:
        """Roughly: a cell with two readings has the smaller. NaN where there is no number."""
        known = {cell: _figure(cell) for cell in set(self.cells)}
        return np.array([known[cell] for cell in self.cells])

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.values[np.isfinite(self.values)]

    @property
    def numeric(self) -> bool:
        return 2 * len(self.numbers) >= len(self.filled) > 0

    @property
    def fractional(self) -> bool:
        return self.numeric and bool((self.numbers % 1).any())

    @cached_property
    def steps(self) -> np.ndarray:
        steps = np.diff(self.values)[np.diff(self.runs) == 0]
        return steps[np.isfinite(steps)]


@dataclass(frozen=True, eq=False)
class Survey:
    """The columns of the first file, and its sheet. `files` has each row's file, and `partial` what some files lack."""

    sheet: Sheet
    columns: list[Column]
    files: np.ndarray
    partial: set[str]

    def column(self, name: str) -> Column:
        return self.columns[self.sheet.position(name)]


def survey(paths: Sequence[Path], wanted: Sequence[str], schema: Schema, most_runs: Optional[int] = None) -> Survey:
    """Runs of rows, evenly spread. With `most_runs`, only so many from the start of each file."""
    runs: list[tuple[int, list[list[str]]]] = []
    first, partial, count, stride = None, set(), 0, 1
    for number, path in enumerate(paths):
        refuse_pipe(path)
        with open_sheet(path, wanted, schema) as sheet:
            first = first or sheet
            same = sheet.header == first.header
            places = (
                [] if same else [sheet.position(name) if name and sheet.has(name) else None for name in first.header]
            )
            partial |= {name for name, place in zip(first.header, places) if place is None}
            rows, length = sheet.whole_rows(), min(max(CELLS_IN_A_RUN // len(first.header), 4), LONGEST_RUN)
            for run in islice(iter(lambda: list(islice(rows, length)), []), most_runs):  # noqa: B023
                if count % stride == 0:
                    runs.append(
                        (number, run if same else [["" if p is None else row[p] for p in places] for row in run])
                    )
                count += 1
                if len(runs) > MOST_RUNS:
                    runs, stride = runs[::2], 2 * stride
    if first is None:
        raise DataError("There is no CSV file to read. Give at least one.")
    sizes, absent = [len(run) for _, run in runs], set(map(name_key, schema.missing))
    numbers, columns = np.repeat(np.arange(len(runs)), sizes), []
    for place, name in enumerate(first.header):
        cells = [row[place] for _, run in runs for row in run]
        kept = {
            cell: "" if is_missing(cell) or (absent and name_key(cell) in absent) else cell.strip()
            for cell in set(cells)
        }
        columns.append(Column(name, [kept[cell] for cell in cells], numbers))
    return Survey(first, columns, np.repeat([number for number, _ in runs], sizes), partial)


def check_rows(found: Survey) -> None:
    """Say why a file gave no row."""
    sheet = found.sheet
    if len(found.files):
        return
    if sheet.passed_over:
        wanted = quoted("=".join(condition) for condition in sheet.schema.where)
        raise DataError(f"No row of {sheet.name} has {wanted}. Give --where a value that it holds.")
    if sheet.flawed:
        raise DataError(
            f"No row of {sheet.name} has the {len(sheet.header)} cells of its header. "
            "Give every column a name, and quote cells with commas."
        )
    raise DataError(f"{sheet.name} has a header but no rows. Add some.")


def _figure(cell: str) -> float:
    try:
        return float(cell) if "_" not in cell else math.nan
    except ValueError:
        return min(readings(cell).values(), key=abs, default=math.nan)
