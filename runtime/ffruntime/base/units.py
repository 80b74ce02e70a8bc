"""Sizes, times and counts as people write them."""

import re
from collections.abc import Mapping

from ffruntime.errors import OptionError

BYTES = {"B": 1, "KB": 2**10, "MB": 2**20, "GB": 2**30}
MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}
COUNTS = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}


def parse(text: str, units: Mapping[str, float]) -> float:
    """`parse("64KB", BYTES)` is 65536. Letter case does not matter."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", text.strip().lower())
    factors = {unit.lower(): factor for unit, factor in units.items()}
    if not match or match[2] not in factors:
        raise OptionError(f"Cannot read {text!r}. Write a number and a unit: {', '.join(filter(None, units))}.")
    return float(match[1]) * factors[match[2]]


def show(value: float, units: Mapping[str, float]) -> str:
    """`show(1_468_006, BYTES)` is "1.4 MB"."""
    unit = max((unit for unit in units if units[unit] <= value), key=units.__getitem__, default=next(iter(units)))
    scaled = value / units[unit]
    return f"{scaled:{'.0f' if scaled >= 100 else '.3g'}}{'' if units is COUNTS else ' '}{unit}"


def round_up(size: int, unit: int) -> int:
    """To a whole number of units."""
    return -(-size // unit) * unit
