"""Telling a glitch from a change, in a column's values and in the rows' times."""

import math
from dataclasses import dataclass
from typing import Optional

LONGEST_SPIKE = 3  # rows. One more at the same place is a new level,
MOST_DOUBT = 12  # and so many more wild values than tame ones are a new scale.
RANGE_MEMORY = 5000  # rows, for the range to shrink back to that of training
STEPS_KEPT, FEWEST_STEPS = 32, 3

SPIKE, NEW_LEVEL, NEW_SCALE = "is a spike", "has moved to a new level", "has a new scale"


@dataclass
class Range:
    """A value is wild if it lies further outside the column's range than that is wide. Values are standardised.

    A lasting jump goes into `level`, which the model never sees, so all that it has learned stays true.
    """

    usual: tuple[float, float]
    low: float
    high: float
    last: float = 0.0  # the latest good value, less the level
    level: float = 0.0
    former: float = 0.0  # the level before, so that going back and forth adds up no error
    wild: tuple[float, ...] = ()  # the latest values, while they are wild
    doubt: int = 0

    def check(self, value: float, expected: float, first: bool) -> Optional[str]:
        """What is remarkable about the value. Unless it is a SPIKE, it becomes `last`. A first value is none."""
        margin, remark = max(self.high - self.low, 1.0), None
        if not self.low - margin <= value - self.level <= self.high + margin:
            remark = self._judge(value, expected, margin, first)
            if remark is SPIKE:
                return remark
        elif self.doubt:
            self.doubt -= 1
        self.last = value = value - self.level
        self.low = min(value, self.low + (self.usual[0] - self.low) / RANGE_MEMORY)
        self.high = max(value, self.high + (self.usual[1] - self.high) / RANGE_MEMORY)
        self.wild = ()
        return remark

    def _judge(self, value: float, expected: float, margin: float, first: bool) -> str:
        self.wild, self.doubt = (*self.wild[-LONGEST_SPIKE:], value), self.doubt + 1
        if self.doubt > MOST_DOUBT:
            self.doubt, self.level = 0, 0.0
            return NEW_SCALE
        known = [level for level in (0.0, self.former) if abs(value - level - (self.low + self.high) / 2) <= margin]
        lasting = len(self.wild) > LONGEST_SPIKE and max(self.wild) - min(self.wild) <= margin
        home = known[:1] == [0.0] and self.doubt > 1  # two rows are enough to go back to the level of training
        if not (first or lasting or home):
            return SPIKE
        self.level, self.former = known[0] if known else value - expected, self.level
        return NEW_LEVEL


@dataclass
class Clock:
    """A gap is a step well beyond the recent ones, so that jitter and bursts, once seen, are none."""

    time: Optional[float] = None
    steps: tuple[float, ...] = ()

    def check(self, time: Optional[float]) -> Optional[str]:
        """Why the window cannot go on, if it cannot. A row with no time is taken to be on time."""
        before, self.time = self.time, time if time is None or math.isfinite(time) else None
        if self.time is None or before is None or self.time == before:
            return None
        step = self.time - before
        if step < 0:
            return f"time went back by {-step:g} s"
        steps, self.steps = sorted(self.steps), (*self.steps[1 - STEPS_KEPT :], step)
        if len(steps) < FEWEST_STEPS:
            return None
        usual, long = steps[len(steps) // 2], steps[-1 - max(len(steps) // 12, 1)]
        return f"time jumped by {step:g} s" if step > 1.75 * long + 2 * (long - usual) else None
