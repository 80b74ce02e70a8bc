"""Labels and targets as users give them, to a Task and to its `y`."""

import re
from typing import Any, Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.data.normal import NORMAL_ONLY, are_anomalies, normal_task
from ffruntime.errors import DataError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import name_key, quoted

FEW_CLASSES = 20


class UnknownLabels(DataError):
    def __init__(self, labels: list[str], known: tuple[str, ...]) -> None:
        super().__init__(f"The model does not know the label {quoted(labels[:1])}. It knows {quoted(known, 100)}.")
        self.labels = labels


def find_task(y: Any, names: tuple[str, ...] = (), kind: Optional[str] = None) -> Task:
    """Text, integers and one-hot rows are classes, as are floats with a few whole values. The rest are numbers."""
    values = _values(y)
    if names:
        return classes(names)
    if kind != "numbers" and _is_one_hot(values):
        values = values.argmax(axis=1)
    if kind == "classes" or (kind is None and values.ndim == 1 and _are_classes(values)):
        return classes(tuple(sorted(_distinct(values)[0], key=natural_order)))
    outputs = values[0].size
    return Task(targets=("y",) if outputs == 1 else tuple(f"y{index}" for index in range(outputs)))


def find_normal_task(y: Any, names: tuple[str, ...], normal: Optional[str]) -> Task:
    """For anomaly detection, where `y` may be None."""
    return normal_task(() if y is None else sorted(_named(_values(y), names)[0], key=natural_order), normal)


def classes(names: tuple[str, ...]) -> Task:
    limits.check(len(names), limits.CLASSES, "classes", "If the target is a quantity, pass --task numbers.")
    if len(names) < 2:
        raise DataError(f"The data has only the class {quoted(names)}. A classifier needs at least two. {NORMAL_ONLY}")
    return Task(labels=names)


def encode(y: Any, task: Task, names: tuple[str, ...] = ()) -> np.ndarray:
    values = _values(y)
    if not task.classifies:
        if values.dtype.kind == "U" or values[0].size != task.outputs:
            raise DataError(f"The model predicts {task.outputs} number(s) per sample, and these targets are not that.")
        return values.reshape(len(values), -1).astype(np.float32)
    found, inverse = _named(values, names)
    indices = are_anomalies(found, task) if task.detects_anomalies else _indices(found, task.labels)
    return np.array(indices, np.intp)[inverse]


def natural_order(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


def _named(values: np.ndarray, names: tuple[str, ...]) -> tuple[list[str], np.ndarray]:
    """The distinct labels, and each sample's index into them."""
    found, inverse = _distinct(values.argmax(axis=1) if _is_one_hot(values) else values)
    if names and not all(index.isdecimal() and int(index) < len(names) for index in found):
        raise DataError(f"The labels {quoted(found)} do not all index the class names {quoted(names)}.")
    return [names[int(index)] for index in found] if names else found, inverse


def _few_whole_numbers(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    return len(distinct) <= min(FEW_CLASSES, max(len(values) // 2, 2)) and not (distinct % 1).any()


def _indices(found: list[str], labels: tuple[str, ...]) -> list[int]:
    exact = {label: index for index, label in enumerate(labels)}
    loose = {name_key(label): index for label, index in exact.items()}
    indices, unknown = [], []
    for name in found:
        index = exact.get(name, loose.get(name_key(name)))
        if index is None and name.isdecimal() and len(name) < 9 and int(name) < len(labels):
            # Beside a number that is another class's name, an index would merge two classes.
            clash = any(other.isdecimal() and exact.get(other, int(other)) != int(other) for other in found)
            index = None if clash else int(name)
        if index is None:
            unknown.append(name)
        else:
            indices.append(index)
    if unknown:
        raise UnknownLabels(sorted(unknown, key=natural_order), labels)
    return indices


def _values(y: Any) -> np.ndarray:
    try:
        values = np.asarray(y)
    except ValueError:
        raise DataError("The labels differ in length. Give one label, or one row of numbers, per sample.") from None
    if values.dtype.kind == "O":
        values = np.asarray(values.tolist())
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    if values.dtype.kind not in "biufU" or not values.ndim or not values.size:
        raise DataError("The labels must be a list of text or numbers, with one for every sample.")
    if values.dtype.kind == "f" and not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise DataError("The labels hold NaN or infinity. Drop those samples.")
    return values.reshape(-1) if values[0].size == 1 else values.reshape(len(values), -1)


def _is_one_hot(values: np.ndarray) -> bool:
    if values.ndim != 2 or values.dtype.kind == "U":
        return False
    return bool(((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all())


def _are_classes(values: np.ndarray) -> bool:
    if values.dtype.kind in "bU" or _few_whole_numbers(values):
        return True
    distinct, counts = np.unique(values, return_counts=True)
    if values.dtype.kind == "f":
        # Class numbers leave no gaps and are all common, where a count or an age has rare extremes.
        numbered = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
        return bool(numbered and counts.min() >= max(counts.mean() / 3, 2))
    return len(distinct) <= max(len(values) // 2, FEW_CLASSES)


def _distinct(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    if values.ndim != 1:
        raise DataError(f"A classifier takes one label per sample, not labels of shape {values.shape}.")
    distinct, inverse = np.unique(values, return_inverse=True)
    names = [int(value) if isinstance(value, float) and value.is_integer() else value for value in distinct.tolist()]
    return [str(name) for name in names], inverse
