"""Telling when a log holds the rows of several sensors, meters or places, which must not run together."""

import math
import shlex
from collections.abc import Sequence
from itertools import combinations
from typing import Optional

import numpy as np

from ffruntime.data.csv import roles
from ffruntime.data.csv.cells import Numbers
from ffruntime.data.csv.order import unwrapped
from ffruntime.data.csv.survey import Column, Survey
from ffruntime.data.csv.times import Times
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted
from ffruntime.inputs.schema import Schema

FEWEST_ROWS = 5  # of a series, on average
MOST_KEYS = 6  # columns that are tried in pairs


def check_one_series(found: Survey, schema: Schema, spare: Sequence[Column], forecast: Optional[str]) -> None:
    """Refuse a file in which one or two of the `spare` columns part series that run side by side."""
    recordings, times = found.files, times_of(found, schema)
    if schema.group and found.sheet.has(schema.group):
        recordings = _codes(recordings.tolist(), found.column(schema.group).cells)
    keys = [
        column
        for column in sorted(spare, key=lambda column: column.numeric)  # text makes the clearer message
        if column.name not in (schema.time, schema.date, schema.group)
        and 1 < column.distinct <= len(column.cells) / FEWEST_ROWS
        and not (column.fractional or roles.is_calendar(column.name) or roles.is_clock(column))
    ]
    for key in (*combinations(keys, 1), *combinations(keys[:MOST_KEYS], 2)):
        series = _codes(recordings.tolist(), *(column.cells for column in key))
        changes = int(np.count_nonzero(_steps(series, recordings)))
        if changes > 2 * series.max():
            several = _share_times(times, recordings, series) or (
                forecast and len(key) == 1 and _levels_differ(found.column(forecast), key[0], recordings, series)
            )
        else:  # One after another. For labelled data that is usual, as each recording has its own clock.
            several = (
                forecast
                and changes > 0
                and (_overlap(times, recordings, series) if schema.time else roles.names_a_source(key[0].name))
            )
        if several:
            where = " ".join(f"--where {shlex.quote(f'{column.name}={column.filled[0]}')}" for column in key)
            raise DataError(
                f"{found.sheet.name} holds several series, told apart by {quoted(column.name for column in key)}: "
                f"{quoted(dict.fromkeys(key[0].filled), 5)}. Choose one, as in {where}. "
                "If they are alike, train on all with --group; if they are one series, --ignore that column."
            )


def _share_times(times: np.ndarray, recordings: np.ndarray, series: np.ndarray) -> bool:
    """Whether each time has a row for about every series. A coarse clock and a noisy column do not come near."""
    steps = _steps(times, recordings)
    shared, ticks = (steps == 0).sum(), np.count_nonzero(np.nan_to_num(steps))
    each = (series.max() + 1) / len(set(recordings))
    return bool(
        shared > ticks / 4
        and each < 2 * (1 + shared / max(ticks, 1))
        and (_steps(times, series) == 0).sum() < shared / 20
    )


def _overlap(times: np.ndarray, recordings: np.ndarray, series: np.ndarray) -> bool:
    """Whether time turns back where another series begins, and they cover much the same stretch of it."""
    order = np.argsort(times)[: np.isfinite(times).sum()]
    whole, summed = (_steps(times[order], parts[order]).sum() for parts in (recordings, series))
    steps, changes = _steps(times, recordings), _steps(series, recordings) != 0
    direction = np.sign(np.nansum(np.sign(steps)))
    return bool(summed > 1.2 * whole and (direction * steps[changes] < 0).any())


def _levels_differ(target: Column, column: Column, recordings: np.ndarray, series: np.ndarray) -> bool:
    """Whether the target jumps from row to row far more than it does within a series, and not as a switch makes it."""
    named = roles.names_a_source(column.name) or roles.role_of(column, "", log=True) == roles.ID
    if not named and (column.numeric or np.mean(_steps(series, recordings) != 0) < 0.25):
        return False
    known = np.isfinite(target.values)
    across, within = (np.abs(_steps(target.values[known], part[known])).sum() for part in (recordings, series))
    return bool(within < across / 4)


def _steps(values: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """From each row to the next of the same part."""
    order = np.argsort(parts, kind="stable")
    return np.diff(values[order])[np.diff(parts[order]) == 0]


def _codes(*columns: Sequence[object]) -> np.ndarray:
    """A number for each distinct row."""
    known: dict[object, int] = {}
    return np.array([known.setdefault(cells, len(known)) for cells in zip(*columns)], np.int64)


def times_of(found: Survey, schema: Schema) -> np.ndarray:
    seconds = np.full(len(found.files), math.nan)
    if schema.time:
        parts = [found.column(name).cells for name in (schema.date, schema.time) if name]
        cells, times = list(map(" ".join, zip(*parts))), Times(schema.time, Numbers(found.sheet.delimiter))
        times.settle(cells, guess=True)
        for row, cell in enumerate(cells):
            try:
                seconds[row] = times.read(cell)
            except ValueError:
                continue
    return unwrapped(seconds)
