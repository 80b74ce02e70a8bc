"""The sum of an exit's terms."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays


@dataclass(frozen=True)
class Sum(Operation):
    """In float, of two or more inputs of one shape."""

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return reduce(np.add, inputs)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        return [gradient] * len(inputs)
