"""How much a sample changes along its width."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Roughness(Operation):
    """Each channel's mean squared change from a column to the next, and then that over `lag` columns, in float.

    It reads every `step`th row, which divides the height. Both changes start from all but the last `lag` columns.
    """

    lag: int = 2
    step: int = 1

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent((2 * source.shape[2],))

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        x = inputs[0][:, :: self.step]
        starts = x[:, :, : -self.lag]
        changes = (x[:, :, lag : lag + starts.shape[2]] - starts for lag in (1, self.lag))
        return np.concatenate([np.square(change).mean(axis=(1, 2)) for change in changes], axis=1)
