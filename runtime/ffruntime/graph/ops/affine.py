"""A gain and an offset."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays


@dataclass(frozen=True)
class Affine(Operation):
    """`input * gain + offset`. Both parameters have the shape of the input's last axis, or of all its axes."""

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return inputs[0] * self.array(parameters, "gain") + self.array(parameters, "offset")

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        return [gradient * self.array(parameters, "gain")]
