"""Several sets of features as one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent


@dataclass(frozen=True)
class Join(Operation):
    """In float: its inputs, flattened and put end to end."""

    def extent_from(self, sources: Sequence[Extent], parameters: Arrays) -> Extent:
        return Extent((sum(source.size // source.rows for source in sources),), sources[0].rows)

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return np.concatenate([x.reshape(len(x), -1) for x in inputs], axis=1)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        parts = np.split(gradient, np.cumsum([x[0].size for x in inputs[:-1]]), axis=1)
        return [part.reshape(x.shape) for part, x in zip(parts, inputs)]
