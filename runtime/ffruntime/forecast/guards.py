"""Telling a glitch from a change, in a column's values and in the rows' times."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Optional

from ffruntime.data.csv.times import elapsed
from ffruntime.inputs.schema import Pace, looks_like_code

LONGEST_SPIKE = 3  # rows. One more at the same place is a new level,
MOST_DOUBT = 12  # and so many more wild values than tame ones are a new scale.
RANGE_MEMORY = 5000  # rows, for the range to shrink back to that of training
PEAK_SPREAD = 3  # times as high or as low as the one before, and it is still the same kind of peak
HIGHEST_PEAK = 1000  # widths of the range. Beside more, the signal would be lost in the sensor's own resolution.
STEPS_KEPT, FEWEST_STEPS, RARE = 32, 3, 12

SPIKE, CODE, NEW_LEVEL, NEW_SCALE = "is a spike", "is an error code", "has moved to a new level", "has a new scale"


@dataclass
class Range:
    """A value is wild if it lies further outside the column's range than that is wide. Values are standardised.

    A lasting jump goes into `level`, which the model never sees, so all that it has learned stays true. A wild
    value that is like an earlier spike is a peak that recurs, and so a reading.
    """

    usual: tuple[float, float]
    low: float
    high: float
    last: float = 0.0  # the latest good value, less the level
    level: float = 0.0
    former: float = 0.0  # the level before, so that going back and forth adds up no error
    wild: tuple[float, ...] = ()  # the latest values, while they are wild
    doubt: int = 0
    spikes: tuple[tuple[int, float], ...] = ()  # the row of each recent one, and its height
    peak: float = 0.0  # the height of the latest that recurred

    def check(self, cell: float, value: float, expected: float, first: bool, row: int) -> Optional[str]:
        """What is remarkable about the value. Unless it is a SPIKE or a CODE, it becomes `last`.

        A first value is neither. `cell` is the value in the column's units.
        """
        margin, remark, level = max(self.high - self.low, 1.0), None, self.level
        wild = not self.low - margin <= value - level <= self.high + margin
        if wild and (first or self.doubt or looks_like_code(cell) or not self._recurs(value, margin, row)):
            remark = self._judge(value, expected, margin, first)
            if remark is SPIKE:
                return CODE if looks_like_code(cell) else SPIKE
            if remark is NEW_LEVEL and not self.level:  # the level that it has left was a long peak
                self._remember([level], row)
        elif wild:
            self.peak = self._height(value)
        elif self.doubt:
            self.doubt -= 1
            self._remember(map(self._height, self.wild), row)
        self.last = value = value - self.level
        self.low = min(value, self.low + (self.usual[0] - self.low) / RANGE_MEMORY)
        self.high = max(value, self.high + (self.usual[1] - self.high) / RANGE_MEMORY)
        self.wild = ()
        return remark

    def _height(self, value: float) -> float:
        return value - self.level - (self.low + self.high) / 2

    def _remember(self, heights: Iterable[float], row: int) -> None:
        self.spikes = (*self.spikes, *((row, height) for height in heights))[-MOST_DOUBT:]

    def _recurs(self, value: float, margin: float, row: int) -> bool:
        recent = [h for then, h in self.spikes if row - then < RANGE_MEMORY and abs(h) < HIGHEST_PEAK * margin]
        return any(1 / PEAK_SPREAD < height / self._height(value) < PEAK_SPREAD for height in recent)

    def _judge(self, value: float, expected: float, margin: float, first: bool) -> str:
        self.wild, self.doubt = (*self.wild[-LONGEST_SPIKE:], value), self.doubt + 1
        if self.doubt > MOST_DOUBT:
            self.doubt, self.level, self.spikes = 0, 0.0, ()
            return NEW_SCALE
        known = [level for level in (0.0, self.former) if abs(value - level - (self.low + self.high) / 2) <= margin]
        lasting = len(self.wild) > LONGEST_SPIKE and max(self.wild) - min(self.wild) <= margin
        home = known[:1] == [0.0] and self.doubt > 1  # two rows are enough to go back to the level of training
        if not (first or lasting or home):
            return SPIKE
        self.level, self.former = known[0] if known else value - expected, self.level
        return NEW_LEVEL


class Jump(NamedTuple):
    """`rows` is how far on a row lies from the one before: 0 if it was sent twice, None if a window cannot go on."""

    reason: str
    rows: Optional[int] = None


@dataclass
class Clock:
    """Goes by the pace of training while the stream keeps it. Otherwise a gap is a step well beyond the recent ones,
    so that jitter and bursts, once seen, are none."""

    time: Optional[float] = None
    steps: tuple[float, ...] = ()

    def is_noise(self, time: Optional[float], values: Iterable[float]) -> bool:
        """A line with neither a time nor a number. The next time tells whether it stood for a row."""
        return time is None and self.time is not None and all(map(math.isnan, values))

    def check(self, time: Optional[float], trained: Optional[Pace] = None) -> Optional[Jump]:
        """What is amiss with a row's time. A row with none is taken to be on time."""
        before, self.time = self.time, time if time is None or math.isfinite(time) else None
        if self.time is None or before is None:
            return None
        step, seen = elapsed(before, self.time), len(self.steps)
        pace = Pace.of(sorted(self.steps), RARE, coarse=True) if seen >= FEWEST_STEPS else trained
        if trained and pace and trained.matches(pace):
            pace = trained
        if step == 0:
            return Jump("it has the time of the row before, and is left out", 0) if pace and not pace.coarse else None
        if step < 0:
            jitter = trained and pace is trained and step > -trained.usual / 2
            return None if jitter else Jump(f"time went back by {-step:g} s, so the window restarts")
        self.steps = (*self.steps[1 - STEPS_KEPT :], step)
        if pace and step > pace.limit:
            if pace is trained and step <= pace.gap:
                return Jump(f"time jumped by {step:g} s, so rows are missing", round(step / pace.usual))
            return Jump(f"time jumped by {step:g} s, so the window restarts")
        if trained and pace and pace is not trained and seen == STEPS_KEPT // 2:
            return Jump(f"rows come {pace.usual:g} s apart, and in training {trained.usual:g} s", 1)
        return None
