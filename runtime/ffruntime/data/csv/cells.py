"""Numbers and times as spreadsheets and loggers write them. A cell that cannot be read raises ValueError."""

import contextlib
import math
import re
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Optional

MISSING = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "-nan", "null"}
ENOUGH_VOTES = 200
SERIAL_DAYS = (20_000, 80_000)
LARGEST = 3.4e38  # of float32

_SPELLING = {
    **str.maketrans("\u2212\u2013", "--", " \0\xa0\u202f\u2009\u200b'\u2019$\u20ac\xa3\xa5\u20b9"),
    **{full_width: full_width - 0xFEE0 for full_width in range(0xFF0B, 0xFF1A)},
}
_NOTATIONS = {
    mark: re.compile(rf"[-+]?([1-9]\d{{0,2}}(\{group}\d\d\d?)*\{group}\d\d\d|\d*)(\{mark}\d*)?([eE][-+]?\d+)?")
    for mark, group in (".,", ",.")
}
_SPACED = re.compile(r"\d\s+(\d{1,2}|\d{4,})\b|[.,]\d*\s+\d")
_UNITS = {1e-9: r"ns|nano\w*", 1e-6: r"us|\u03bcs|micro\w*", 1e-3: r"ms|msec|milli\w*", 1.0: r"s|secs?|seconds?"}
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m"),
    *(f"%d{mark}%m{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *(form.replace("%b", month) for form in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d %Y") for month in ("%b", "%B")),
)
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%z", "%H:%M:%S.%f%z", "%H:%M%z")
_EITHER_ORDER = ("%d/%m", "%d-%m")
_FORMS = (*(f"{date} {clock}" for date in _DATES for clock in _CLOCKS), *_DATES, *_CLOCKS)


class Ambiguous(ValueError):
    """A cell with two readings, and nothing in the file to tell which is meant."""


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number: 1,234 has two, and 1,5 has one."""
    if _SPACED.search(cell):
        return {}
    text, scale = cell.strip().translate(_SPELLING), 1
    if text.endswith("%"):
        text, scale = text[:-1], 100
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    found = {}
    for mark, group in ".,", ",.":
        if _NOTATIONS[mark].fullmatch(text) and re.match(r"[-+]?[.,]?\d", text):
            found[mark] = float(text.replace(group, "").replace(mark, ".")) / scale
    return found


class Numbers:
    """Reads one file's numbers. Cells that allow only one decimal mark vote on those that allow both."""

    def __init__(self, delimiter: Optional[str], decimal: Optional[str] = None) -> None:
        self.mark = decimal
        self.votes = {".": 0, ",": 0}
        self.voting = decimal is None
        self.usual = "," if delimiter == ";" else "."

    def learn(self, cell: str) -> None:
        if self.voting and ("," in cell or "." in cell) and len(found := readings(cell)) == 1:
            self.votes[next(iter(found))] += 1
            cast = sum(self.votes.values())
            self.mark = next((mark for mark, votes in self.votes.items() if votes >= 0.8 * cast), None)
            self.voting = cast < ENOUGH_VOTES

    def read(self, cell: str) -> float:
        try:
            value = float(cell) if self.mark == "." or "." not in cell else None
        except ValueError:
            value = None
        if value is None:
            value = self._spelled(cell)
        if -LARGEST < value < LARGEST and "_" not in cell:
            return value
        raise ValueError(_complaint(cell, "a usable number"))

    def _spelled(self, cell: str) -> float:
        found = readings(cell)
        if self.mark in found:
            return found[self.mark]
        # Among decimal points, 1.234.567 is two lines run together and not a million.
        if not found or (self.mark and cell.count(self.mark) > 1):
            raise ValueError(_complaint(cell, "a number"))
        if len(set(found.values())) == 1:
            self.learn(cell)
            return next(iter(found.values()))
        if self.usual in cell:
            return found[self.usual]
        low, high = sorted(found.values(), key=abs)
        raise Ambiguous(
            f"is {cell.strip()!r}, which could be {low:g} or {high:g}. "
            "Save the file with decimal points, commas between cells and no thousands separators"
        )


class Times:
    """Reads one column's dates, clock times or counters as seconds. A date without a zone counts as UTC."""

    def __init__(self, name: str, numbers: Numbers) -> None:
        self.numbers = numbers
        words = re.findall(r"[^\W_]+", name.casefold())
        self.unit = next((unit for unit, form in _UNITS.items() if any(re.fullmatch(form, w) for w in words)), None)
        self.named_date = "date" in words
        self.dated: Optional[bool] = None
        self.form = _FORMS[0]
        self.day_first: Optional[bool] = None

    def read(self, cell: str) -> float:
        cell = cell.strip()
        if not self.dated and ":" not in cell and readings(cell) and not _is_compact_date(cell):
            self.dated = False
            return self._seconds(self.numbers.read(cell))
        if self.dated is False:
            raise ValueError(_complaint(cell, "a time like those before it"))
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            moment = self._spelled(cell)
        self.dated = True
        return seconds_of(moment)

    def settle(self, cells: Iterable[str]) -> None:
        """Look ahead for a date that tells whether the day or the month comes first."""
        for count, cell in enumerate(cells):
            with contextlib.suppress(ValueError):
                self.read(cell)
            if (not self.form.startswith(_EITHER_ORDER) and count > 10) or self.day_first is not None:
                return

    def _seconds(self, count: float) -> float:
        """Without a unit in the column's name, the size of a Unix time or of a spreadsheet's day number tells it."""
        if self.unit is None and count > 1e9:
            self.unit = 1e-3 ** min(int(math.log10(count / 1e8) // 3), 3)
        if self.unit is None and self.named_date and SERIAL_DAYS[0] < count < SERIAL_DAYS[1]:
            self.unit = 86400
        return count * (self.unit or 1)

    def _spelled(self, cell: str) -> datetime:
        text = re.sub(r"(?<=\d)T(?=\d)|,?\s+", " ", re.sub(r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2", cell))
        text = text.removesuffix(" UTC").replace(" +", "+")
        for form in (self.form, "%Y%m%d", *_FORMS) if re.search(r"\d", text) else ():
            orders = {True: form}
            if form.startswith(_EITHER_ORDER):
                orders[False] = form.replace("%d", "%D").replace("%m", "%d").replace("%D", "%m")
            moments = {first: moment for first, order in orders.items() if (moment := _parsed(text, order))}
            if moments:
                self.form = form
                return self._choose(cell, moments) if len(orders) > 1 else moments[True]
        raise ValueError(_complaint(cell, "a time. Write it as 2024-01-31 12:00:00, or in seconds"))

    def _choose(self, cell: str, moments: dict[bool, datetime]) -> datetime:
        if len(moments) == 1:
            (self.day_first,) = moments
        if self.day_first is None and moments[True] != moments[False]:
            raise Ambiguous(f"is {cell!r}, which could have the day or the month first. Write dates as 2024-01-31")
        return moments[self.day_first is not False]


def seconds_of(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _is_compact_date(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", cell))


def _parsed(text: str, form: str) -> Optional[datetime]:
    try:
        return datetime.strptime(text, form)
    except ValueError:
        return None


def _complaint(cell: str, wanted: str) -> str:
    return f"is {cell.strip()[:40]!r}, not {wanted}" if cell.strip() else "is empty"
