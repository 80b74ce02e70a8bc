"""A graph's operations as TFLite operators."""

import math
from collections.abc import Sequence
from functools import reduce, singledispatchmethod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ffexport.writers.tflite_file import Code, TFLiteFile, table
from ffruntime.bundle.slots import Encoding, Slot
from ffruntime.graph.network import INPUT, Graph
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.energy import Energy, grid_cell
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.normalize import EPSILON, Normalize
from ffruntime.graph.ops.softmax import Softmax
from ffruntime.graph.ops.sum import Sum

VALID, SAME = schema.Padding.VALID, schema.Padding.SAME
RELU, NO_RELU = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.NONE


def write_tflite(graph: Graph, micro: bool = False) -> tuple[bytes, tuple[Slot, ...]]:
    """The file and its slots. With `micro` it suits TFLite Micro's small memory; without, XNNPACK's kernels."""
    writer = _Writer(graph, micro)
    for op in graph.ops:
        writer.translate(op)
    inputs, outputs = ({name: writer.stored[name] for name in names} for names in (graph.inputs, graph.outputs))
    return writer.file.finish(inputs, outputs)


class _Writer:
    def __init__(self, graph: Graph, micro: bool) -> None:
        self.graph, self.micro, self.file = graph, micro, TFLiteFile(graph.constants)
        self.stored = {name: self.input(name) for name in graph.inputs}
        self._reals: dict[str, int] = {}

    # Operations.

    @singledispatchmethod
    def translate(self, op: Operation) -> None:
        raise NotImplementedError(op)

    @translate.register
    def _(self, op: Conv) -> None:
        source, weight = op.inputs[0], op.array(self.graph.parameters, "weight")
        held, made = (source, op.output) if weight.dtype == np.int8 else (None, None)
        x = self.signed(source) if held else self.real(source)
        rows, height, width, channels = self.shape(source)
        shape = (rows, *op.unpooled(self.graph.extents[source], self.graph.parameters))
        same = op.stride == (1, 1) and weight.shape[1:3] == tuple(2 * margin + 1 for margin in op.padding[:2])
        if op.flatten:  # as a convolution, since old engines ignore per-channel scales in FULLY_CONNECTED
            y = self.convolve(op, self.reshape(x, (rows, 1, 1, weight.shape[3]), held), shape, made, VALID)
        elif same and weight.shape[2] == 3 and channels <= 4 and width % 2 == 0 and not self.micro:
            # XNNPACK rounds a pixel's channels up to 8. With two pixels seen as one, a third less of that is waste.
            lines = self.pad(
                self.reshape(x, (rows, height, width * channels), held), (0, op.padding[0], channels), held
            )
            pairs = self.reshape(lines, (*self.file.shape(lines)[:2], width // 2 + 1, 2 * channels), held)
            y = self.reshape(
                self.convolve(op, pairs, (rows, height, width // 2, 2 * shape[3]), made, VALID, "paired"), shape, made
            )
        else:
            y = self.convolve(
                op, x if same else self.pad(x, (0, *op.padding[:2], 0), held), shape, made, SAME if same else VALID
            )
        self.stored[op.output] = self.max_pool(y, op, made)

    @translate.register
    def _(self, op: AddLabel) -> None:
        rows, (_, *sides) = self.shape(op.output)[0], self.shape(op.inputs[0])
        flat = (rows, math.prod(sides))
        if op.labels == "given":
            shares = self.dense([self.real(op.inputs[1]), self.constant(op, "table", "transposed"), -1], flat)
        else:
            shares = self.constant(op, "neutral" if op.labels == "neutral" else "table")
        y = self.add(shares, self.reshape(self.real(op.inputs[0]), (1, flat[1])), RELU)
        self.store(op, self.max_pool(self.reshape(y, (rows, *sides)), op, None))

    @translate.register
    def _(self, op: Affine) -> None:
        scaled = self.multiply(self.real(op.inputs[0]), self.constant(op, "gain"))
        self.store(op, self.add(scaled, self.constant(op, "offset")))

    @translate.register
    def _(self, op: Normalize) -> None:
        x = self.flatten(self.real(op.inputs[0]))
        power = self.add(self.mean(self.multiply(x, x)), self.file.literal([EPSILON]))
        y = self.multiply(x, self.file.emit(Code.RSQRT, [power], self.file.shape(power)))
        self.store(op, self.file.emit(Code.RELU, [y], self.file.shape(y)) if op.relu else y)

    @translate.register
    def _(self, op: Energy) -> None:
        rows, height, width, channels = self.shape(op.inputs[0])
        y = self.squares(op.inputs[0])
        if max(height, width) > 2:
            options = _pool_options(*zip(grid_cell(height), grid_cell(width), strict=True))
            y = self.file.emit(
                Code.AVERAGE_POOL_2D, [y], (rows, min(height, 2), min(width, 2), channels), None, options
            )
        self.store(op, y)

    @translate.register
    def _(self, op: Goodness) -> None:
        rows, height, width, channels = self.shape(op.inputs[0])
        y = self.squares(op.inputs[0])
        if height * width > 1:
            y = self.mean(self.reshape(y, (rows, height * width, channels)))
        self.store(op, self.mean(self.reshape(y, (rows * op.groups, channels // op.groups))))

    @translate.register
    def _(self, op: Linear) -> None:
        inputs = [self.flatten(self.real(op.inputs[0])), self.constant(op, "weight"), self.constant(op, "bias")]
        self.store(op, self.dense(inputs, self.shape(op.output)))

    @translate.register
    def _(self, op: Sum) -> None:
        self.store(op, reduce(self.add, [self.real(name) for name in op.inputs]))

    @translate.register
    def _(self, op: Softmax) -> None:
        options = table(schema.SoftmaxOptionsT, beta=1.0)
        self.store(op, self.file.emit(Code.SOFTMAX, [self.real(op.inputs[0])], self.shape(op.output), None, options))

    # The graph's tensors.

    def shape(self, name: str) -> tuple[int, ...]:
        return self.graph.extents[name].rows, *self.graph.extents[name].shape

    def input(self, name: str) -> int:
        if not self.graph.is_quantized(name):
            return self.file.tensor(self.shape(name))
        return (self.file.pixels if name == INPUT else self.file.tensor)(self.shape(name), name)

    def real(self, name: str) -> int:
        if self.graph.is_quantized(name) and name not in self._reals:
            self._reals[name] = self.file.emit(Code.DEQUANTIZE, [self.stored[name]], self.shape(name))
        return self._reals.get(name, self.stored[name])

    def signed(self, name: str) -> int:
        if name != INPUT:
            return self.stored[name]
        # XNNPACK cannot turn uint8 into int8. Going through float is exact, and faster than leaving XNNPACK.
        return self.file.emit(
            Code.QUANTIZE, [self.stored[name] if self.micro else self.real(name)], self.shape(name), name
        )

    def store(self, op: Operation, real: int) -> None:
        y = self.reshape(real, self.shape(op.output))
        quantized = self.graph.is_quantized(op.output)
        self.stored[op.output] = self.file.emit(Code.QUANTIZE, [y], self.file.shape(y), op.output) if quantized else y

    def constant(self, op: Operation, role: str, encoding: Encoding = "plain") -> int:
        return self.file.constant(f"{op.output}.{role}", encoding)

    # Steps that operations share.

    def convolve(
        self, op: Conv, x: int, shape: Sequence[int], like: str | None, padding: int, encoding: Encoding = "plain"
    ) -> int:
        options = table(schema.Conv2DOptionsT, padding=padding, strideH=op.stride[0], strideW=op.stride[1])
        options.fusedActivationFunction = RELU if op.activation == "relu" else NO_RELU
        inputs = [x, self.constant(op, "weight", encoding), self.constant(op, "bias", encoding)]
        return self.file.emit(Code.CONV_2D, inputs, shape, like, options)

    def pad(self, x: int, margins: Sequence[int], like: str | None) -> int:
        if not any(margins):
            return x
        shape = [side + 2 * margin for side, margin in zip(self.file.shape(x), margins, strict=True)]
        return self.file.emit(
            Code.PAD, [x, self.file.literal([(m, m) for m in margins])], shape, like, schema.PadOptionsT()
        )

    def max_pool(self, x: int, op: Conv | AddLabel, like: str | None) -> int:
        if op.pool == (1, 1):
            return x
        return self.file.emit(Code.MAX_POOL_2D, [x], self.shape(op.output), like, _pool_options(op.pool, op.pool))

    def dense(self, inputs: list[int], shape: Sequence[int]) -> int:
        return self.file.emit(Code.FULLY_CONNECTED, inputs, shape, None, schema.FullyConnectedOptionsT())

    def add(self, a: int, b: int, activation: int = NO_RELU) -> int:
        options = table(schema.AddOptionsT, fusedActivationFunction=activation)
        return self.file.emit(Code.ADD, [a, b], self.file.shape(a), None, options)

    def multiply(self, a: int, b: int) -> int:
        return self.file.emit(Code.MUL, [a, b], self.file.shape(a), None, schema.MulOptionsT())

    def squares(self, name: str) -> int:
        return self.multiply(self.real(name), self.real(name))

    def mean(self, x: int) -> int:
        """Over the second axis, which stays, with a size of 1."""
        rows, _, *rest = self.file.shape(x)
        options = table(schema.ReducerOptionsT, keepDims=True)
        return self.file.emit(Code.MEAN, [x, self.file.literal([1])], (rows, 1, *rest), None, options)

    def flatten(self, x: int) -> int:
        rows, *sides = self.file.shape(x)
        return self.reshape(x, (rows, math.prod(sides)))

    def reshape(self, x: int, shape: Sequence[int], like: str | None = None) -> int:
        same = self.file.shape(x) == tuple(shape)
        return x if same else self.file.emit(Code.RESHAPE, [x, self.file.literal(shape)], shape, like)


def _pool_options(size: Sequence[int], stride: Sequence[int]) -> Any:
    return table(
        schema.Pool2DOptionsT,
        padding=VALID,
        filterHeight=size[0],
        filterWidth=size[1],
        strideH=stride[0],
        strideW=stride[1],
    )
