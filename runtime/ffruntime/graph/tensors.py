"""What a graph knows of a tensor: its extent and, if it is int8, its quantisation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

import numpy as np

Arrays = Mapping[str, np.ndarray]
Tensors = dict[str, np.ndarray]
Range = tuple[float, float]

UNBOUNDED = -math.inf, math.inf


class Extent(NamedTuple):
    """What one sample makes of a tensor: `rows` entries of `shape`. There is a row per label after `AddLabel`."""

    shape: tuple[int, ...]  # (height, width, channels) or (features,)
    rows: int = 1

    @property
    def size(self) -> int:
        return self.rows * math.prod(self.shape)


@dataclass(frozen=True)
class Quantization:
    """An int8 value `q` stands for `(q - zero_point) * scale`. As uint8, in a frame or in ONNX, it is 128 higher."""

    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", float(np.float32(self.scale)))  # as every file holds it

    @classmethod
    def covering(cls, low: float, high: float) -> "Quantization":
        """Zero is always exact, so that padding and ReLU are."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(high - low, 1e-4) / 255
        return cls(scale, round(-128 - low / scale))

    @property
    def range(self) -> Range:
        return (-128 - self.zero_point) * self.scale, (127 - self.zero_point) * self.scale

    def steps(self, stored: np.ndarray, dtype: Any) -> np.ndarray:
        """How many steps each value lies from zero."""
        steps = stored.astype(dtype)
        steps -= self.zero_point + (128 if stored.dtype.kind == "u" else 0)
        return steps

    def limits(self, bounds: Range) -> tuple[int, int]:
        """The least and the greatest int8 value within real bounds."""
        low, high = (np.rint(np.array(bounds) / self.scale) + self.zero_point).clip(-128, 127)
        return int(low), int(high)

    def from_steps(self, steps: np.ndarray, bounds: Range = UNBOUNDED) -> np.ndarray:
        return (steps + self.zero_point).clip(*self.limits(bounds)).astype(np.int8)


Quantizations = Mapping[str, Quantization]  # by tensor; one that is not here is float


def to_real(values: np.ndarray, quantization: Optional[Quantization]) -> np.ndarray:
    if quantization is None or values.dtype.kind == "f":
        return values
    real = quantization.steps(values, np.float32)
    real *= quantization.scale
    return real


def to_stored(values: np.ndarray, quantization: Optional[Quantization]) -> np.ndarray:
    """Real values as a tensor holds them: rounded to int8, halves to even, if it is quantised."""
    if quantization is None:
        return values
    return quantization.from_steps(np.rint(values / np.float32(quantization.scale)))


def quantization_arrays(quantization: Quantizations) -> Tensors:
    """As files hold them: `NAME.scale` and `NAME.zero_point`."""
    arrays = {}
    for name, held in quantization.items():
        arrays[f"{name}.scale"] = np.array([held.scale], np.float32)
        arrays[f"{name}.zero_point"] = np.array([held.zero_point], np.int8)
    return arrays


def odd_fraction(ratio: float) -> tuple[int, int]:
    """A numerator and an odd denominator whose quotient is `ratio`, or up to 0.8% more.

    Engines rescale whole numbers in float or in fixed point, and differ where the result is close to a half. In a deep
    network those steps add up. A multiple of such a fraction is never close to a half, so they all round alike.
    """
    ratio *= 1 - 1e-5  # so that a fraction which has been through float32 is found again
    numerator = math.ceil(255 * ratio)
    return numerator, (math.floor(numerator / ratio) - 1) | 1
