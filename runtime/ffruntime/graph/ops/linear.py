"""The linear map of a readout."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation, Trace
from ffruntime.graph.tensors import Arrays, Extent, Tensors


@dataclass(frozen=True)
class Linear(Operation):
    """In float, on the flattened input. Parameters: weight [out, in] and bias [out]."""

    trainable = True

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent((len(self.array(parameters, "bias")),), source.rows)

    def macs(self, source: Extent, parameters: Arrays) -> int:
        return source.rows * self.array(parameters, "weight").size

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        (x,) = inputs
        return x.reshape(len(x), -1) @ self.array(parameters, "weight").T + self.array(parameters, "bias")

    def trace(self, inputs: Inputs, parameters: Arrays) -> Trace:
        (x,), weight = inputs, self.array(parameters, "weight")

        def to_parameters(gradient: np.ndarray) -> Tensors:
            return {self.key("weight"): gradient.T @ x.reshape(len(x), -1), self.key("bias"): np.add.reduce(gradient)}

        return Trace(
            self.apply(inputs, parameters), lambda gradient: [(gradient @ weight).reshape(x.shape)], to_parameters
        )
