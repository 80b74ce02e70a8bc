"""A log's rows as windows, for a forecaster or a classifier. Windows are views: a long log is not copied for each."""

import logging
from dataclasses import replace
from typing import Any, Optional

import numpy as np

from ffruntime.data.csv.arrays import Table
from ffruntime.data.disk_array import select
from ffruntime.data.samples import Samples
from ffruntime.errors import DataError
from ffruntime.inputs.schema import LONGEST_BRIDGE

ENOUGH_WINDOWS = 4000

log = logging.getLogger("ffedge")


def forecast_windows(table: Table, window: int, horizon: int) -> Samples:
    """Every window, with the next `horizon` values of its first channel."""
    table = with_lost_rows(table)
    values, whole = bridged(table)
    starts = _starts(table, whole, breaks(table), window + horizon, "Add rows, in order of time")
    futures = np.lib.stride_tricks.sliding_window_view(values[window:, 0], horizon)
    groups = None if table.groups is None else table.groups[starts]
    return Samples(cut(values, window, starts), futures[starts], groups, starts[:, None] + [0, window + horizon])


def labelled_windows(
    table: Table,
    window: int,
    y: Optional[np.ndarray] = None,
    labelled: Optional[np.ndarray] = None,
    groups: Optional[np.ndarray] = None,
) -> Samples:
    """Windows within which neither the class changes nor time jumps. A number to predict is that of the last row.

    The arrays have an entry for each row. Without `groups`, they are the table's, or else its files.
    """
    values, whole = bridged(table)
    if groups is None:
        groups = table.files if table.groups is None and len(table.paths) > 1 else table.groups
    ends = breaks(table)
    for parts in y, groups:
        if parts is not None and parts.ndim == 1:
            ends |= np.diff(parts, prepend=parts[0]) != 0
    usable = whole if labelled is None else whole & labelled
    starts = _starts(table, usable, ends, window, "Record longer stretches of each label")
    stride = min(max(len(starts) // ENOUGH_WINDOWS, window // 8, 1), max(window // 2, 1))
    first_of_run = np.maximum.accumulate(np.where(np.diff(starts, prepend=-2) > 1, starts, 0))
    starts = starts[(starts - first_of_run) % stride == 0]
    targets, groups = (None if array is None else array[starts + window - 1] for array in (y, groups))
    return Samples(cut(values, window, starts), targets, groups, starts[:, None] + [0, window])


def cut(values: np.ndarray, window: int, starts: np.ndarray) -> Any:
    """[starts, 1, window, channels]"""
    return select(np.lib.stride_tricks.sliding_window_view(values, (window, values.shape[1])), starts)


def sample_rate(table: Table) -> Optional[float]:
    if not table.in_seconds:
        return None
    steps = table.steps[~breaks(table)]
    steps = steps[np.isfinite(steps)]
    if table.pace and not table.pace.coarse:
        steps = steps[steps <= table.pace.limit]
    return float(f"{len(steps) / steps.sum():.6g}") if steps.sum() > 0 else None


def breaks(table: Table) -> np.ndarray:
    """Whether each row begins a new stretch. Rows that come in bursts, or jitter, do not."""
    if table.pace is None:
        return table.starts
    return table.starts | (table.steps > table.pace.gap) | (table.steps < -table.pace.usual / 2)


def with_lost_rows(table: Table) -> Table:
    """With an empty row for each that a short gap has lost, so that a forecaster's rows stay evenly spaced."""
    steps, pace = table.steps, table.pace
    after = np.flatnonzero((steps > pace.limit) & (steps <= pace.gap)) if pace else np.zeros(0, int)
    if pace is None or not len(after):
        return table
    copies = np.ones(len(steps), int)
    copies[after - 1] = np.round(steps[after] / pace.usual)
    rows = np.repeat(np.arange(len(steps)), copies)
    filled = table.take(rows)
    filled.values[np.diff(rows, prepend=-1) == 0] = np.nan
    return replace(filled, problems=[*table.problems, f"{table.place(after[0])}: rows are missing before it"])


def bridged(table: Table, to_end: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The values with each short dropout filled by the last reading, and which rows are whole then.

    What follows the last reading may be a footer, so it makes no sample to learn from, and is filled only `to_end`.
    """
    values = table.values
    whole = np.ones(len(values), bool)
    if not table.problems:
        return values, whole
    rows, firsts = np.arange(len(values)), breaks(table)
    for column in values.T:
        last = np.maximum.accumulate(np.where(np.isnan(column) & ~firsts, 0, rows))
        column[:] = np.where((rows - last <= LONGEST_BRIDGE) & (to_end | (rows <= last[-1])), column[last], np.nan)
        whole &= ~np.isnan(column)
    message = "%s. Up to %d such rows in a row repeat the last reading, and windows with more are left out."
    log.warning(message, table.problems[0], LONGEST_BRIDGE)
    return values, whole


def _starts(table: Table, usable: np.ndarray, ends: np.ndarray, length: int, fix: str) -> np.ndarray:
    """The rows that begin `length` usable rows with no end among them. An end lies before its row."""
    run = np.cumsum(ends | ~usable | ~np.roll(usable, 1))
    count = max(len(run) - length + 1, 0)
    starts = np.flatnonzero(usable[:count] & (run[:count] == run[length - 1 :]))
    if not len(starts):
        jumps = np.flatnonzero(breaks(table) & ~table.starts)
        cause = f" Time jumps {len(jumps)} time(s), first at {table.place(jumps[0])}." if len(jumps) else ""
        raise DataError(
            f"{table.name} has {len(run)} rows, and no unbroken stretch of {length}.{cause} "
            f"{fix}, or use a shorter --window."
        )
    return starts
