"""The wanted columns of whole CSV files, as arrays."""

import logging
import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data.csv.cells import NOT_UTF8, Mark, Numbers
from ffruntime.data.csv.columns import Columns
from ffruntime.data.csv.order import drifts, oldest_first, pace_of, unwrapped
from ffruntime.data.csv.ranges import Ranges
from ffruntime.data.csv.sheet import open_sheet
from ffruntime.data.disk_array import allocate, chunks, stack_rows
from ffruntime.data.rows import TOTAL, RowReader, find_time
from ffruntime.data.samples import Account
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted
from ffruntime.inputs.schema import Pace

MOST_PROBLEMS = 6

log = logging.getLogger("ffedge")


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text, as its distinct cells and each row's index into them."""

    cells: list[str]
    codes: np.ndarray


@dataclass(frozen=True, eq=False)
class Table:
    """`values` is float32 [rows, numbers], NaN where a cell cannot be read. `problems` describes the first of those.

    Each row has its file, as an index into `paths`, its line, and its paragraph, which blank lines and files part.
    """

    paths: tuple[Path, ...]
    columns: Columns
    values: np.ndarray
    texts: dict[str, Text]
    files: np.ndarray
    lines: np.ndarray
    paragraphs: np.ndarray
    groups: Optional[np.ndarray]
    times: Optional[np.ndarray]
    problems: list[str]
    numbers: Numbers
    in_seconds: bool = False
    day_first: Optional[bool] = None  # if a date showed it
    pace: Optional[Pace] = None
    account: Account = field(default_factory=Account)

    @property
    def name(self) -> str:
        return f"{self.paths[0]}" + f" (with {len(self.paths) - 1} more files)" * (len(self.paths) > 1)

    @property
    def starts(self) -> np.ndarray:
        """Whether each row is the first of a file or of a group."""
        starts = np.diff(self.files, prepend=-1) != 0
        return starts if self.groups is None else starts | (np.diff(self.groups, prepend=-1) != 0)

    @property
    def steps(self) -> np.ndarray:
        """The time up to each row from the one before, or NaN."""
        if self.times is None:
            return np.full(len(self.lines), np.nan)
        return np.where(self.starts, np.nan, np.diff(self.times, prepend=np.nan))

    def place(self, row: int) -> str:
        return f"{self.paths[self.files[row]]}, line {self.lines[row]}"

    def counts_in(self, column: str) -> dict[str, int]:
        """How often each cell of a text column comes, but not in rows that hold no number, such as units."""
        text = self.texts[column]
        codes = text.codes[~np.isnan(self.values).all(axis=1)] if self.problems and self.values.size else text.codes
        return {text.cells[code]: count for code, count in enumerate(np.bincount(codes).tolist()) if count}

    def take(self, rows: np.ndarray) -> "Table":
        if len(rows) == len(self.lines) and (np.diff(rows) == 1).all():
            return self
        values = allocate((len(rows), self.values.shape[1]), np.float32)
        for part in chunks(values):
            values[part] = self.values[rows[part]]
        texts = {name: Text(text.cells, text.codes[rows]) for name, text in self.texts.items()}
        arrays = {name: getattr(self, name) for name in ("files", "lines", "paragraphs", "groups", "times")}
        return replace(self, values=values, texts=texts, **{n: a[rows] for n, a in arrays.items() if a is not None})

    def moments(self) -> Optional[np.ndarray]:
        """[rows, 2]: each row's place in time, as a span. None if neither a clock nor the readings show an order."""
        rows = np.arange(len(self.lines))
        if drifts(self.values):
            rows = rows[::-1] if (self.steps < 0).sum() > (self.steps > 0).sum() else rows
        elif self.times is not None:
            rows = np.argsort(np.argsort(self.times, kind="stable"))
        else:
            return None
        return rows[:, None] + [0, 1]

    def in_order(self) -> "Table":
        """Each file's groups one after another, and each of them oldest first."""
        table = self if self.groups is None else self.take(np.lexsort((self.groups, self.files)))
        if table.times is None:
            return table
        firsts = np.flatnonzero(table.starts)
        times = [unwrapped(part) for part in np.split(table.times, firsts[1:])]
        order = np.concatenate([first + oldest_first(part) for first, part in zip(firsts, times)])
        return replace(table, times=np.concatenate(times)).take(order)

    def paced(self) -> "Table":
        """With the pace of training if it keeps that, or else its own, and without the rows that were sent twice.

        Lines with neither a time nor a number go too: the next time tells whether they stood for a row.
        """
        if self.times is not None and self.problems and np.isfinite(self.times).any():
            noise = np.isnan(self.times) & np.isnan(self.values).all(axis=1)
            if noise.any():
                return self.take(np.flatnonzero(~noise)).paced()
        steps, trained = self.steps, self.columns.schema.pace
        pace = pace_of(steps, self.values)
        if trained and pace and trained.matches(pace):
            pace = trained
        repeats = np.flatnonzero((steps == 0) & bool(pace and not pace.coarse))
        if len(repeats):
            log.warning(
                "Left out %d row(s) with the time of the row before, such as %s.", len(repeats), self.place(repeats[0])
            )
        return replace(self, pace=pace).take(np.delete(np.arange(len(steps)), repeats))


