"""Residual addition."""

import math
from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import BOUNDS, Inputs, Operation, Rectifier, rectify, through_rectifier
from ffruntime.graph.tensors import Arrays, Extent, Quantization, Quantizations, Range, odd_fraction

MULTIPLIER_BITS = 21  # two products with a step count then fit in int32


@dataclass(frozen=True)
class Add(Operation):
    """The sum of two maps of one shape, the shortcut and then the branch; then the activation."""

    activation: Rectifier = "none"

    integer = True

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return rectify(inputs[0] + inputs[1], self.activation)

    def run(self, inputs: Inputs, parameters: Arrays, quantization: Quantizations) -> np.ndarray:
        if self.output not in quantization:
            return super().run(inputs, parameters, quantization)
        multipliers, shift = self.fixed_point(quantization)
        a, b = (quantization[name].steps(x, np.int32) * m for name, x, m in zip(self.inputs, inputs, multipliers))
        return quantization[self.output].from_steps((a + b + (1 << (shift - 1))) >> shift, self.bounds)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        return [through_rectifier(gradient, output, self.activation)] * 2

    @property
    def bounds(self) -> Range:
        return BOUNDS[self.activation]

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        """Both inputs' ratios to the output get one odd denominator, so that all engines round alike."""
        shortcut, branch, own = (quantization[name] for name in (*self.inputs, self.output))
        widest = max(shortcut.scale, branch.scale) / 64  # or an output that stays at zero would need a huge multiplier
        numerator, denominator = odd_fraction(shortcut.scale / max(own.scale, widest))
        unit = shortcut.scale / numerator
        return {
            self.output: Quantization(unit * denominator, own.zero_point),
            self.inputs[1]: Quantization(unit * math.ceil(branch.scale / unit * (1 - 1e-5)), branch.zero_point),
        }

    def fixed_point(self, quantization: Quantizations) -> tuple[list[int], int]:
        """A multiplier per input, and the right shift that takes the sum of the products to the output's scale."""
        ratios = [quantization[name].scale / quantization[self.output].scale for name in self.inputs]
        shift = min(MULTIPLIER_BITS - math.frexp(max(ratios))[1], 30)
        return [round(ratio * 2**shift) for ratio in ratios], shift
