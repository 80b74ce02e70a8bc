"""What the rule `energy` reads from a layer."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Energy(Operation):
    """Squares, averaged over each cell of a 2x2 grid. The features are ordered by cell, then by channel."""

    averages_places = True

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        height, width, channels = source.shape
        return Extent((min(height, 2) * min(width, 2) * channels,), source.rows)

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        count, height, width, channels = inputs[0].shape
        return (grid_matrix(height, width) @ np.square(inputs[0]).reshape(count, -1, channels)).reshape(count, -1)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        count, height, width, channels = inputs[0].shape
        spread = grid_matrix(height, width).T @ (2 * gradient).reshape(count, -1, channels)
        return [spread.reshape(inputs[0].shape) * inputs[0]]


def grid_cell(side: int) -> tuple[int, int]:
    """Size and stride of the grid's cells along one axis. On an odd side the two cells overlap."""
    return (side + 1) // 2, max(side // 2, 1)


@cache
def grid_matrix(height: int, width: int) -> np.ndarray:
    """[cells, height * width]: multiplying by it averages positions over each cell of the grid."""

    def along(side: int) -> np.ndarray:
        size, stride = grid_cell(side)
        offset = np.arange(side) - stride * np.arange(min(side, 2))[:, None]
        return ((offset >= 0) & (offset < size)) / size

    return np.kron(along(height), along(width)).astype(np.float32)