def read_table(paths: Sequence[Path], columns: Columns, timed: bool, decimal: Optional[Mark] = None) -> Table:
    """The files' rows as they stand. `decimal` overrides what their numbers show."""
    texts = (*columns.texts, *columns.targets)
    places, times, codes = array("q"), array("d"), array("i")  # for each row: file, line and paragraph; group and texts
    distinct: list[dict[str, int]] = [{} for _ in range(1 + len(texts))]
    problems: list[str] = []
    readers: list[RowReader] = []
    unreadable, ranges = [math.nan] * len(columns.numbers), Ranges(columns.schema)

    def rows() -> Iterator[list[float]]:
        paragraphs = 0
        for file, path in enumerate(paths):
            with open_sheet(path, [*columns.numbers, *texts], columns.schema, decimal) as sheet:
                if timed:
                    find_time(sheet, [*columns.numbers, *texts])
                readers.append(reader := RowReader(sheet, columns.numbers, ranges, texts))
                group = ""
                for line, cells in sheet:
                    numbers, time, problem = reader.read(line, cells)
                    if problem is TOTAL:
                        log.warning("Left out line %d of %s, which is a total.", line, path)
                        continue
                    if problem and len(problems) < MOST_PROBLEMS:
                        problems.append(f"{path}, line {line}: {problem}")
                    places.extend((file, line, paragraphs + sheet.paragraph))
                    times.append(math.nan if time is None else time)
                    group = group if numbers is None else reader.group(cells)
                    words = [""] * len(texts) if numbers is None else reader.texts(cells)
                    codes.extend([known.setdefault(cell, len(known)) for cell, known in zip((group, *words), distinct)])
                    yield unreadable if numbers is None else numbers
                paragraphs += sheet.paragraph + 1

    values = stack_rows(rows(), len(columns.numbers))
    if not times:
        where = quoted("=".join(condition) for condition in columns.schema.where)
        cause = (
            f"no row with {where}. Choose others with --where"
            if readers[0].sheet.passed_over
            else "a header but no rows. Add some"
        )
        raise DataError(f"{paths[0]} has {cause}.")
    if any("\ufffd" in cell for known in distinct[1:] for cell in known):
        raise DataError(f"{paths[0]} {NOT_UTF8}")
    for name, readings in zip(columns.numbers, values.T) if problems else ():
        if np.isnan(readings).all():
            fix = "fill the column in" if problems[0].endswith(("is empty", "code")) else "use a column of numbers"
            raise DataError(f"{problems[0]}. No row has a number for {quoted([name])}: {fix}.")
    ranges.warn()
    groups, *words = np.array(codes).reshape(len(times), -1).T
    files, lines, paragraphs = np.array(places).reshape(-1, 3).T
    clocks = [reader.times for reader in readers if reader.times]
    return Table(
        tuple(paths),
        columns,
        values,
        {name: Text(list(known), column) for name, known, column in zip(texts, distinct[1:], words)},
        files,
        lines,
        paragraphs,
        groups if len(distinct[0]) > 1 else None,
        np.array(times) if clocks else None,
        problems,
        readers[0].sheet.numbers,
        in_seconds=any(clock.in_seconds for clock in clocks),
        day_first=next((clock.day_first for clock in clocks if clock.shown), None),
    )
