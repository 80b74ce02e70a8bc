"""From scores to probabilities."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays


@dataclass(frozen=True)
class Softmax(Operation):
    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return softmax(inputs[0])

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        return [output * (gradient - (gradient * output).sum(axis=-1, keepdims=True))]


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
    return powers / np.add.reduce(powers, -1, keepdims=True)
