"""Global average pooling."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent, Quantization, Quantizations, odd_fraction, to_stored


@dataclass(frozen=True)
class Mean(Operation):
    """Each channel's mean over the map, as a map of 1x1. It is float, unless an integer operation reads it."""

    averages_places = True

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent((1, 1, source.shape[2]), source.rows)

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return inputs[0].mean(axis=(1, 2), keepdims=True)

    def run(self, inputs: Inputs, parameters: Arrays, quantization: Quantizations) -> np.ndarray:
        (x,), source = inputs, quantization.get(self.inputs[0])
        if source is None or x.dtype.kind == "f":
            return super().run(inputs, parameters, quantization)
        # A sum of whole numbers is the same in any order.
        total = source.steps(x, np.int16).sum(axis=(1, 2), keepdims=True, dtype=np.int32).astype(np.float32)
        unit = np.float32(source.scale) / np.float32(x.shape[1] * x.shape[2])
        return to_stored(total * unit, quantization.get(self.output))

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        (x,) = inputs
        return [np.broadcast_to(gradient / (x.shape[1] * x.shape[2]), x.shape)]

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        """Between int8 ends, a scale at which all engines round alike."""
        if self.inputs[0] not in quantization or self.output not in quantization:
            return {}
        unit, own = quantization[self.inputs[0]].scale / (source.shape[0] * source.shape[1]), quantization[self.output]
        numerator, denominator = odd_fraction(min(unit / own.scale, 64))
        return {self.output: Quantization(unit * denominator / numerator, own.zero_point)}
