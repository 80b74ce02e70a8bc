"""What Forward-Forward reads from a layer."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Goodness(Operation):
    """The mean square of each of `groups` equal, consecutive shares of the channels.

    The rows of a sample are laid side by side, so one group with a row per label gives one value per label.
    """

    groups: int = 1

    averages_places = True

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent((source.rows * self.groups,))

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return np.square(inputs[0]).mean(axis=(1, 2)).reshape(len(inputs[0]), self.groups, -1).mean(axis=2)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        (x,) = inputs
        shares = np.repeat(gradient * (2 * self.groups / x[0].size), x.shape[3] // self.groups, axis=1)
        return [x * shares[:, None, None]]
