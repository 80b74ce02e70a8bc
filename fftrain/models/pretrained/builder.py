"""Puts layers together from weights that carry timm's names."""

import numpy as np

from ffruntime.graph.network import INPUT, Layer
from ffruntime.graph.ops import Operation, Rectifier
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.tensors import Arrays, Quantization, Tensors
from fftrain.models.spec import tensor_name

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's pixels, in 0-1
GREY = 115  # the pixel that stands for zero, and so for the padding. It is within 11 of each channel's mean.
NORM_EPSILON = 1e-5


class Builder:
    """Each call reads the result of the one before, unless it is given a `source`."""

    def __init__(self, weights: Arrays, channels: int) -> None:
        self.layers: list[Layer] = []
        self.parameters: Tensors = {}
        self.quantization = {INPUT: Quantization(1 / 64, GREY - 128)}
        self.input = self.last = INPUT  # of the block in the making
        self._weights, self._ops, self._widths = weights, list[Operation](), {INPUT: channels}

    def conv(
        self, conv: str, norm: str, activation: Rectifier = "none", stride: int = 1, source: str | None = None
    ) -> str:
        """A convolution with its BatchNorm folded in. The weights' shape gives its widths, kernel and groups."""
        source = source or self.last
        gain = self._array(f"{norm}.weight") / np.sqrt(self._array(f"{norm}.running_var") + NORM_EPSILON)
        weight = self._array(f"{conv}.weight").transpose(0, 2, 3, 1) * gain[:, None, None, None]
        bias = self._array(f"{norm}.bias") - self._array(f"{norm}.running_mean") * gain
        if source == INPUT:
            weight, bias = self._for_pixels(weight, bias)
        if weight.shape[3] not in (1, self._widths[source]):
            raise KeyError(f"{conv}.weight")
        groups, padding = self._widths[source] // weight.shape[3], (weight.shape[1] // 2,) * 4
        op = Conv(
            self._name("conv"), (source,), padding, (stride, stride), activation=activation, groups=groups, exact=True
        )
        for role, array in ("weight", weight), ("bias", bias):
            self.parameters[op.key(role)] = np.ascontiguousarray(array, np.float32)
        return self._append(op, len(bias))

    def max_pool(self) -> str:
        op = Pool(self._name("pool"), (self.last,), "max", (3, 3), (2, 2), (1, 1, 1, 1))
        return self._append(op, self._widths[self.last])

    def add(self, shortcut: str, activation: Rectifier = "none") -> str:
        return self._append(Add(self._name("add"), (shortcut, self.last), activation), self._widths[self.last])

    def end_block(self, residual: bool = False) -> None:
        if residual:
            self.add(self.input)
        self.layers.append(Layer(self.input, self.last, tuple(self._ops)))
        self.input, self._ops = self.last, []

    def _for_pixels(self, weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first convolution standardises the pixels. A grey one stands for all three colours."""
        weight = weight / DEVIATION
        bias = bias + (weight * (GREY / 255 - np.array(MEAN))).sum(axis=(1, 2, 3))
        weight = weight / (255 * self.quantization[INPUT].scale)
        return weight if self._widths[INPUT] > 1 else weight.sum(axis=3, keepdims=True), bias

    def _array(self, name: str) -> np.ndarray:
        return self._weights[name].astype(np.float64)

    def _name(self, kind: str) -> str:
        return tensor_name(len(self.layers) + 1, f"{kind}{len(self._ops) + 1}")

    def _append(self, op: Operation, width: int) -> str:
        self._ops.append(op)
        self.last, self._widths[op.output] = op.output, width
        return op.output
