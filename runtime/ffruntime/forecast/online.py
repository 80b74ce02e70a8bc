"""A forecaster in memory: a row goes in, a forecast comes out, and it learns from values that have arrived."""

import math
from collections import deque
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Real
from typing import Any, NamedTuple, Optional, Union

import numpy as np

from ffruntime.data.csv.cells import LARGEST, codes_in
from ffruntime.data.csv.times import seconds_of
from ffruntime.errors import DataError, OptionError
from ffruntime.forecast.gradient import SEGMENTS, Gradient
from ffruntime.forecast.guards import CODE, LONGEST_SPIKE, NEW_SCALE, PEAK_SPREAD, SPIKE, Clock, Range
from ffruntime.forecast.kalman import push
from ffruntime.forecast.layers import Layers
from ffruntime.forecast.mixture import Mixture
from ffruntime.graph.network import Network
from ffruntime.inputs.preprocess import quoted
from ffruntime.inputs.schema import Schema, is_code

UPDATES: dict[str, Union[type[Mixture], type[Gradient]]] = {"kalman": Mixture, "paper": Gradient}
MISSING = "is missing"
SKIPPED = (MISSING, CODE, SPIKE)
LEAST_ERROR, ABSURD_ERROR = 1e-12, 1e4  # squared, in standard deviations


class Forecast(NamedTuple):
    values: Optional[np.ndarray]  # of the next rows, in the column's units; None until a window is full
    source: Optional[str] = None  # what weighs most in it, such as "layer 2" or "linear"
    problem: Optional[str] = None  # with the row, and what was done about it


@dataclass
class Progress:
    """Where the stream stands."""

    ranges: tuple[Range, ...]
    clock: Clock = field(default_factory=Clock)
    rows: int = 0
    filled: int = 0  # rows since the window restarted
    unbroken: int = 0  # rows since then, or since the target last had to be filled in
    missed: int = 0  # rows in a row for which it had to be


