"""Python values as C source. Users' text only ever becomes a string literal or a cleaned identifier."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffruntime.base.units import round_up

WORD = 4  # bytes in a pointer, and in any field of the kernels' structs but an np.int16, on a 32-bit core
LINE = 116
ELEMENTS = {"int8": "int8_t", "uint8": "uint8_t", "int16": "int16_t", "int32": "int32_t", "float32": "float"}

# A struct is a dict, and an array a list or an ndarray. Text is C as it stands: a name, or an expression.
Value = Any


@dataclass(frozen=True)
class Constant:
    """A `static const` definition, which stays in flash. `layer` is 0 for one that belongs to no layer."""

    name: str
    type: str
    value: Value
    layer: int = 0

    @property
    def bytes(self) -> int:
        return round_up(_size(self.value), WORD)

    def __str__(self) -> str:
        brackets = "" if isinstance(self.value, dict) else "[]"
        aligned = " FFM_ALIGNED" if self.type == "int8_t" else ""
        return f"static const {self.type} {self.name}{brackets}{aligned} = {initializer(self.value)};"


def prefix_for(name: str) -> str:
    """What a model's functions start with. `ff_` keeps its header from hiding another, such as "time.h"."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    words = "_".join(re.findall("[a-z0-9]+", plain.lower())) or "model"
    if plain.isascii() and len(words) <= 40:
        return f"ff_{words}"
    return f"ff_{words[:32].rstrip('_')}_{zlib.crc32(utf8(name)):08x}"


def utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def string(text: str) -> str:
    """A literal that holds the text as UTF-8. A bare `?` could begin a trigraph."""
    escapes = {ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?"}
    return '"' + "".join(escapes.get(b, chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in utf8(text)) + '"'


def initializer(value: Value, nested: bool = False) -> str:
    if isinstance(value, np.ndarray):
        return _block([initializer(number) for number in value.flat], nested)
    if isinstance(value, list):
        return _block([initializer(item, nested=True) for item in value], nested)
    if isinstance(value, dict):
        return _block([f".{key} = {initializer(item, nested=True)}" for key, item in value.items()], nested)
    if isinstance(value, float | np.floating):
        return f"{np.float32(value)!s}f"  # the shortest digits that read back as the same float
    return value if isinstance(value, str) else str(int(value))


def _block(items: list[str], nested: bool) -> str:
    if nested:
        return "{" + ", ".join(items) + "}"
    count = max(LINE // (max(map(len, items)) + 2), 1)
    lines = ("    " + ", ".join(items[start : start + count]) + ",\n" for start in range(0, len(items), count))
    return "{\n" + "".join(lines) + "}"


def _size(value: Value) -> int:
    if isinstance(value, np.ndarray | np.int16):
        return value.nbytes
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return WORD
