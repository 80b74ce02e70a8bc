"""A prediction for each row of a CSV file or pipe, from a model of tables or of sensor windows. Nothing is learned."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Optional, TextIO, Union

from ffruntime.data.csv.ranges import Ranges
from ffruntime.data.csv.sheet import open_sheet
from ffruntime.data.rows import Row, RowReader, check_log, find_time, read_rows, warn_if_untimed
from ffruntime.errors import DataError
from ffruntime.forecast.guards import Clock
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.schema import LONGEST_BRIDGE, Pace, Schema, with_where
from ffruntime.model import Model, Result

LONG_WINDOW = 64  # rows. A monitor with a longer one reads a fast signal, and cannot answer for every row
ANSWERS_PER_WINDOW = 8
MOST_GROUPS = 1000  # whose windows are kept

Answer = tuple[int, Optional[Result], Optional[str]]  # the line, the prediction if there is one, and any problem


class Reading(NamedTuple):
    line: int
    group: str
    time: Optional[float]  # seconds
    problem: Optional[str]
    values: Any = None  # what the line adds to its group's rows, if anything
    after_gap: bool = False  # whether the rows before no longer count
    sample: Any = None  # once there are enough rows


def predict_rows(
    model: Model, source: Union[Path, TextIO], time: Optional[str] = None, where: Sequence[str] = ()
) -> Iterator[Answer]:
    found = readings(model.preprocessing, source, time, where)
    if (rows := model.preprocessing.shape[1]) > LONG_WINDOW and model.task.detects_anomalies:
        found = _thinned(found, rows // ANSWERS_PER_WINDOW)
    return ((each.line, None if each.sample is None else model.predict(each.sample), each.problem) for each in found)


def _thinned(found: Iterator[Reading], hop: int) -> Iterator[Reading]:
    """Only every `hop`th full window of each group, and the rows that have a problem."""
    counts: Counter[str] = Counter()
    for each in found:
        counts[each.group] = 0 if each.sample is None else counts[each.group] + 1
        if counts[each.group] % hop == 1 or each.problem:
            yield each


def readings(
    preprocessing: Preprocessing,
    source: Union[Path, TextIO],
    time: Optional[str],
    where: Sequence[str],
    timed: bool = False,
) -> Iterator[Reading]:
    """A table's rows have times only if they are to be `timed`, and training saw a clock."""
    schema = with_where(preprocessing.schema, where)
    if preprocessing.kind == "series":
        return _windows(preprocessing, source, time, schema)
    if timed and preprocessing.rate:
        period = 1 / preprocessing.rate
        return _with_gaps(_table(preprocessing, source, schema, timed=True), Pace(period, period, coarse=True))
    return _table(preprocessing, source, schema, timed=False)


def _with_gaps(found: Iterator[Reading], pace: Pace) -> Iterator[Reading]:
    clocks: dict[str, Clock] = {}
    for each in found:
        clock = clocks[each.group] = clocks.pop(each.group, Clock())
        if len(clocks) > MOST_GROUPS:
            del clocks[next(iter(clocks))]
        jump = clock.check(each.time, pace)
        yield each._replace(problem=each.problem or jump.reason, after_gap=jump.rows is None) if jump else each


def _table(
    preprocessing: Preprocessing, source: Union[Path, TextIO], schema: Optional[Schema], timed: bool
) -> Iterator[Reading]:
    columns, texts = preprocessing.columns, [name for name, _ in preprocessing.categories]
    numbers = [name for name in columns if name not in texts]
    with open_sheet(source, columns, schema) as sheet:
        if timed:
            find_time(sheet, columns)
            warn_if_untimed(sheet, Schema(time="time"))
        ranges = Ranges(schema)
        reader = RowReader(sheet, numbers, ranges, texts)
        for line, cells in sheet:
            values, time, problem = reader.read(line, cells)
            sample = None
            if values is not None and not problem:
                reader.strict = False
                ranges.warn()
                try:
                    sample = preprocessing.sample(dict(zip([*numbers, *texts], [*values, *reader.texts(cells)])))
                except DataError as error:
                    problem = str(error).rstrip(".")
            yield Reading(line, reader.group(cells), time, problem, sample, sample=sample)


def _windows(
    preprocessing: Preprocessing, source: Union[Path, TextIO], time: Optional[str], schema: Optional[Schema]
) -> Iterator[Reading]:
    """Each group has its own window, as their rows may alternate."""
    columns = preprocessing.columns
    if schema and isinstance(source, Path) and source.is_file():
        check_log(source, columns, schema, forecasts=False, time=time)
    windows: dict[str, _Window] = {}
    window, group, ranges = None, "", Ranges(schema)
    pace, unit = schema.pace if schema else None, 1.0
    if pace and not pace.coarse and pace.usual * (preprocessing.rate or 0) > 100:  # training took bare times for ms
        pace, unit = replace(pace, usual=pace.usual / 1e3, long=pace.long / 1e3), 1e-3
    for row in read_rows(source, columns, time, schema, ranges):
        row = row._replace(time=row.time and row.time * unit)
        if window is None or row.values is not None:
            window, group = windows.pop(row.group, None) or _Window(preprocessing.shape[1], len(columns)), row.group
            windows[group] = window
            if len(windows) > MOST_GROUPS:
                del windows[next(iter(windows))]
        rows = window.rows
        newest = rows[-1] if rows else None
        jump = window.add(row, pace)
        full, added = len(rows) == rows.maxlen, rows[-1] if rows and rows[-1] is not newest else None
        if full:
            ranges.warn()
        after_gap = newest is not None and len(rows) == (added is not None) and not full
        yield Reading(row.line, group, row.time, row.problem or jump, added, after_gap, list(rows) if full else None)


class _Window:
    """As in training, a short dropout repeats the last reading, and a long one or a gap in time ends the window."""

    def __init__(self, length: int, columns: int) -> None:
        self.rows: deque[list[float]] = deque(maxlen=length)
        self._clock, self._missed, self._columns = Clock(), 0, columns
        self._bridged: set[int] = set()

    def add(self, row: Row, pace: Optional[Pace]) -> Optional[str]:
        """What is amiss with the row's time. Some loggers often skip a row, so each size of short gap is told once."""
        values = [math.nan] * self._columns if row.values is None else row.values.tolist()
        if pace and self._clock.is_noise(row.time, values):
            return None
        jump = self._clock.check(row.time, pace)
        if jump and jump.rows == 0:
            return jump.reason
        self._missed = self._missed + 1 if any(map(math.isnan, values)) else 0
        if (jump and jump.rows is None) or self._missed > LONGEST_BRIDGE:
            self.rows.clear()
        if not self._missed:
            self.rows.append(values)
        elif self.rows:
            self.rows.append([old if math.isnan(new) else new for new, old in zip(values, self.rows[-1])])
        if jump and jump.rows:
            if jump.rows in self._bridged:
                return None
            self._bridged.add(jump.rows)
        return jump.reason if jump else None
