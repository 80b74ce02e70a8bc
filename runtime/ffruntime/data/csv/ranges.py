"""What the range that a column had in training says of its cells."""

import logging
import math
import re
from typing import Optional

from ffruntime.data.csv.cells import Numbers, codes_in
from ffruntime.inputs.preprocess import column_key, quoted
from ffruntime.inputs.schema import Schema, is_code, looks_like_code

_UNIT = re.compile(r"[\[(]([^\d%\[(][^\[(]*)[\])]$")

log = logging.getLogger("ffedge")


class Range:
    """Reads one column. Training had `low` to `high`, and the readings so far have been `least` to `most`."""

    def __init__(self, name: str, schema: Schema, known: Optional[tuple[str, float, float]]) -> None:
        self.name, self.codes, self.warned = name, codes_in(schema, name), False
        self.least, self.most = math.inf, -math.inf
        trained, self.low, self.high = known or (name, -math.inf, math.inf)
        self.margin = self.high - self.low or max(abs(self.low), 1)
        self.smallest, self.largest = max(self.low, -self.high, 0), max(-self.low, self.high)
        self.units: list[str] = _UNIT.findall(name) if known else []
        # 51% is 0.51 only where training had percent signs too, or fractions.
        if known and trained not in schema.percents and ("%" in name or self.largest > 1):
            self.units.append("%")

    def read(self, cell: str, numbers: Numbers) -> float:
        """An error code that training did not see is known by its look, and by lying far from every reading."""
        value = numbers.read(self.bare(cell) if self.units else cell, self.fits)
        new = not self.least <= value <= self.most
        if not (new or self.codes):
            return value
        lone = new and self._is_far(value) and not self.least - self.margin <= value <= self.most + self.margin
        if (self.codes and is_code(value, self.codes)) or (lone and looks_like_code(value)):
            raise ValueError(f"is {value:g}, an error code")
        if new:
            self.least, self.most = min(self.least, value), max(self.most, value)
        return value

    def bare(self, cell: str) -> str:
        """Without the unit that the column has anyway."""
        for unit in self.units:
            cell = cell.rstrip().removesuffix(unit)
        return cell

    def fits(self, value: float) -> bool:
        """Whether it is of training's order of magnitude. That leaves room for a change of level."""
        return self.smallest / 10 <= abs(value) <= self.largest * 10

    def rules_out(self, least: float, most: float) -> bool:
        """Whether some of such readings are far outside the range, or all are much too small."""
        small = 0 < max(-least, most) < self.smallest / 10
        return least <= most and (small or self._is_far(least) or self._is_far(most))

    def _is_far(self, value: float) -> bool:
        return not self.low - self.margin <= value <= self.high + self.margin


class Ranges(dict[str, Range]):
    """Each column's Range, by its name."""

    def __init__(self, schema: Optional[Schema]) -> None:
        self.schema = schema or Schema()
        self._trained = {column_key(entry[0]): entry for entry in reversed(self.schema.ranges)}

    def __missing__(self, name: str) -> Range:
        return self.setdefault(name, Range(name, self.schema, self._trained.get(column_key(name))))

    def warn(self) -> None:
        """Once for each column whose readings lie far from those of training."""
        if self.schema.watched:
            return
        if strays := [c for c in self.values() if not c.warned and c.rules_out(c.least, c.most)]:
            first, *others = strays
            seen = f"is {first.most:g}" if first.least == first.most else f"runs from {first.least:g} to {first.most:g}"
            log.warning(
                f"{quoted([first.name])} {seen}, and in training it ran from {first.low:g} to {first.high:g}. "
                + f"Also far from training: {quoted(column.name for column in others)}. " * bool(others)
                + "Check the unit and the sensor, or expect worse answers."
            )
            for column in strays:
                column.warned = True
