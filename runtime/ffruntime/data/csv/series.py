"""Telling when a log holds the rows of several sensors, meters or places, which must not run together."""

import math
import shlex
from collections.abc import Sequence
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


def check_one_series(found: Survey, schema: Schema, spare: Sequence[Column], forecast: Optional[str]) -> None:
    """Refuse a file in which one of the `spare` columns parts series that run side by side."""
    times = times_of(found, schema)
    recordings = found.files
    if schema.group and found.sheet.has(schema.group):
        recordings = recordings * len(recordings) + _codes(found.column(schema.group))
    # Text goes first, as it makes the clearer message.
    for column in sorted(spare, key=lambda column: column.numeric):
        if column.name in (schema.time, schema.date, schema.group) or roles.is_calendar(column.name):
            continue
        if column.fractional or not 1 < column.distinct <= len(column.cells) / FEWEST_ROWS or roles.is_clock(column):
            continue
        codes = _codes(column)
        series = recordings * len(recordings) + codes
        alternates = np.mean(_steps(codes, recordings) != 0) > 0.1 if len(set(recordings)) < len(codes) else False
        # Recordings that follow each other are the usual way to log labelled data.
        shared = (alternates or forecast) and _share_times(times, recordings, series)
        apart = alternates and forecast and _levels_differ(found.column(forecast), column, recordings, series)
        if shared or apart:
            names = list(dict.fromkeys(column.filled))
            raise DataError(
                f"{found.sheet.name} holds several series, which {quoted([column.name])} tells apart: "
                f"{quoted(names, 5)}. Choose one, as in --where {shlex.quote(f'{column.name}={names[0]}')}. "
                "If they are alike, train on all with --group; if they are one series, --ignore that column."
            )


def _share_times(times: np.ndarray, recordings: np.ndarray, series: np.ndarray) -> bool:
    """Whether time stands still or turns back in the file but not within a series, and the series overlap."""
    timed = np.isfinite(times)
    times, recordings, series = times[timed], recordings[timed], series[timed]
    faults = [
        len(s) - max((s > 0).sum(), (s < 0).sum()) for s in (_steps(times, part) for part in (recordings, series))
    ]
    spans = [
        np.abs(_steps(times[order], part[order])).sum()
        for order in [np.argsort(times)]
        for part in (recordings, series)
    ]
    return bool(faults[1] < faults[0] / 10 and spans[1] > 1.2 * spans[0])


def _levels_differ(target: Column, column: Column, recordings: np.ndarray, series: np.ndarray) -> bool:
    """Whether the target jumps from row to row far more than it does within a series. Numbers may be its cause."""
    if column.numeric and roles.role_of(column, "", log=True) != roles.ID:
        return False
    known = np.isfinite(target.values)
    across, within = (np.abs(_steps(target.values[known], part[known])).sum() for part in (recordings, series))
    return bool(within < across / 4)


def _steps(values: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """From each row to the next of the same part."""
    order = np.argsort(parts, kind="stable")
    return np.diff(values[order])[np.diff(parts[order]) == 0]


def _codes(column: Column) -> np.ndarray:
    known: dict[str, int] = {}
    return np.array([known.setdefault(cell, len(known)) for cell in column.cells], np.int64)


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
