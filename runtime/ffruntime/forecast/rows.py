"""A prediction for each row of a CSV file or pipe, from a model of tables or of sensor windows. Nothing is learned."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Optional, TextIO, Union

from ffruntime.data.csv.sheet import open_sheet
from ffruntime.data.rows import RowReader, read_rows
from ffruntime.errors import DataError
from ffruntime.forecast.guards import Clock
from ffruntime.inputs.schema import LONGEST_BRIDGE
from ffruntime.model import Model, Result

Answer = tuple[int, Optional[Result], Optional[str]]  # the line, the prediction if there is one, and any problem


def predict_rows(model: Model, source: Union[Path, TextIO], time: Optional[str] = None) -> Iterator[Answer]:
    return _windows(model, source, time) if model.preprocessing.kind == "series" else _table(model, source)


def _table(model: Model, source: Union[Path, TextIO]) -> Iterator[Answer]:
    columns, texts = model.preprocessing.columns, [name for name, _ in model.preprocessing.categories]
    numbers = [name for name in columns if name not in texts]
    with open_sheet(source, columns, model.preprocessing.schema) as sheet:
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


def _windows(model: Model, source: Union[Path, TextIO], time: Optional[str]) -> Iterator[Answer]:
    """As in training, a short dropout repeats the last reading, and a long one or a gap in time ends the window."""
    _, length, columns = model.preprocessing.shape
    window: deque[list[float]] = deque(maxlen=length)
    clock, missed = Clock(), 0
    for row in read_rows(source, model.preprocessing.columns, time):
        values = [math.nan] * columns if row.values is None else row.values.tolist()
        missed = missed + 1 if any(map(math.isnan, values)) else 0
        jump = clock.check(row.time)
        if jump or missed > LONGEST_BRIDGE:
            window.clear()
        if not missed:
            window.append(values)
        elif window:
            window.append([old if math.isnan(new) else new for new, old in zip(values, window[-1])])
        problem = row.problem or (jump and f"{jump}, so the window restarts")
        yield row.line, model.predict(list(window)) if len(window) == length else None, problem
