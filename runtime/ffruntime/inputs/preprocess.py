"""The one path from a raw sample to a network's input, for training and for the device alike."""

import functools
import logging
import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.errors import DataError, OptionError
from ffruntime.inputs import pixels
from ffruntime.inputs.resize import MOST_TAPS
from ffruntime.inputs.schema import Schema
from ffruntime.inputs.sound import LogMel, to_waveform

UINT8, FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)


def name_key(name: str) -> str:
    """Names of columns and labels match whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).strip("\0\u200b\ufeff").split()).casefold()


def column_key(name: str) -> str:
    """A column's unit may stand in either kind of bracket."""
    return name_key(name).replace("[", "(").replace("]", ")").replace(" (", "(")


@dataclass(frozen=True)
class Preprocessing:
    """Every sample is height, width, channels.

    A table row is (1, 1, features), a sensor window (1, time, channels) and a sound the `shape` of its front end.
    A text column has its values in `categories`, and becomes one 0-or-1 feature for each.
    """

    kind: Literal["image", "sound", "array", "table", "series"]
    shape: tuple[int, int, int]
    dtype: Literal["uint8", "float32"]
    resize: Literal["crop", "squash"] = "crop"
    columns: tuple[str, ...] = ()
    sound: Optional[LogMel] = None
    rate: Optional[float] = None
    categories: tuple[tuple[str, tuple[str, ...]], ...] = ()
    label_column: Optional[str] = None
    pixel_range: Optional[pixels.PixelRange] = None  # for frames that are not uint8, if training saw deep pixels
    grey: bool = False  # whether a network with three channels was trained on frames with one
    takes: Optional[Literal["whole", "cut"]] = None  # how recordings with one label each became samples
    schema: Optional[Schema] = None  # of a model that was trained on CSV files, from format version 2
    most_taps: int = MOST_TAPS  # pixels of a frame, along each side, that one pixel of an image is the mean of

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise DataError(f"A sample cannot have the shape {self.shape}. Every side must be at least 1.")
        limits.check(math.prod(self.shape), limits.SAMPLE_VALUES, "values in a sample", "Use a smaller input size.")
        image = self.kind == "image"
        heard = self.sound and self.sound.shape
        features = len(self.columns) + sum(len(values) - 1 for _, values in self.categories)
        if (
            image != (self.dtype == "uint8")
            or (image and (self.shape[2] not in (1, 3) or not 1 <= self.most_taps <= MOST_TAPS))
            or (self.pixel_range and not (image and self.pixel_range[0] < self.pixel_range[1]))
            or (self.kind == "sound" and heard != self.shape)
            or (self.columns and features != self.shape[2])
        ):
            raise DataError(f"The {self.kind} input does not fit its shape {self.shape} and type {self.dtype}.")

    def sample(self, raw: Any, color: str = "rgb") -> np.ndarray:
        """A C-contiguous array of exactly `shape` and `dtype`. It may be `raw` itself."""
        if type(raw) is np.ndarray and raw.shape == self.shape and color == "rgb":
            image = self.kind == "image"
            if raw.dtype is UINT8 if image else raw.dtype is FLOAT32 and math.isfinite(np.vdot(raw, raw)):
                return np.ascontiguousarray(raw)
        check_color(color)
        if self.kind == "image":
            if hasattr(raw, "getexif"):
                raw, color = pixels.from_pillow(raw), "rgb"
            return pixels.fit_frame(self._frame(raw), self.shape, self.resize == "crop", color == "bgr", self.most_taps)
        if self.columns and (self.categories or hasattr(raw, "keys")):
            raw = self._features(raw)
        values = _numbers(raw)
        if self.kind == "sound" and self.sound and values.shape != self.shape:
            return self.sound.features(to_waveform(values))
        if values.dtype == UINT8 and self.kind == "array" and self.shape[0] > 1:
            raise DataError(
                "The model was trained on float values, not on pixels. Normalise the frame as in training, "
                "or train on pixels in 0-255 or 0-1, and the bundle will do it."
            )
        return self._arranged(values)

    def at_depth(self, bits: Optional[int]) -> "Preprocessing":
        """The same, for a camera whose pixels have this many bits."""
        if bits is None:
            return self
        if self.kind != "image" or bits not in range(8, 33):
            raise OptionError("The depth is the bits in a camera's pixel, from 8 to 32. It is only for images.")
        wanted = (0.0, 2.0**bits - 1)
        if self.pixel_range not in (None, wanted):
            low, high = self.pixel_range or wanted
            raise OptionError(f"The model was trained on pixels from {low:g} to {high:g}. Leave out the depth.")
        return replace(self, pixel_range=wanted)

    def _frame(self, raw: Any) -> np.ndarray:
        frame = pixels.channels_last(_numbers(raw))
        if frame.shape[2] < self.shape[2] and not self.grey:
            self._warn_once(
                "The model takes colour, and a frame has one channel, so it is seen as grey. "
                "If it is a camera's YUV420 buffer, ask the camera for RGB."
            )
        if not self.pixel_range or frame.dtype == UINT8:
            return frame
        low, high = self.pixel_range
        if np.mean((frame < low) | (frame > high)) > 0.5:
            self._warn_once(f"Most of a frame lies outside {low:g} to {high:g}, the model's range. Check the camera.")
        return pixels.to_uint8(frame, 255 / (high - low), low)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logging.getLogger("ffedge").warning(message)

    @functools.cached_property
    def _warnings(self) -> set[str]:
        return set()

    def _features(self, raw: Any) -> Any:
        """Cells in the order of `columns`, from a mapping by name, with each text cell spread over its categories."""
        if hasattr(raw, "keys"):
            cells = self.by_name(raw)
        elif isinstance(raw, (list, tuple, np.ndarray)) and len(raw) == len(self.columns) != self.shape[2]:
            cells = list(raw)
        else:
            return raw
        categories = dict(self.categories)
        features: list[Any] = []
        for column, cell in zip(self.columns, cells):
            features += one_hot(column, str(cell), categories[column]) if column in categories else [cell]
        return _numbers(features).T

    def by_name(self, raw: Mapping[Any, Any]) -> list[Any]:
        given = {name_key(str(name)): cell for name, cell in raw.items()}
        missing = [column for column in self.columns if name_key(column) not in given]
        if missing:
            raise DataError(f"The sample lacks {quoted(missing)}. The model reads {quoted(self.columns)}.")
        return [given[name_key(column)] for column in self.columns]

    def _arranged(self, values: np.ndarray) -> np.ndarray:
        if values.shape != self.shape:
            sides = [side for side in self.shape if side > 1]
            given = values.squeeze()
            if list(given.shape) != sides and given.ndim > 1 and self.shape[2] > 1:
                given = np.moveaxis(given, 0, -1)
            if list(given.shape) != sides:
                wanted = " x ".join(map(str, sides or [1]))
                wanted = str(len(self.columns)) if self.categories else wanted
                columns = f" ({quoted(self.columns)})" if self.columns else ""
                raise DataError(f"The model takes {wanted} values{columns}, not an array of shape {values.shape}.")
            values = given.reshape(self.shape)
        if values.dtype.itemsize > 4 and np.abs(values).max() > np.finfo(np.float32).max:
            raise DataError("The sample holds a number too large for float32. Check the sensor, or rescale it.")
        return np.ascontiguousarray(values, np.float32)


