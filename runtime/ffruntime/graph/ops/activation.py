"""Activation functions that stand alone. As int8, each is a table of 256 values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ffruntime.graph.ops import BOUNDS, Inputs, Operation
from ffruntime.graph.tensors import UNBOUNDED, Arrays, Extent, Quantization, Quantizations, Range, to_real

MARGIN = 5e-4  # of a step; engines' float results differ by less


class Function(NamedTuple):
    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    domain: Range = UNBOUNDED
    bounds: Range = UNBOUNDED


def _ramp(x: np.ndarray) -> np.ndarray:
    return (x / 6 + 0.5).clip(0, 1)


def _ramp_slope(x: np.ndarray) -> np.ndarray:
    return (np.abs(x) < 3) / np.array([6], x.dtype)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


FUNCTIONS = {
    "relu": Function(lambda x: np.maximum(x, 0), lambda x: x > 0, BOUNDS["relu"], BOUNDS["relu"]),
    "relu6": Function(lambda x: x.clip(0, 6), lambda x: (x > 0) & (x < 6), BOUNDS["relu6"], BOUNDS["relu6"]),
    "hard_sigmoid": Function(_ramp, _ramp_slope, (-3.0, 3.0)),
    "hard_swish": Function(lambda x: x * _ramp(x), lambda x: _ramp(x) + x * _ramp_slope(x), (-3.0, np.inf)),
    "sigmoid": Function(_sigmoid, lambda x: _sigmoid(x) * _sigmoid(-x), (-8.0, 8.0)),
    "swish": Function(lambda x: x * _sigmoid(x), lambda x: _sigmoid(x) * (1 + x * _sigmoid(-x)), (-10.0, np.inf)),
}


@dataclass(frozen=True)
class Activation(Operation):
    function: Literal["relu", "relu6", "hard_sigmoid", "hard_swish", "sigmoid", "swish"] = "relu"

    integer = True

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return FUNCTIONS[self.function].value(inputs[0])

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        return [gradient * FUNCTIONS[self.function].slope(inputs[0])]

    @property
    def bounds(self) -> Range:
        return FUNCTIONS[self.function].bounds

    @property
    def domain(self) -> Range:
        return FUNCTIONS[self.function].domain

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        """The least scale at which no value of the table is close to a half step, so that all engines round alike.

        Over its whole domain, every value of a hard sigmoid would be exactly on one.
        """
        own, every = quantization[self.output], np.arange(-128, 128, dtype=np.int8)
        table = self.apply([to_real(every, quantization[self.inputs[0]])], parameters)
        scales = own.scale * (1 + np.arange(32) / 4096)
        margins = np.abs(table / scales[:, None] % 1 - 0.5).min(axis=1)
        return {self.output: Quantization(scales[np.minimum(margins, MARGIN).argmax()], own.zero_point)}
