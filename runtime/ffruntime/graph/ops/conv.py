"""Convolutions: plain, grouped, depthwise and dense."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ffruntime.graph.ops import BOUNDS, Inputs, Operation, Rectifier, Trace, rectify, through_rectifier
from ffruntime.graph.tensors import Arrays, Extent, Quantization, Quantizations, Range, Tensors, odd_fraction
from ffruntime.graph.windows import (
    EVERYWHERE,
    NO_PADDING,
    Padding,
    Pair,
    Places,
    output_sides,
    pad,
    pooled_shape,
    taps,
    to_winners,
    unpad,
    windows,
)

# A channel's multiplier, input scale * weight scale / output scale, must stay within what every engine accepts.
SMALLEST_MULTIPLIER, LARGEST_MULTIPLIER = 2.0**-24, 64.0
LARGEST_BIAS = 2.0**29
EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class Conv(Operation):
    """Convolution with zero padding, max-pool, activation. A dense layer is a 1x1 convolution on the flattened input.

    Parameters: weight [out, height, width, in / groups] and bias [out]; as int8, also weight_scale and bias_scale.
    """

    padding: Padding = NO_PADDING
    stride: Pair = (1, 1)
    pool: Pair = (1, 1)
    activation: Rectifier = "relu"
    flatten: bool = False
    groups: int = 1
    keeps_sums: bool = False  # round each kernel so that its sum is right too, as the rules with a norm before it need
    exact: bool = False  # take weight scales at which all engines round alike

    integer = trainable = True

    def unpooled(self, source: Extent, parameters: Arrays) -> tuple[int, ...]:
        channels, *kernel, _ = self.array(parameters, "weight").shape
        return (*output_sides((1, 1) if self.flatten else source.shape, kernel, self.stride, self.padding), channels)

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return Extent(pooled_shape(self.unpooled(source, parameters), self.pool), source.rows)

    def macs(self, source: Extent, parameters: Arrays) -> int:
        height, width, _ = self.unpooled(source, parameters)
        return source.rows * height * width * self.array(parameters, "weight").size

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        return self.trace(inputs, parameters).output

    def run(self, inputs: Inputs, parameters: Arrays, quantization: Quantizations) -> np.ndarray:
        weight = self.array(parameters, "weight")
        if weight.dtype != np.int8:
            return super().run(inputs, parameters, quantization)
        # The sums run in float, for the speed of BLAS, at a precision where every partial sum is exact.
        largest = 255 * int(np.abs(weight).sum(axis=(1, 2, 3), dtype=np.int64).max())
        exact = np.float32 if largest < EXACT_IN_FLOAT32 else np.float64
        x = self._padded(quantization[self.inputs[0]].steps(inputs[0], exact))
        sums = _highest(self._sums(x, weight.astype(exact), EVERYWHERE)[0]).astype(np.int64)
        multiplier, shift = (part.astype(np.int64) for part in self.fixed_point(parameters, quantization))
        steps = ((sums + self.array(parameters, "bias")) * multiplier + (1 << (shift - 1))) >> shift
        return quantization[self.output].from_steps(steps, self.bounds)

    def trace(self, inputs: Inputs, parameters: Arrays, places: Places = EVERYWHERE) -> Trace:
        """`places` picks the rows and columns of the output that are computed at all."""
        x, weight = self._padded(inputs[0]), self.array(parameters, "weight")
        sums, of_weight = self._sums(x, weight, places)
        top = _highest(sums)  # bias, requantising and the activation all preserve order, so they can follow the pool
        output = rectify(top + self.array(parameters, "bias"), self.activation)

        def to_parameters(gradient: np.ndarray) -> Tensors:
            gradient = through_rectifier(gradient, output, self.activation)
            bias = _ones(gradient.size // len(weight), gradient.dtype) @ gradient.reshape(-1, len(weight))
            kernel = of_weight(to_winners(sums, top, gradient)).reshape(weight.shape)
            return {self.key("weight"): kernel, self.key("bias"): bias}

        def to_inputs(gradient: np.ndarray) -> Inputs:
            of_sums = to_winners(sums, top, through_rectifier(gradient, output, self.activation))
            passed = np.zeros_like(x)
            for tap, kernel in zip(taps(self._windows(passed, weight, places)), self._by_tap(weight)):
                tap += _mix(of_sums, kernel.swapaxes(1, 2)).reshape(tap.shape)
            return [unpad(passed, self.padding).reshape(inputs[0].shape)]

        return Trace(output, to_inputs, to_parameters)

    def _padded(self, x: np.ndarray) -> np.ndarray:
        return pad(x.reshape(len(x), 1, 1, -1) if self.flatten else x, self.padding)

    def _windows(self, padded: np.ndarray, weight: np.ndarray, places: Places) -> np.ndarray:
        return windows(padded, weight.shape[1:3], self.stride, self.pool)[:, :, :, places[0], places[1]]

    def _by_tap(self, weight: np.ndarray) -> np.ndarray:  # [taps, groups, in, out], the last two within a group
        return weight.reshape(self.groups, len(weight) // self.groups, -1, weight.shape[3]).transpose(2, 0, 3, 1)

    def _sums(
        self, padded: np.ndarray, weight: np.ndarray, places: Places
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """[places in a pool, samples, height, width, out], and the way from their gradient to the weight's."""
        seen, filters = self._windows(padded, weight, places), len(weight)
        shape = (-1, *seen.shape[2:5], filters)
        if self.groups == 1:
            flat = seen.reshape(-1, weight.size // filters)
            return (flat @ weight.reshape(filters, -1).T).reshape(shape), lambda of: of.reshape(-1, filters).T @ flat

        def of_weight(of_sums: np.ndarray) -> np.ndarray:
            of_sums = of_sums.reshape(-1, self.groups, filters // self.groups)
            each = (tap.reshape(len(of_sums), self.groups, -1) for tap in taps(seen))
            return np.stack([np.einsum("ngo,ngi->goi", of_sums, tap) for tap in each], axis=2)

        products = map(_mix, taps(seen), self._by_tap(weight))
        sums = next(products)
        for product in products:
            sums += product
        return sums.reshape(shape), of_weight

    @property
    def bounds(self) -> Range:
        return BOUNDS[self.activation]

    @property
    def rescalable(self) -> bool:
        return self.activation == "none"

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        step, own = quantization[self.inputs[0]].scale, quantization[self.output]
        least = step * float(self._weight_scales(parameters, step).max()) / LARGEST_MULTIPLIER
        return {self.output: Quantization(max(own.scale, least), own.zero_point)}

    def quantized(self, parameters: Arrays, quantization: Quantizations) -> Tensors:
        source, own = quantization[self.inputs[0]].scale, quantization[self.output].scale
        scale = np.maximum(self._weight_scales(parameters, source), SMALLEST_MULTIPLIER * own / source)
        if self.exact:
            scale = np.array([np.divide(*odd_fraction(each * source / own)) * own / source for each in scale.tolist()])
        scale = scale.astype(np.float32)
        steps = self.array(parameters, "weight") / scale[:, None, None, None]
        return {
            self.key("weight"): (_round_keeping_sums(steps) if self.keeps_sums else np.rint(steps)).astype(np.int8),
            self.key("weight_scale"): scale,
            self.key("bias"): np.rint(self.array(parameters, "bias") / (scale * source)).astype(np.int32),
            self.key("bias_scale"): scale * source,
        }

    def fixed_point(self, parameters: Arrays, quantization: Quantizations) -> tuple[np.ndarray, np.ndarray]:
        """Per channel, the int32 multiplier and right shift that take an accumulator to the output's scale."""
        ratio = self.array(parameters, "bias_scale").astype(np.float64) / quantization[self.output].scale
        fraction, exponent = np.frexp(ratio)
        return np.minimum(np.rint(fraction * 2**31), 2**31 - 1).astype(np.int32), (31 - exponent).astype(np.int32)

    def _weight_scales(self, parameters: Arrays, source: float) -> np.ndarray:
        widest = np.abs(self.array(parameters, "weight")).max(axis=(1, 2, 3)) / 127
        return np.maximum(widest, np.abs(self.array(parameters, "bias")) / (source * LARGEST_BIAS))


@lru_cache(64)
def _ones(count: int, dtype: np.dtype) -> np.ndarray:
    """A product with these sums rows faster than `sum` does."""
    return np.ones(count, dtype)


def _highest(sums: np.ndarray) -> np.ndarray:
    return np.maximum.reduce(sums) if len(sums) > 1 else sums[0]


def _mix(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """[..., groups * in] through a matrix per group, [groups, in, out]."""
    if kernel[0].size == 1:  # depthwise
        return x * np.ascontiguousarray(kernel.ravel())
    mixed = x.reshape(-1, *kernel.shape[:2]).swapaxes(0, 1) @ kernel
    return mixed.swapaxes(0, 1).reshape(*x.shape[:-1], -1)


def _round_keeping_sums(steps: np.ndarray) -> np.ndarray:
    """Neighbouring values are alike, so errors that share a sign add up."""
    by_tap = steps.reshape(len(steps), -1, steps.shape[3])  # [out, height * width, in]
    rounded = np.rint(by_tap)
    missing = np.rint((by_tap - rounded).sum(axis=1, keepdims=True))
    ranks = ((rounded - by_tap) * np.sign(missing)).argsort(axis=1).argsort(axis=1)  # the closest calls first
    return (rounded + np.sign(missing) * (ranks < np.abs(missing))).clip(-127, 127).reshape(steps.shape)
