"""A recording's rows in order of time."""

from typing import Optional

import numpy as np

from ffruntime.data.csv.times import DAY, is_time_of_day
from ffruntime.inputs.schema import Pace

RARE = 20  # one step in so many may be a gap


def unwrapped(times: np.ndarray) -> np.ndarray:
    """Times of day run on past midnight. NaN stays."""
    known = np.isfinite(times)
    if known.any() and is_time_of_day(times[known].min()) and is_time_of_day(times[known].max()):
        times = times.copy()
        times[known] = np.unwrap(times[known], period=DAY)
    return times


def oldest_first(times: np.ndarray) -> np.ndarray:
    """The order in which to take the rows. They are sorted only if that makes one even series of them: a clock that
    was set back, or that starts anew with each recording, would have its stretches shuffled together."""
    rows, timed = np.arange(len(times)), np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[timed])
    forward, backward = (steps > 0).sum(), (steps < 0).sum()
    if forward and backward:
        order = timed[np.argsort(times[timed], kind="stable")]
        steps = np.diff(times[order])
        if steps.min() > np.median(steps) / 2:
            return order
    return rows[::-1] if backward > forward else rows


def drifts(values: np.ndarray) -> bool:
    """Whether most columns that vary stay close from one row to the next, as readings do and separate cases do not."""
    some = np.nan_to_num(values[:10_000].astype(np.float64))
    steps, spread = np.square(np.diff(some, axis=0)).sum(axis=0), some.var(axis=0) * len(some)
    return bool(2 * np.count_nonzero(steps < spread / 4) > np.count_nonzero(spread))  # unrelated rows give 2, not 1/4


def pace_of(steps: np.ndarray, values: np.ndarray) -> Optional[Pace]:
    """`steps` lead up to each row of `values`."""
    forward, still = np.sort(steps[steps > 0]), np.flatnonzero(steps == 0)
    if not len(forward):
        return None
    new_readings = sum((np.abs(column[still] - column[still - 1]) > 0) for column in values.T)
    return Pace.of(forward.tolist(), RARE, coarse=bool(np.count_nonzero(new_readings) > len(forward) / RARE))
