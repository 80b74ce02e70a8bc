"""A prediction for each row of a CSV file or pipe, from a model of tables or of sensor windows. Nothing is learned."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Optional, TextIO, Union

from ffruntime.data.csv.sheet import open_sheet
from ffruntime.data.rows import Row, RowReader, check_log, read_rows
from ffruntime.errors import DataError
from ffruntime.forecast.guards import Clock
from ffruntime.inputs.schema import LONGEST_BRIDGE, Pace, Schema, with_where
from ffruntime.model import Model, Result

MOST_GROUPS = 1000  # whose windows are kept

Answer = tuple[int, Optional[Result], Optional[str]]  # the line, the prediction if there is one, and any problem


def predict_rows(
    model: Model, source: Union[Path, TextIO], time: Optional[str] = None, where: Sequence[str] = ()
) -> Iterator[Answer]:
    schema = with_where(model.preprocessing.schema, where)
    return (
        _windows(model, source, time, schema) if model.preprocessing.kind == "series" else _table(model, source, schema)
    )


def _table(model: Model, source: Union[Path, TextIO], schema: Optional[Schema]) -> Iterator[Answer]:
    columns, texts = model.preprocessing.columns, [name for name, _ in model.preprocessing.categories]
    numbers = [name for name in columns if name not in texts]
    with open_sheet(source, columns, schema) as sheet:
        reader = RowReader(sheet, numbers, texts)
        for line, cells in sheet:
            values, _, problem = reader.read(line, cells)
            result = None
            if values is not None and not problem:
                reader.strict = False
                try:
                    result = model.predict(dict(zip([*numbers, *texts], [*values, *reader.texts(cells)])))
                except DataError as error:
                    problem = str(error).rstrip(".")
            yield line, result, problem


def _windows(
    model: Model, source: Union[Path, TextIO], time: Optional[str], schema: Optional[Schema]
) -> Iterator[Answer]:
    """Each group has its own window, as their rows may alternate."""
    columns = model.preprocessing.columns
    if schema and isinstance(source, Path) and source.is_file():
        check_log(source, columns, schema, forecasts=False, time=time)
    windows: dict[str, _Window] = {}
    window = None
    for row in read_rows(source, columns, time, schema):
        if window is None or row.values is not None:
            window = windows.pop(row.group, None) or _Window(model.preprocessing.shape[1], len(columns))
            windows[row.group] = window
            if len(windows) > MOST_GROUPS:
                del windows[next(iter(windows))]
        jump = window.add(row, schema.pace if schema else None)
        full = len(window.rows) == window.rows.maxlen
        yield row.line, model.predict(list(window.rows)) if full else None, row.problem or jump


class _Window:
    """As in training, a short dropout repeats the last reading, and a long one or a gap in time ends the window."""

    def __init__(self, length: int, columns: int) -> None:
        self.rows: deque[list[float]] = deque(maxlen=length)
        self._clock, self._missed, self._columns = Clock(), 0, columns

    def add(self, row: Row, pace: Optional[Pace]) -> Optional[str]:
        """What is amiss with the row's time."""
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
        return jump.reason if jump else None
