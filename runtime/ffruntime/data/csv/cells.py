"""Numbers as spreadsheets and loggers write them. A cell that cannot be read raises ValueError."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Literal, Optional

from ffruntime.inputs.schema import Schema

Mark = Literal[".", ","]

MISSING = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "-nan", "null"}
MISSING |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
NOT_UTF8 = "is not UTF-8 text. Save it as 'CSV UTF-8'."
ENOUGH_VOTES = 200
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
_HUNDREDS = re.compile(r"\s*-?[1-9]\d\d\s*")

log = logging.getLogger("ffedge")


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
    """Reads one file's numbers. Cells that allow only one decimal mark vote on those that allow both.

    Without votes it goes by training's `schema`, or by the mark that is `usual` with the delimiter.
    """

    def __init__(
        self, delimiter: Optional[str], schema: Optional[Schema] = None, decimal: Optional[Mark] = None
    ) -> None:
        self.delimiter, self.schema, self.mark = delimiter, schema or Schema(), decimal
        self.votes: dict[Mark, int] = {".": 0, ",": 0}
        self.voting = decimal is None
        self.usual: Optional[Mark] = "," if delimiter == ";" else "."
        self._warned = False

    def settle(self, columns: Iterable[Sequence[str]]) -> None:
        """Look ahead. Where 1.200 stands among numbers like 950, its mark may well part thousands."""
        columns = list(columns)
        for cells in zip_longest(*columns, fillvalue=""):
            for cell in cells if self.voting else ():
                self.learn(cell)
        for column in columns if self.mark is None and self.delimiter != "," else ():
            if self.usual and self.usual in "".join(column) and any(map(_HUNDREDS.fullmatch, column)):
                self.usual = None

    def learn(self, cell: str) -> None:
        if self.voting and ("," in cell or "." in cell) and len(found := readings(cell)) == 1:
            self.votes["." if "." in found else ","] += 1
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
        raise ValueError(complaint(cell, "a usable number"))

    def _spelled(self, cell: str) -> float:
        found = readings(cell)
        if self.mark in found:
            return found[self.mark]
        # Among decimal points, 1.234.567 is two lines run together and not a million.
        if not found or (self.mark and cell.count(self.mark) > 1):
            raise ValueError(complaint(cell, "a number"))
        if len(set(found.values())) == 1:
            self.learn(cell)
            return next(iter(found.values()))
        trained = self.schema.decimal
        if trained and (self.schema.thousands or trained in cell):
            return found[trained]
        if self.usual and self.usual in cell:
            return found[self.usual]
        if trained:
            if not self._warned:
                log.warning("Took %r as %g, by the decimal mark of the training data.", cell.strip(), found[trained])
            self._warned = True
            return found[trained]
        low, high = sorted(found.values(), key=abs)
        raise Ambiguous(
            f"is {cell.strip()!r}, which could be {low:g} or {high:g}. "
            "Train with --decimal, or save the file with decimal points, commas between cells and no thousands marks"
        )


def codes_in(schema: Schema, column: str) -> tuple[float, ...]:
    """The numbers that stand for no value in a column."""
    given = [next(iter(found.values())) for found in map(readings, schema.missing) if found]
    return (*given, *(code for name, code in schema.codes if name == column))


def complaint(cell: str, wanted: str) -> str:
    if "\ufffd" in cell:
        return NOT_UTF8.rstrip(".")
    return f"is {cell.strip()[:40]!r}, not {wanted}" if cell.strip() else "is empty"
