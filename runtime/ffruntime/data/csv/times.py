"""Dates, times of day and counters, as seconds. A cell that cannot be read raises ValueError."""

import contextlib
import functools
import re
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Optional

from ffruntime.data.csv.cells import Ambiguous, Numbers, complaint, readings

DAY = 86400
NO_DATE = -2208988800  # the start of 1900-01-01, the day on which a time without a date lies
SERIAL_DAYS = (20_000, 80_000)

_UNITS = {1e-9: r"ns|nano\w*", 1e-6: r"us|\u03bcs|micro\w*", 1e-3: r"ms|msec|milli\w*", 1.0: r"s|secs?|seconds?"}
_CLOCK = re.compile(r"(?:([^:]*\d),?[ T_]+)?(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)?(?:[T_ ]?([0-2]\d)([0-5]\d)([0-5]\d)?)?")
_EITHER_ORDER = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d")
# dateutil alone would also make dates of "T1", "may" and "1-2".
_DATED = re.compile(
    r"\d:\d\d|\d[-/.] ?\d\d?[-/.] ?\d\d|\d{4}[-/]\d|\d[-/]\d{4}|[^\W\d]{3}\W+\d\d|\d\W*[^\W\d]{3,}\W*\d\d"
)


class Times:
    """Reads one column. A date without a zone counts as UTC.

    `day_first` is the order of a date that could have either, until another shows it. Without one, it is an error.
    """

    def __init__(self, name: str, numbers: Numbers, day_first: Optional[bool] = None) -> None:
        self.numbers, self.day_first = numbers, day_first
        words = re.findall(r"[^\W_]+", name.casefold())
        self.unit = next((unit for unit, form in _UNITS.items() if any(re.fullmatch(form, w) for w in words)), None)
        self.named_date = bool({"date", "month"} & set(words))
        self.dated: Optional[bool] = None
        self.shown = False  # whether a date has shown the order
        self._fractions = False

    @property
    def in_seconds(self) -> bool:
        """Without a unit, only fractions that start low are surely seconds."""
        return bool(self.dated or self.unit or self._fractions)

    def read(self, cell: str) -> float:
        cell = cell.strip()
        if self.dated is False:
            return self._seconds(self.numbers.read(cell))
        compact = None if self.unit else _COMPACT.fullmatch(cell)
        if compact and (compact[3] or (self.named_date and not compact[4])):
            year, month, day, *clock = (int(part or 0) for part in compact.groups())
            cell = f"{year}-{month:02}-{day or 1:02} {clock[0]:02}:{clock[1]:02}:{clock[2]:02}"
        elif not self.dated and readings(cell):
            self.dated = False
            return self.read(cell)
        try:
            seconds = seconds_of(datetime.fromisoformat(cell))
        except ValueError:
            seconds = self._spelled(cell)
        self.dated = True
        return seconds

    def settle(self, cells: Iterable[str], guess: bool) -> None:
        """Look ahead for the order of day and month. If none shows it, `guess` takes the one with shorter jumps."""
        dates: dict[str, None] = {}
        for count, cell in enumerate(cells):
            if found := _EITHER_ORDER.match(cell.strip()):
                with contextlib.suppress(ValueError):
                    self._order(found, cell)
                dates[_CLOCK.sub(r"\1", cell.strip()) if self.day_first is None else ""] = None
            if self.shown or (count > 10 and not dates):
                return
        if guess and self.day_first is None:
            self.day_first = _longest_step(dates, True) <= _longest_step(dates, False)

    def _seconds(self, count: float) -> float:
        """Without a unit in the column's name, the size of a Unix time or of a spreadsheet's day number tells it."""
        if self.unit is None and count > 1e9:
            self.unit = next((unit for unit in _UNITS if 1e8 < count * unit < 2**32), None)
        if self.unit is None and self.named_date and SERIAL_DAYS[0] < count < SERIAL_DAYS[1]:
            self.unit = DAY
        self._fractions |= count < SERIAL_DAYS[0] and count % 1 > 0
        return count * (self.unit or 1)

    def _spelled(self, cell: str) -> float:
        found = _EITHER_ORDER.match(cell)
        day_first = self._order(found, cell) if found else False
        try:
            if not (clock := _CLOCK.fullmatch(cell)):
                return _parsed(cell, day_first)
            date, first, second, third, fraction = clock.groups()
            seconds = 60 * int(first) + int(second)
            if third or not fraction:  # 12:30.5 is minutes and seconds
                seconds = 60 * seconds + int(third or 0)
            return (_parsed(date, day_first) if date else NO_DATE) + seconds + float("0." + (fraction or "")[1:])
        except (ValueError, OverflowError):
            raise ValueError(complaint(cell, "a time. Write it as 2024-01-31 12:00:00, or in seconds")) from None

    def _order(self, found: "re.Match[str]", cell: str) -> bool:
        first, second = int(found[1]), int(found[3])
        if max(first, second) > 12 or (found[2] == "." and not self.shown):
            self.day_first, self.shown = second <= 12, True
        if self.day_first is None and first != second:
            raise Ambiguous(f"is {cell!r}, which could have the day or the month first. Write dates as 2024-01-31")
        return bool(self.day_first)


def seconds_of(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def is_time_of_day(seconds: float) -> bool:
    return NO_DATE <= seconds <= NO_DATE + DAY


def elapsed(before: float, after: float) -> float:
    """Between two times of day it is the shorter way round the clock, so midnight is no jump."""
    step = after - before
    return step - DAY * round(step / DAY) if is_time_of_day(before) and is_time_of_day(after) else step


@functools.lru_cache(maxsize=64)  # rows come in runs of one date
def _parsed(text: str, day_first: bool) -> float:
    from dateutil import parser

    if not _DATED.search(text):
        raise ValueError(text)
    # Stamps that leave out the year need a leap year, to have a 29th of February.
    start = datetime(1904 if re.search(r"[^\W\d]{3}", text) else 1900, 1, 1)
    return seconds_of(parser.parse(text, default=start, dayfirst=day_first, tzinfos=lambda name, offset: offset or 0))


def _longest_step(dates: Iterable[str], day_first: bool) -> float:
    days = []
    for date in dates:
        with contextlib.suppress(ValueError, OverflowError):
            days.append(_parsed(date, day_first))
    return max((abs(after - before) for before, after in zip(days, days[1:])), default=0)
