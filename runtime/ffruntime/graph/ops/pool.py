"""Max and average pooling, with any window."""

from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.tensors import Arrays, Extent, Quantization, Quantizations
from ffruntime.graph.windows import (
    NO_PADDING,
    Padding,
    Pair,
    max_pool_gradient,
    output_sides,
    pad,
    taps,
    unpad,
    windows,
)


@dataclass(frozen=True)
class Pool(Operation):
    """The padding is zeros, and counts like any other value. The output keeps the input's quantisation."""

    statistic: Literal["max", "average"] = "max"
    kernel: Pair = (2, 2)
    stride: Pair = (2, 2)
    padding: Padding = NO_PADDING

    integer = True

    @property
    def area(self) -> int:
        return self.kernel[0] * self.kernel[1]

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        sides = output_sides(source.shape, self.kernel, self.stride, self.padding)
        return Extent((*sides, source.shape[2]), source.rows)

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return self._reduced(inputs[0]) / (1 if self.statistic == "max" else self.area)

    def run(self, inputs: Inputs, parameters: Arrays, quantization: Quantizations) -> np.ndarray:
        if self.output not in quantization:
            return super().run(inputs, parameters, quantization)
        own = quantization[self.output]
        steps = self._reduced(own.steps(inputs[0], np.int32))
        if self.statistic == "max":
            return own.from_steps(steps)
        total = steps + self.area * own.zero_point  # of the int8 values, whose mean TFLite rounds away from zero
        return (np.sign(total) * ((np.abs(total) + self.area // 2) // self.area)).astype(np.int8)

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        padded = pad(inputs[0], self.padding)
        if self.statistic == "max":
            return [unpad(max_pool_gradient(padded, self.kernel, self.stride, gradient), self.padding)]
        passed = np.zeros_like(padded)
        for tap in taps(windows(passed, self.kernel, self.stride)[0, 0]):
            tap += gradient / self.area
        return [unpad(passed, self.padding)]

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        return {self.output: quantization[self.inputs[0]]}

    def _reduced(self, x: np.ndarray) -> np.ndarray:
        seen = windows(pad(x, self.padding), self.kernel, self.stride)[0, 0]
        return reduce(np.maximum if self.statistic == "max" else np.add, taps(seen))
