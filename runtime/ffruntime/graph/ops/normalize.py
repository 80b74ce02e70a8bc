"""Keeping only the direction of an activity."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays

EPSILON = 1e-8


@dataclass(frozen=True)
class Normalize(Operation):
    """Divide each row by its root mean square, `sqrt(mean(x * x) + EPSILON)`; then ReLU if asked."""

    relu: bool = False

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        y = inputs[0] / np.sqrt(_power(inputs[0]))
        return np.maximum(y, 0) if self.relu else y

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        x, power = inputs[0], _power(inputs[0])
        gradient = gradient * (output > 0) if self.relu else gradient
        return [(gradient - x * (_row_mean(gradient * x) / power)) / np.sqrt(power)]


def _power(x: np.ndarray) -> np.ndarray:
    return _row_mean(np.square(x)) + np.float32(EPSILON)


def _row_mean(x: np.ndarray) -> np.ndarray:
    return x.mean(axis=tuple(range(1, x.ndim)), keepdims=True)
