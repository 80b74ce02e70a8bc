"""Logarithms."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Log(Operation):
    """`log(input + floor)`, in float, of the flattened input. The parameter has a value for each element."""

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent((source.size,))

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return np.log(inputs[0].reshape(len(inputs[0]), -1) + self.array(parameters, "floor"))
