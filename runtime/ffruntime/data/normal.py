"""Data for `--task anomaly`. One label is normal, and any other is an anomaly. In `y`, they are 0 and 1."""

import re
import shlex
from collections.abc import Sequence
from typing import Optional

import numpy as np

from ffruntime.errors import DataError, OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import name_key, quoted

SHORTEST_SIGNAL = 256  # values in a row of an array
DEFAULT = "normal"
NORMAL_ONLY = "To learn what is normal, and be told of anything else, pass --task anomaly."
_NO_FAULT = re.compile(r"0([.,]0*)?|false|no")  # in a column such as `anomaly`. They would make a poor answer.
_USUAL = re.compile(rf"normal|good|ok(ay)?|healthy|nominal|baseline|pass|{_NO_FAULT.pattern}")
_FAULT = re.compile(r"(fault[sy]?|anomal(y|ies|ous)|abnormal|defect(s|ive)?|broken|bad)[\W\d_]*")


def says_normal(label: str) -> bool:
    return bool(_USUAL.fullmatch(name_key(label)))


def says_fault(name: str) -> bool:
    return bool(_FAULT.fullmatch(name_key(name)))


def normal_task(labels: Sequence[str], normal: Optional[str], in_column: bool = False) -> Task:
    """`labels` are those that the data has, if any, and `normal` is the one that the user named."""
    if normal is not None and labels:
        found = [label for label in labels if _key(label) == _key(normal)]
        if not found:
            raise OptionError(f"No sample has the label {quoted([normal])}. Give --normal one of {quoted(labels)}.")
        labels = found[:1]
    if len(labels) > 1:
        example = next(filter(says_normal, labels), labels[0])
        grouped = f" If they are folders that are all normal, pass --group {shlex.quote(labels[0])}."
        grouped *= not in_column and not any(map(says_normal, labels))
        raise DataError(
            f"The data has the classes {quoted(labels)}. Say which is normal, as in --normal {shlex.quote(example)}."
            + grouped
        )
    own = labels[0] if labels else normal or DEFAULT
    return Task(labels=(DEFAULT if _NO_FAULT.fullmatch(name_key(own)) else own,))


def are_anomalies(labels: Sequence[str], task: Task) -> list[bool]:
    """Usual words such as good, OK and 0 stand for each other, so that a model without labels can be evaluated."""
    (own,) = task.labels
    return [not (_key(label) == _key(own) or (says_normal(label) and says_normal(own))) for label in labels]


def are_signals(x: np.ndarray) -> bool:
    """Whether long rows are windows of one channel: their columns are alike, but only as far as chance makes them."""
    if x.ndim != 2 or x.shape[1] < SHORTEST_SIGNAL:
        return False
    some = np.asarray(x[:: len(x) // 256 + 1], np.float64)
    between = some.mean(axis=0).var() / (some.var() + 1e-30)
    return bool(1e-3 < between * len(some) < 10 and np.ptp(np.log(some.std(axis=0) + 1e-30)) < 2)


def _key(label: str) -> str:
    return re.sub(r"(?<=\d)[.,]0*$", "", name_key(label))