class Online:
    def __init__(self, network: Network, update: str = "kalman") -> None:
        if not network.task.horizon:
            raise OptionError("This model does not forecast. Train one with `fftrain SERIES.csv --forecast COLUMN`.")
        if update not in UPDATES:
            raise OptionError(f"There is no update {update!r}. Use {' or '.join(UPDATES)}.")
        layers = Layers(network)
        self.preprocessing, self.columns = network.preprocessing, network.preprocessing.columns
        self.window, self.horizon = network.preprocessing.shape[1], network.task.horizon
        self.learner = UPDATES[update](layers)
        self.names = (*self.learner.names, "forecast")
        self._scales = list(zip(layers.gain.tolist(), layers.offset.tolist()))
        usual = network.statistics["stream.usual"] * layers.gain + layers.offset
        self.progress = Progress(tuple(Range((low, high), low, high) for low, high in usual.T.tolist()))
        self._history = np.zeros((self.window + self.horizon + SEGMENTS, len(self.columns)))  # oldest first
        self._forecasts = np.zeros((self.horizon, self.horizon, len(self.names)))  # [age, step, name]
        self._errors = np.full((len(self.learner.memories), len(self.names)), LEAST_ERROR)
        # Until there is evidence, layers count for nothing: the signal may have left the range of training.
        self._errors[:, [name.startswith("layer") for name in self.names]] *= 1000
        self._rates = 1 / np.array(self.learner.memories)[:, None]
        self._kept = 1 - self._rates
        self._due = self._forecasts.reshape(-1, len(self.names))[:: self.horizon + 1]  # what each said of this row
        self._squares, self._scored = np.zeros(len(self.names)), 0
        self._levels: deque[float] = deque(maxlen=self.horizon)  # the target's at each forecast, newest first
        schema = self.preprocessing.schema or Schema()
        self._pace, self._codes = schema.pace, [codes_in(schema, column) for column in self.columns]
        self.arrays = {"history": self._history, "forecasts": self._forecasts, "errors": self._errors}
        self.arrays |= self.learner.arrays

    def step(self, row: Any, time: Union[float, datetime, None] = None) -> Forecast:
        """Learn from a row, and forecast the rows after it.

        `row` is a number, a number for each of `columns`, or a mapping by their names. None and NaN are missing
        values. `time` is seconds or a datetime, and need only be given if gaps and repeats should be heeded.
        """
        cells, time, problems = self._cells(row), _seconds(time), []
        self.progress.rows += 1
        if self._pace and self.progress.clock.is_noise(time, cells):
            return self._latest([f"{quoted(self.columns[:1])} {MISSING}"])
        if jump := self.progress.clock.check(time, self._pace):
            problems.append(jump.reason)
            if jump.rows == 0:
                return self._latest(problems)
            if jump.rows is None:
                self._empty_window()
            for _ in range(1, jump.rows or 1):
                self._advance(self._cells(None), [])
        return self._advance(cells, problems)

    def restart(self) -> None:
        """Empty the window, since the next row does not follow the last. What has been learned stays."""
        self._empty_window()

    def candidates(self) -> dict[str, np.ndarray]:
        """The latest forecast, and each one that was weighed for it, in the column's units."""
        return dict(zip(self.names, self._in_units(self._forecasts[0].T)))

    def rmse(self) -> dict[str, float]:
        """The error of each since this object was made, over all steps whose values have arrived, spikes too."""
        errors = np.sqrt(self._squares / max(self._scored, 1)) / self._scales[0][0]
        return dict(zip(self.names, errors.tolist())) if self._scored else {}

    def _cells(self, row: Any) -> list[float]:
        if row is None:
            return [math.nan] * len(self.columns)
        cells = self.preprocessing.by_name(row) if hasattr(row, "keys") else row
        try:
            numbers = np.asarray(cells, np.float64).ravel().tolist()
        except (TypeError, ValueError, OverflowError):
            numbers = []
        if len(numbers) != len(self.columns):
            raise DataError(f"A row cannot be {row!r:.60}. Give a number, or None, for each of {quoted(self.columns)}.")
        return numbers

    def _advance(self, cells: list[float], problems: list[str]) -> Forecast:
        progress, level = self.progress, self.progress.ranges[0].level
        due = min(progress.filled - self.window + 1, self.horizon)
        values, remark = self._clean(cells, problems)
        arrived = remark not in SKIPPED
        learns = arrived and due > 0 and progress.filled
        if due > 0 and (arrived or remark is SPIKE):
            misses = self._due[:due] - values[0]
            squares = np.einsum("hn,hn->n", misses, misses)
            steady = not remark and self._levels.count(level) == len(self._levels)
            self._squares += squares if steady else self._squares_as_given(cells[0], due, level)
            self._scored += due
        progress.missed = 0 if arrived else progress.missed + 1
        progress.unbroken = progress.unbroken + 1 if arrived else 0
        if progress.filled and progress.missed > max(self.horizon, LONGEST_SPIKE):
            problems.append("the window restarts")
            self._empty_window()
        if arrived or progress.filled:
            progress.filled += 1
            self._history[:-1] = self._history[1:]
            self._history[-1] = values
        if learns:
            self._score(squares, due)
            self.learner.learn(self._history, progress.unbroken, due)
        if progress.filled < self.window:
            return self._latest(problems)
        return Forecast(*self._forecast(), "; ".join(problems) or None)

    def _latest(self, problems: list[str]) -> Forecast:
        if self.progress.filled < self.window:
            return Forecast(None, None, "; ".join(problems) or None)
        weights = self.learner.weigh(self._errors[:, :-1].tolist())
        values = self._in_units(self._forecasts[0, :, -1])
        return Forecast(values, self.names[weights.index(max(weights))], "; ".join(problems))

    def _preview(self, row: Any, time: Optional[float]) -> Forecast:
        """What `step` would give. The row counts in the RMSE, and nothing is learned."""
        kept = [(array, array.copy()) for array in self.arrays.values()]
        before = deepcopy(self.progress), self._levels.copy()
        forecast = Online.step(self, row, time)
        self.progress, self._levels = before
        for array, content in kept:
            array[...] = content
        return forecast

    def _learn_previewed(self, row: Any, time: Optional[float]) -> None:
        counted = self._squares.copy(), self._scored
        Online.step(self, row, time)
        self._squares, self._scored = counted

    def _empty_window(self) -> None:
        self.progress.filled = self.progress.unbroken = 0

    def _clean(self, cells: list[float], problems: list[str]) -> tuple[list[float], Optional[str]]:
        """The row as the model takes it, and the remark on its target. In place of a missing or wild value stands
        the last good one, or for the target, its forecast."""
        values: list[float] = []
        progress, on_target = self.progress, None
        first, forecasting = not progress.filled, progress.filled >= self.window
        for cell, (gain, offset), known, codes in zip(cells, self._scales, progress.ranges, self._codes):
            expected = float(self._forecasts[0, 0, -1]) if forecasting and not values else known.last
            if not -LARGEST < cell < LARGEST:
                remark: Optional[str] = MISSING
            elif codes and is_code(cell, codes):
                remark = CODE
            else:
                remark = known.check(cell, cell * gain + offset, expected, first, progress.rows)
            if remark:
                shown = f" ({cell:g})" if remark != MISSING else ""
                problems.append(f"{quoted([self.columns[len(values)]])} {remark}{shown}")
                on_target = on_target if values else remark
                if remark is NEW_SCALE:
                    self._empty_window()
            values.append(min(max(expected, known.low), known.high) if remark in SKIPPED else known.last)
        return values, on_target

    def _squares_as_given(self, cell: float, due: int, level: float) -> np.ndarray:
        """The errors that a user sees, where the model sees a spike replaced and a change of level taken out."""
        gain, offset = self._scales[0]
        levels = np.array([*self._levels, *[level] * due][:due])
        return np.square(self._due[:due] + levels[:, None] - (cell * gain + offset)).sum(axis=0)

    def _score(self, squares: np.ndarray, due: int) -> None:
        worst = max(squares.tolist())
        if worst > ABSURD_ERROR and worst > due * (PEAK_SPREAD * self.progress.ranges[0].peak) ** 2:
            squares *= self._errors[-1, 0] / worst  # or one burst of noise would settle the mixture for good
        self._errors *= self._kept
        self._errors += self._rates * (squares + LEAST_ERROR)

    def _forecast(self) -> tuple[np.ndarray, str]:
        push(self._forecasts, self._forecasts[0])
        self._levels.appendleft(self.progress.ranges[0].level)
        candidates = self._forecasts[0, :, :-1]
        self.learner.forecast(self._history[-self.window :], candidates)
        weights = self.learner.weigh(self._errors[:, :-1].tolist())
        self._forecasts[0, :, -1] = mixed = candidates.dot(weights) / sum(weights)
        return self._in_units(mixed), self.names[weights.index(max(weights))]

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        gain, offset = self._scales[0]
        return (values + (self.progress.ranges[0].level - offset)) / gain


def _seconds(time: Any) -> Optional[float]:
    if time is None:
        return None
    with suppress(ValueError):  # pandas' NaT is a datetime
        if isinstance(time, (datetime, Real)):
            return seconds_of(time) if isinstance(time, datetime) else float(time)
    raise DataError(f"A time cannot be {time!r:.60}. Give seconds, a datetime or None.")
