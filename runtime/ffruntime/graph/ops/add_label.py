"""Laying a label on a sample, for Forward-Forward."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.ops import Inputs, Labels, Operation
from ffruntime.graph.tensors import Arrays, Extent
from ffruntime.graph.windows import Pair, max_pool, max_pool_gradient, pooled_shape


@dataclass(frozen=True)
class AddLabel(Operation):
    """Add a label's share of the first layer's pre-activation, then max-pool and ReLU.

    The layer is linear, so the sample's share is computed once, whatever the number of labels.
    Parameters: table [classes, size of the input], and its mean, neutral [1, size]. With `labels="given"` the second
    input holds one weight per class; `"each"` makes a row per class.
    """

    pool: Pair = (1, 1)
    labels: Labels = "given"

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        rows = len(self.array(parameters, "table")) if self.labels == "each" else 1
        return Extent(pooled_shape(source.shape, self.pool), rows)

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return np.maximum(max_pool(self._laid_on(inputs, parameters), self.pool), 0)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        """Of the sample's share. The label has none."""
        x = inputs[0]
        passed = max_pool_gradient(self._laid_on(inputs, parameters), self.pool, self.pool, gradient * (output > 0))
        return [passed.reshape(len(x), -1, *x.shape[1:]).sum(axis=1)]

    def _laid_on(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        x, table = inputs[0], self.array(parameters, "neutral" if self.labels == "neutral" else "table")
        shares = (inputs[1] @ table)[:, None] if self.labels == "given" else table  # [samples or 1, rows, size]
        return (x.reshape(len(x), 1, -1) + shares).reshape(-1, *x.shape[1:])