def check_color(color: str) -> None:
    if color not in ("rgb", "bgr"):
        raise OptionError(f"There is no color order {color!r}. Use 'rgb', or 'bgr' for OpenCV frames.")


def one_hot(column: str, cell: str, categories: tuple[str, ...]) -> list[float]:
    found = category_index(cell, categories)
    if found < 0:
        raise DataError(f"{unknown_category(column, cell, categories)}.")
    return [float(index == found) for index in range(len(categories))]


def spelling_key(cell: str) -> str:
    return name_key(cell).removesuffix(".")


def category_index(cell: str, categories: tuple[str, ...]) -> int:
    """Letter case and a full stop count only between categories that differ in nothing else. -1 for none."""
    exact, loose = _category_indices(categories)
    return exact.get(cell.strip(), loose.get(spelling_key(cell), -1))


def unknown_category(column: str, cell: str, categories: tuple[str, ...]) -> str:
    return f"{column!r} is {cell!r:.40}, which training never saw. It can be {quoted(categories)}"


@functools.lru_cache(maxsize=256)
def _category_indices(categories: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int]]:
    loose: dict[str, int] = {}
    for index, key in enumerate(map(spelling_key, categories)):
        loose[key] = -1 if key in loose else index
    return {category: index for index, category in enumerate(categories)}, loose


def quoted(names: Any, most: int = 20) -> str:
    """Users' names for a message, with control characters escaped."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(str(name)[:60]) for name in names[:most]) + rest


def _numbers(raw: Any) -> np.ndarray:
    try:
        values = np.asarray(raw)
        if values.dtype.kind in "OU" and values.ndim:
            values = values.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise DataError(f"This {type(raw).__name__} is not a sample. Pass an array of numbers, in rows of one length.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError("The sample holds NaN or infinity. Drop it, or fill in the missing values.")
    return values
