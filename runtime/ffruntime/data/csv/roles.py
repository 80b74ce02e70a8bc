"""What a column is, by its name and by how its values behave."""

import re
from collections.abc import Sequence
from typing import Optional

import numpy as np

from ffruntime.data.csv.cells import NOT_UTF8, Numbers, readings
from ffruntime.data.csv.sheet import STAMP
from ffruntime.data.csv.survey import Column
from ffruntime.data.csv.times import Times, is_time_of_day
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted

MOST_CATEGORIES = 64
FEWEST_STEPS = 10

# The roles of columns that are no inputs read as the reason why.
NUMBER, TEXT = "numbers", "text"
CLOCK, COUNTER, ID, EMPTY, FREE_TEXT = "a clock", "a counter", "an ID", "mostly empty", "free text"

# These match a name's words.
_UNIT = r"([mun]?s|m?secs?|seconds?|milli\w*|micro\w*|nanos\w*)"
_TIME = re.compile(rf"(.* )?(\w*time|time ?stamps?|elapsed|epoch|clock|utc|unix)( .*)?|(t|ts)( {_UNIT})?|{_UNIT}")
_DATE = re.compile(r"(date|datetime|time ?stamp)( .*)?|.* (date|time ?stamp)")
_CALENDAR = re.compile(r"(.* )?(year|yr|quarter|month|week|day|hour|hr|h|minute|min|second|sec|period|slot)s?( .*)?")
_ID = re.compile(r"(.* )?(id|uuid|guid|serial( number| no)?)|id .*")
_COUNTER = re.compile(
    r"(.* )?(index|idx|row|no|nr|num|number|sample|seq|sequence|step|ticks?|frame|packet|counter)|n|i|unnamed \d+"
)
_GROUPS = [
    re.compile(rf"(id )?({words}) ?(id|no|nr|num|number|name|code|index)?")
    for words in (
        "subj|subject|user|person|participant|patient|volunteer|wearer|speaker|athlete|customer|animal",
        "recording|session|trial|run|take|experiment|series|sequence|segment|clip|file|device|machine|group|id",
    )
]
_SOURCE = re.compile(r"(sensor|entity|meter|probe|station|channel|unit)( id| name)?")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*[^\d\s.,:/-]\S{0,5}")


def role_of(column: Column, file: str, log: bool) -> str:
    cells, name = column.filled, words_of(column.name)
    if 2 * len(cells) <= len(column.cells):
        return EMPTY
    if is_clock(column):
        return CLOCK
    unique = column.distinct == len(cells)
    if not column.fractional and (_ID.fullmatch(name) or (unique and name.endswith("id") and len(cells) > 20)):
        return ID
    if column.numeric:
        named = (not name or _COUNTER.fullmatch(name)) and not column.fractional
        return COUNTER if named and (unique or _rises(column)) else NUMBER
    if 2 * sum("\ufffd" in cell and bool(readings(cell.replace("\ufffd", ""))) for cell in cells) > len(cells):
        raise DataError(f"The column {quoted([column.name])} of {file} {NOT_UTF8}")
    if column.distinct <= min(MOST_CATEGORIES, max(len(cells) // 3, 2)) and not log:
        return TEXT
    if column.distinct > min(MOST_CATEGORIES, max(len(cells) // 3, 2)) and all(map(_WITH_UNIT.fullmatch, cells)):
        raise DataError(
            f"{file}: {quoted([column.name])} holds values like {quoted(cells[:1])}. Move the unit to the header."
        )
    return TEXT if log else FREE_TEXT


def counts_rows(column: Column, log: bool, newest_first: bool) -> bool:
    """Whether it goes up evenly, whatever its name. In a table that may be a sweep, unless it is by ones."""
    steps = -column.steps if newest_first else column.steps
    if len(steps) < FEWEST_STEPS or (usual := np.median(steps)) <= 0:
        return False
    return bool((log or (usual == 1 and not column.fractional)) and np.mean(abs(steps - usual) <= usual / 4) >= 0.98)


def group_rank(column: Column) -> Optional[int]:
    """0 for a column that names persons, 1 for recordings, and None for any other."""
    if column.fractional or not column.filled:
        return None
    return next((rank for rank, form in enumerate(_GROUPS) if form.fullmatch(words_of(column.name))), None)


def names_a_source(name: str) -> bool:
    return bool(_SOURCE.fullmatch(words_of(name)))


def is_calendar(name: str) -> bool:
    return bool(_CALENDAR.fullmatch(words_of(name)))


def named_as_time(name: str) -> bool:
    return bool(_TIME.fullmatch(words_of(name)) or _DATE.fullmatch(words_of(name)))


def is_clock(column: Column) -> bool:
    if not column.numeric:
        return 2 * len(_moments(column)) > len(_examples(column))
    name, numbers = words_of(column.name), column.numbers
    unix = any(((1e9 * unit < numbers) & (numbers < 2.2e9 * unit)).all() for unit in (1, 1e3, 1e6, 1e9))
    dates = is_calendar(name) and column.distinct == len(numbers) > FEWEST_STEPS
    if _DATE.fullmatch(name) or (unix and named_as_time(name)):
        return True
    return (unix or dates or named_as_time(name)) and _rises(column)


def time_and_date(clocks: Sequence[Column]) -> tuple[Optional[str], Optional[str]]:
    """The finest of the clocks and, where days and times of day have a column each, the column of days."""
    clocks = [clock for clock in clocks if clock.name != STAMP] or clocks  # a PC stamps rows late, and in bursts
    if not clocks:
        return None, None
    moments = {clock: _moments(clock) for clock in clocks}
    daily = [clock for clock in clocks if moments[clock] and all(map(is_time_of_day, moments[clock]))]
    days = [clock for clock in clocks if moments[clock] and not any(":" in cell for cell in _examples(clock))]
    if daily and days:
        return daily[0].name, days[0].name
    return max(clocks, key=lambda clock: (clock.distinct, bool(moments[clock]))).name, None


def words_of(name: str) -> str:
    """PassengerId is "passenger id", and Time (s) is "time s"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _examples(column: Column) -> list[str]:
    return column.filled[len(column.filled) // 16 :: len(column.filled) // 8 + 1]


def _moments(column: Column) -> list[float]:
    """The examples that are dates or times of day."""
    moments = []
    for cell in [] if column.numeric else _examples(column):
        times = Times(column.name, Numbers(None), day_first=True)
        try:
            seconds = times.read(cell)
        except ValueError:
            continue
        moments += [seconds] * bool(times.dated)
    return moments


def _rises(column: Column) -> bool:
    """Whether the numbers run one way, as a clock's do, but for a few restarts."""
    steps = column.steps if column.steps.any() else np.diff(column.numbers)
    forward, backward = sorted([(steps > 0).sum(), (steps < 0).sum()], reverse=True)
    return bool(forward and backward <= forward / 10)
