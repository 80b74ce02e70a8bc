"""Which of a CSV's columns are inputs."""

import logging
import re
from dataclasses import dataclass
from typing import Optional

import numpy as np

from ffruntime.data.csv.cells import Ambiguous, Numbers, Times, is_missing, readings
from ffruntime.data.csv.sheet import NOT_UTF8, Sheet
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted

MOST_CATEGORIES = 64

_UNIT = r"([mun]?s|secs?|seconds?|milli\w*|micro\w*|utc|unix)"
_TIME_NAME = re.compile(rf"(t|ts|elapsed|epoch|(.*[\W_]|up)?time)([\W_]+{_UNIT}\W*)?|{_UNIT}")
_DATE_NAME = re.compile(r"(date|datetime|timestamp)([\W_].*)?|.*[\W_]date")
_ID_NAME = re.compile(r"|#|(.*[\W_])?id|index|idx|row|no\.?|nr\.?|sample|seq|step|tick|frame|counter|unnamed: \d+")
_WHOLE = re.compile(r"\s*\d+([.,]0+)?\s*")
_WITH_UNIT = re.compile(r"\s*[-+]?\d[\d.,]*\s*[^\d\s.,:/-]\S{0,5}\s*")

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Columns:
    """Names of the columns to read as numbers, as text, and as the time."""

    numbers: tuple[str, ...]
    texts: tuple[str, ...] = ()
    time: Optional[str] = None


def choose_columns(sheet: Sheet, survey: list[list[str]], targets: list[str], given: list[str], texts: bool) -> Columns:
    """The `given` columns, or else all that could be inputs. Dates and row numbers would only leak the order."""
    chosen: dict[str, list[str]] = {"number": [], "text": [], "time": [], "other": []}
    for position, header in enumerate(sheet.header):
        name, cells = header.strip(), [row[position] for row in survey]
        if name in targets:
            continue
        role = _role(sheet, name, cells)
        if name in given:
            role = "number" if _share_of_numbers(cells) >= 0.5 or not texts else "text"
        elif role != "time" and (given or not name):
            continue
        chosen["other" if role == "text" and not texts else role].append(name)
    if "\ufffd" in "".join(chosen["number"] + chosen["text"]):
        raise DataError(f"{sheet.name} {NOT_UTF8}")
    if chosen["other"]:
        log.warning("Not used as inputs, being row numbers, text or mostly empty: %s.", quoted(chosen["other"]))
    return Columns(tuple(chosen["number"]), tuple(chosen["text"]), next(iter(chosen["time"]), None))


def time_column(sheet: Sheet, survey: list[list[str]], taken: list[str]) -> Optional[str]:
    for position, name in enumerate(sheet.header):
        if name_key(name) not in map(name_key, taken) and _is_time(name, [row[position] for row in survey]):
            return name.strip()
    return None


def _role(sheet: Sheet, name: str, cells: list[str]) -> str:
    filled = [cell for cell in cells if not is_missing(cell)]
    if 2 * len(filled) <= len(cells):
        return "other"
    if _is_time(name, filled):
        return "time"
    distinct = len(set(filled))
    if _share_of_numbers(filled) >= 0.5:
        counts = _ID_NAME.fullmatch(name_key(name)) and all(map(_WHOLE.fullmatch, filled))
        return "other" if counts and (distinct == len(filled) or _rises(filled)) else "number"
    if distinct <= min(MOST_CATEGORIES, max(len(filled) // 3, 2)):
        return "text"
    if all(map(_WITH_UNIT.fullmatch, filled)):
        raise DataError(
            f"{sheet.name}: {quoted([name])} holds values like {quoted(filled[:1])}. Move the unit to the header."
        )
    return "other"


def _is_time(name: str, cells: list[str]) -> bool:
    if _share_of_numbers(cells) >= 0.5:
        return bool(_DATE_NAME.fullmatch(name_key(name)) or (_TIME_NAME.fullmatch(name_key(name)) and _rises(cells)))
    times = Times(name, Numbers(None))
    examples = cells[:: len(cells) // 8 + 1]
    return 2 * sum(_reads_as_time(times, cell) for cell in examples) > len(examples)


def _reads_as_time(times: Times, cell: str) -> bool:
    try:
        times.read(cell)
    except ValueError as error:
        return isinstance(error, Ambiguous)
    return True


def _share_of_numbers(cells: list[str]) -> float:
    examples = [cell for cell in cells[:: len(cells) // 50 + 1] if not is_missing(cell)]
    return sum(bool(readings(cell)) for cell in examples) / max(len(examples), 1)


def _rises(cells: list[str]) -> bool:
    """Whether the numbers run one way, as a clock's do, but for a few restarts."""
    steps = np.diff([min(found.values(), key=abs) for found in map(readings, cells) if found])
    forward, backward = sorted([(steps > 0).sum(), (steps < 0).sum()], reverse=True)
    return bool(forward and backward <= forward / 10)
