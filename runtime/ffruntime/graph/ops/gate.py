"""The last step of squeeze-and-excite."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent, Quantization, Quantizations, odd_fraction


@dataclass(frozen=True)
class Gate(Operation):
    """A map times a factor per channel, which the second input holds as a map of 1x1."""

    integer = True

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return inputs[0] * inputs[1]

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        return [gradient * inputs[1], (gradient * inputs[0]).sum(axis=(1, 2), keepdims=True)]

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        """A scale at which all engines round alike."""
        unit, own = quantization[self.inputs[0]].scale * quantization[self.inputs[1]].scale, quantization[self.output]
        numerator, denominator = odd_fraction(min(unit / own.scale, 64))
        return {self.output: Quantization(unit * denominator / numerator, own.zero_point)}
