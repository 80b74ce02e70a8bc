"""A log's rows as windows, for a forecaster or a classifier. Windows are views: a long log is not copied for each."""

import logging
from typing import Any, Optional

import numpy as np

from ffruntime.data.csv.arrays import Table
from ffruntime.data.disk_array import select
from ffruntime.data.samples import Samples
from ffruntime.errors import DataError

LONGEST_BRIDGE = 3
GAP_STEPS = 5
ENOUGH_WINDOWS = 4000

log = logging.getLogger("ffedge")


def forecast_windows(table: Table, window: int, horizon: int) -> Samples:
    """Every window, with the next `horizon` values of its first channel."""
    values, whole = bridged(table)
    starts = _starts(table, whole, _steps(table) < 0, window + horizon, "Add rows, in order of time")
    futures = np.lib.stride_tricks.sliding_window_view(values[window:, 0], horizon)
    return Samples(cut(values, window, starts), futures[starts], spans=starts[:, None] + [0, window + horizon])


def labelled_windows(table: Table, window: int, y: Optional[np.ndarray], labelled: np.ndarray) -> Samples:
    """Windows within which neither the class changes nor time jumps. A number to predict is that of the last row."""
    values, whole = bridged(table)
    breaks = _gaps(table)
    if y is not None and y.ndim == 1:
        breaks |= np.diff(y, prepend=y[0]) != 0
    starts = _starts(table, whole & labelled, breaks, window, "Record longer stretches of each label")
    stride = min(max(len(starts) // ENOUGH_WINDOWS, window // 8, 1), max(window // 2, 1))
    first_of_run = np.maximum.accumulate(np.where(np.diff(starts, prepend=-2) > 1, starts, 0))
    starts = starts[(starts - first_of_run) % stride == 0]
    targets = None if y is None else y[starts + window - 1]
    return Samples(cut(values, window, starts), targets, spans=starts[:, None] + [0, window])


def cut(values: np.ndarray, window: int, starts: np.ndarray) -> Any:
    """[starts, 1, window, channels]"""
    return select(np.lib.stride_tricks.sliding_window_view(values, (window, values.shape[1])), starts)


def sample_rate(table: Table) -> Optional[float]:
    if not table.in_seconds:
        return None
    steps = _steps(table)[~_gaps(table)]
    steps = steps[np.isfinite(steps)]
    return float(f"{len(steps) / steps.sum():.4g}") if steps.sum() > 0 else None


def bridged(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The values with each short dropout filled by the last reading, and which rows are whole then."""
    values = table.values
    whole = np.ones(len(values), bool)
    if not table.problems:
        return values, whole
    rows = np.arange(len(values))
    for column in values.T:
        last = np.maximum.accumulate(np.where(np.isnan(column), 0, rows))
        column[:] = np.where((rows - last <= LONGEST_BRIDGE) & (rows <= last[-1]), column[last], np.nan)
        whole &= ~np.isnan(column)
    message = "%s, %s. Up to %d such rows in a row repeat the last reading, and windows with more are left out."
    log.warning(message, table.path, table.problems[0], LONGEST_BRIDGE)
    return values, whole


def _starts(table: Table, usable: np.ndarray, breaks: np.ndarray, length: int, fix: str) -> np.ndarray:
    """The rows that begin `length` usable rows with no break among them. A break lies before its row."""
    run = np.cumsum(breaks | ~usable | ~np.roll(usable, 1))
    count = max(len(run) - length + 1, 0)
    starts = np.flatnonzero(usable[:count] & (run[:count] == run[length - 1 :]))
    if not len(starts):
        raise DataError(
            f"{table.path} has {len(run)} rows, and no unbroken stretch of {length}. {fix}, or use a shorter --window."
        )
    return starts


def _steps(table: Table) -> np.ndarray:
    return np.full(len(table.values), np.nan) if table.times is None else np.diff(table.times, prepend=np.nan)


def _gaps(table: Table) -> np.ndarray:
    """Where one recording ends and another begins. Rows that come in bursts, or jitter, are not gaps."""
    steps = _steps(table)
    if not (steps > 0).any():
        return steps < 0
    usual = np.percentile(steps[steps > 0], 95)
    return (steps < -usual) | (steps > GAP_STEPS * usual)
