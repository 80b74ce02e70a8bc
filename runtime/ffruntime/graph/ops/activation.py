"""Activation functions that stand alone. As int8, each is a table of 256 values, or one for each channel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Optional, Union

import numpy as np

from ffruntime.graph.ops import BOUNDS, Inputs, Operation
from ffruntime.graph.tensors import UNBOUNDED, Arrays, Extent, Quantization, Quantizations, Range, Tensors, to_real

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
    """With `gains`, `output_gain * function(input_gain * input)`. Both parameters have a value per channel."""

    function: Literal["relu", "relu6", "hard_sigmoid", "hard_swish", "sigmoid", "swish"] = "relu"
    gains: bool = False
    lowest: Optional[float] = None  # of the input: gains move the end of the function's domain

    integer = True

    def gain(self, parameters: Arrays, side: Literal["input", "output"]) -> Union[np.ndarray, float]:
        return self.array(parameters, f"{side}_gain") if self.gains else 1.0

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        before, after = self.gain(parameters, "input"), self.gain(parameters, "output")
        return FUNCTIONS[self.function].value(inputs[0] * before) * after

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        before, after = self.gain(parameters, "input"), self.gain(parameters, "output")
        return [gradient * (before * after) * FUNCTIONS[self.function].slope(inputs[0] * before)]

    @property
    def bounds(self) -> Range:
        return FUNCTIONS[self.function].bounds

    @property
    def domain(self) -> Range:
        low, high = FUNCTIONS[self.function].domain
        return low if self.lowest is None else self.lowest, high

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        if self.gains:
            return {}
        own = quantization[self.output]
        return {self.output: Quantization(own.scale * self._widening(parameters, quantization).item(), own.zero_point)}

    def quantized(self, parameters: Arrays, quantization: Quantizations) -> Tensors:
        if not self.gains:
            return {}
        gain = self.array(parameters, "output_gain") / self._widening(parameters, quantization)
        return {self.key("output_gain"): gain.astype(np.float32)}

    def _widening(self, parameters: Arrays, quantization: Quantizations) -> np.ndarray:
        """For each table, the least growth of a step that leaves no value close to a half, so all engines round alike.

        Over its whole domain, every value of a hard sigmoid would be exactly on one.
        """
        every = to_real(np.arange(-128, 128, dtype=np.int8)[:, None], quantization[self.inputs[0]])
        steps = self.apply([every], parameters).astype(np.float64) / quantization[self.output].scale
        growths = 1 + np.arange(32) / 4096
        margins = np.stack([np.abs(steps / growth % 1 - 0.5).min(axis=0) for growth in growths])
        return growths[np.minimum(margins, MARGIN).argmax(axis=0)]
