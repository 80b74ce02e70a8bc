"""How a model's CSV files are written and spaced in time, as training found it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Optional

from ffruntime.errors import OptionError

LONGEST_BRIDGE = 3  # rows that may be missing from a window

_CODES = re.compile(r"9{2,}8?|8{3,}|12[78]|255|1023|4095|3276[78]|6553[56]|214748\d*|429496\d*|27315")


@dataclass(frozen=True)
class Pace:
    """The `usual` step from one time to the next, and a `long` one that is still ordinary, such as a weekend.

    A `coarse` clock gives several readings the same time. Under any other, a row that repeats a time was sent twice.
    """

    usual: float
    long: float
    coarse: bool = False

    @classmethod
    def of(cls, steps: Sequence[float], rare: int, coarse: bool) -> "Pace":
        """`steps` are above 0, and sorted. One in `rare` may be a gap."""
        middle = (len(steps) - 1) // 2
        return cls(float(steps[middle]), float(steps[max(len(steps) - 1 - max(len(steps) // rare, 1), middle)]), coarse)

    @property
    def limit(self) -> float:
        """A longer step has lost rows."""
        return 1.75 * self.long + 2 * (self.long - self.usual)

    @property
    def gap(self) -> float:
        """A longer step has lost too many rows for a window to go on."""
        return max(self.limit, (LONGEST_BRIDGE + 1.5) * self.usual)

    def matches(self, other: "Pace") -> bool:
        spread = 1.5 * self.long / self.usual
        return self.usual / spread <= other.usual <= self.usual * spread


@dataclass(frozen=True)
class Schema:
    """`decimal` and `day_first` settle what a file alone leaves open. Its columns count if a file has them."""

    decimal: Optional[Literal[".", ","]] = None
    thousands: bool = False  # whether the other mark is known to part thousands
    time: Optional[str] = None
    date: Optional[str] = None  # where `time` holds only the time of day
    day_first: Optional[bool] = None
    pace: Optional[Pace] = None
    group: Optional[str] = None
    ignored: tuple[str, ...] = ()
    where: tuple[tuple[str, str], ...] = ()  # columns, and the value that a row must have in each
    insists: bool = False  # that a file has those columns
    missing: tuple[str, ...] = ()  # cells that stand for no value in any column
    codes: tuple[tuple[str, float], ...] = ()  # numbers that do so in one column
    ranges: tuple[tuple[str, float, float], ...] = ()  # each column of numbers, with its lowest and highest reading
    percents: tuple[str, ...] = ()  # the columns whose cells had percent signs
    watched: bool = False  # whether readings far outside the ranges are what the model is there to find


def conditions(where: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Each COLUMN=VALUE as a pair."""
    parts = [condition.partition("=") for condition in ([where] if isinstance(where, str) else where)]
    for column, sign, _ in parts:
        if not sign:
            raise OptionError(f"--where cannot be {column!r}. Write COLUMN=VALUE, such as unit=kWh.")
    return tuple((column.strip(), value.strip()) for column, _, value in parts)


def with_where(schema: Optional[Schema], where: Sequence[str]) -> Optional[Schema]:
    """A model's schema for other rows than those of training. Files must have the columns that choose them."""
    return replace(schema or Schema(), where=conditions(where), insists=True) if where else schema


def is_code(value: float, codes: Sequence[float]) -> bool:
    """Codes were found in float32."""
    return any(abs(value - code) <= 2e-7 * abs(code) for code in codes)


def looks_like_code(value: float) -> bool:
    """Nines, the end of an integer type in any decimal unit, absolute zero, or the 85 of a DS18B20 that has reset."""
    digits = f"{abs(value):.7g}".partition("e")[0].replace(".", "")
    return value in (-1, 85) or bool(_CODES.fullmatch(digits))
