"""How far a sample lies from the nearest class."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Distance(Operation):
    """The least, over the means, of `sum(weights * (input - mean)²)`, in float, on the flattened input.

    Parameters: means [any number, features] and weights [1, features]. A `Linear` in front can whiten the features.
    """

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent((1,))

    def macs(self, source: Extent, parameters: Arrays) -> int:
        return self.array(parameters, "means").size

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        offsets = inputs[0].reshape(len(inputs[0]), 1, -1) - self.array(parameters, "means")
        return (np.square(offsets) @ self.array(parameters, "weights").T).min(axis=1)
