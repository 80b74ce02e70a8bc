"""A table's target columns as a task, and as `y`."""

import re
from typing import Optional

import numpy as np

from ffruntime.data import labels
from ffruntime.data.csv.arrays import Table
from ffruntime.data.csv.cells import Ambiguous, codes_in, is_missing, readings
from ffruntime.data.csv.spellings import distinct_names
from ffruntime.errors import DataError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import category_index, name_key, quoted
from ffruntime.inputs.schema import is_code

_CLASS_NAME = re.compile(r"(.*[\W_])?(label|class|category|activity|gesture|digit)([\W_]?id)?")


def find_task(table: Table, kind: Optional[str]) -> tuple[Task, list[str]]:
    """A column is classes if it is text, has a few whole numbers, or has whole numbers and a name like `label`."""
    targets = table.columns.targets
    for name in targets:
        counts = {cell: count for cell, count in table.counts_in(name).items() if not is_missing(cell)}
        if not counts:
            raise DataError(f"The column {quoted([name])} of {table.name} is empty. Fill it in.")
        y = numbers_in(table, name)
        y = y[np.isfinite(y)]
        figures, words = np.unique(y), [cell for cell in counts if not readings(cell)]
        # A word among measurements is a failed one. Among a few whole numbers, it is one more class.
        measured = len(figures) > (0 if kind else labels.FEW_CLASSES) or (
            (figures % 1).any() and sum(counts[word] for word in words) < len(y) / 10
        )
        if words and (kind == "classes" or not measured):
            if len(targets) > 1 or kind == "numbers":
                raise DataError(f"{quoted([name])} holds text, so it is classes. Give it to --predict alone.")
            names, remarks = distinct_names(name, counts)
            return labels.classes(names), remarks
    if not len(y):
        raise DataError(f"The column {quoted([name])} of {table.name} has no usable number. Fill it in.")
    if len(targets) > 1 or kind == "numbers":
        return Task(targets=targets), []
    named_so = _CLASS_NAME.fullmatch(name_key(name)) and not (y % 1).any()
    task = labels.find_task(y, kind="classes" if named_so else kind)
    if not task.classifies:
        return Task(targets=targets), []
    doubt = f"Took {quoted([name])} as {task.outputs} classes. If it is a quantity, pass --task numbers."
    return task, [doubt] * (not named_so and not kind and task.outputs > 2)


def read_y(table: Table, task: Task) -> tuple[Optional[np.ndarray], np.ndarray]:
    """`y` for every row, if the table has it, and which rows can be used."""
    targets = table.columns.targets
    names = {cell for cell in table.counts_in(targets[0]) if not is_missing(cell)} if targets else set()
    if not names:
        return None, np.ones(len(table.lines), bool)
    if not task.classifies:
        y = np.stack([numbers_in(table, name) for name in targets], axis=1)
        return y.astype(np.float32), np.isfinite(y).all(axis=1)
    text = table.texts[targets[0]]
    present, cells = np.array([cell in names for cell in text.cells]), np.array(text.cells)
    if all(map(readings, [*task.labels, *names])):
        cells = _values(table, targets[0])
        present &= np.isfinite(cells)
    indices = np.array([category_index(cell, task.labels) for cell in text.cells])
    if cells.dtype.kind == "f" or (indices[present] < 0).any():
        indices[present] = labels.encode(cells[present], task)
    return indices[text.codes], present[text.codes]


def numbers_in(table: Table, name: str) -> np.ndarray:
    """A text column's value in each row, or NaN."""
    return _values(table, name)[table.texts[name].codes]


def _values(table: Table, name: str) -> np.ndarray:
    text, schema = table.texts[name], table.columns.schema
    table.numbers.settle([text.cells])
    values, codes = np.full(len(text.cells), np.nan), codes_in(schema, name)
    for index, cell in enumerate(text.cells):
        try:
            value = table.numbers.read(cell)
        except Ambiguous as error:
            raise DataError(f"{table.place(int(np.argmax(text.codes == index)))}: {name!r} {error}.") from None
        except ValueError:
            continue
        values[index] = np.nan if codes and is_code(value, codes) else value
    return values
