"""The operations that a network is made of: structure only, with the numbers kept in named arrays.

An operation writes one tensor, `output`, and its arrays are named after it: `OUTPUT.weight`, `OUTPUT.bias`.
A tensor is int8 where the arrays `NAME.scale` and `NAME.zero_point` exist, and float otherwise. Only `Conv` computes
in integers. The others read real values, compute in float, and quantise the result if their output is int8.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Union

import numpy as np

Arrays = Mapping[str, np.ndarray]
Labels = Literal["neutral", "each", "given"]
Pair = tuple[int, int]


class Extent(NamedTuple):
    """What one sample makes of a tensor: `rows` entries of `shape`. There is a row per label after `AddLabel`."""

    shape: tuple[int, ...]  # (height, width, channels) or (features,)
    rows: int = 1

    @property
    def size(self) -> int:
        return self.rows * math.prod(self.shape)


@dataclass(frozen=True)
class Operation:
    output: str
    inputs: tuple[str, ...]

    def array(self, arrays: Arrays, role: str) -> np.ndarray:
        return arrays[f"{self.output}.{role}"]

    def extent(self, source: Extent, arrays: Arrays) -> Extent:
        """The output's extent, given that of the first input."""
        return source

    def macs(self, source: Extent, arrays: Arrays) -> int:
        """Multiply-accumulates with weights, for one sample."""
        return 0


@dataclass(frozen=True)
class Conv(Operation):
    """Convolution with zero padding, max-pool, ReLU. A dense layer is a 1x1 convolution on the flattened input.

    Arrays: weight [out, height, width, in] and bias [out]; when int8, also weight_scale and bias_scale [out].
    """

    padding: Pair = (0, 0)
    stride: Pair = (1, 1)
    pool: Pair = (1, 1)
    relu: bool = True
    flatten: bool = False
    kind: Literal["conv"] = "conv"

    def unpooled(self, source: Extent, arrays: Arrays) -> tuple[int, ...]:
        channels, *kernel, _ = self.array(arrays, "weight").shape
        sides = (1, 1) if self.flatten else source.shape[:2]
        return (*((n + 2 * p - k) // s + 1 for n, p, k, s in zip(sides, self.padding, kernel, self.stride)), channels)

    def extent(self, source: Extent, arrays: Arrays) -> Extent:
        return Extent(_pooled(self.unpooled(source, arrays), self.pool), source.rows)

    def macs(self, source: Extent, arrays: Arrays) -> int:
        height, width, _ = self.unpooled(source, arrays)
        return source.rows * height * width * self.array(arrays, "weight").size


@dataclass(frozen=True)
class AddLabel(Operation):
    """Add a label's share of the first layer's pre-activation, then max-pool and ReLU.

    The layer is linear, so the sample's share is computed once, whatever the number of labels.
    Arrays: table [classes, size of the input], and its mean, neutral [1, size]. With `labels="given"` the second
    input holds one weight per class; `"each"` makes a row per class.
    """

    pool: Pair = (1, 1)
    labels: Labels = "given"
    kind: Literal["add_label"] = "add_label"

    def extent(self, source: Extent, arrays: Arrays) -> Extent:
        return Extent(
            _pooled(source.shape, self.pool), len(self.array(arrays, "table")) if self.labels == "each" else 1
        )


@dataclass(frozen=True)
class Affine(Operation):
    """`input * gain + offset`. Both arrays have the shape of the input's last axis, or of all its axes."""

    kind: Literal["affine"] = "affine"


@dataclass(frozen=True)
class Normalize(Operation):
    """Divide each row by its root mean square, `sqrt(mean(x * x) + NORM_EPSILON)`; then ReLU if asked."""

    relu: bool = False
    kind: Literal["normalize"] = "normalize"


NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class Energy(Operation):
    """Squares, averaged over each cell of a 2x2 grid. The features are ordered by cell, then by channel."""

    kind: Literal["energy"] = "energy"

    def extent(self, source: Extent, arrays: Arrays) -> Extent:
        height, width, channels = source.shape
        return Extent((min(height, 2) * min(width, 2) * channels,), source.rows)


@dataclass(frozen=True)
class Goodness(Operation):
    """The mean square of each of `groups` equal, consecutive shares of the channels.

    The rows of a sample are laid side by side, so one group with a row per label gives one value per label.
    """

    groups: int = 1
    kind: Literal["goodness"] = "goodness"

    def extent(self, source: Extent, arrays: Arrays) -> Extent:
        return Extent((source.rows * self.groups,))


@dataclass(frozen=True)
class Linear(Operation):
    """A float readout of the flattened input. Arrays: weight [out, in] and bias [out]."""

    kind: Literal["linear"] = "linear"

    def extent(self, source: Extent, arrays: Arrays) -> Extent:
        return Extent((len(self.array(arrays, "bias")),), source.rows)

    def macs(self, source: Extent, arrays: Arrays) -> int:
        return source.rows * self.array(arrays, "weight").size


@dataclass(frozen=True)
class Sum(Operation):
    """The sum of two or more inputs of one shape."""

    kind: Literal["sum"] = "sum"


@dataclass(frozen=True)
class Softmax(Operation):
    kind: Literal["softmax"] = "softmax"


Op = Union[Conv, AddLabel, Affine, Normalize, Energy, Goodness, Linear, Sum, Softmax]


def grid_cell(side: int) -> Pair:
    """Size and stride of the energy grid's cells along one axis. On an odd side the two cells overlap."""
    return (side + 1) // 2, max(side // 2, 1)


@cache
def grid_matrix(height: int, width: int) -> np.ndarray:
    """[cells, height * width]: multiplying by it averages positions over each cell of the energy grid."""

    def along(side: int) -> np.ndarray:
        size, stride = grid_cell(side)
        offset = np.arange(side) - stride * np.arange(min(side, 2))[:, None]
        return ((offset >= 0) & (offset < size)) / size

    return np.kron(along(height), along(width)).astype(np.float32)


def _pooled(shape: tuple[int, ...], pool: Pair) -> tuple[int, ...]:
    return shape[0] // pool[0], shape[1] // pool[1], shape[2]
