"""A graph's operations as TFLite operators."""

import math
from collections.abc import Sequence
from functools import reduce, singledispatchmethod
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ffexport.writers import UnsupportedOperationError
from ffexport.writers.tflite_file import Code, TFLiteFile, table
from ffruntime.bundle.slots import Encoding, Slot
from ffruntime.graph.network import INPUT, Graph
from ffruntime.graph.ops import Operation, Rectifier
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.bands import Bands
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.distance import Distance
from ffruntime.graph.ops.energy import Energy, grid_cell
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.log import Log
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.normalize import EPSILON, Normalize
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.ops.roughness import Roughness
from ffruntime.graph.ops.softmax import Softmax
from ffruntime.graph.ops.sum import Sum
from ffruntime.graph.windows import Padding

VALID, SAME = schema.Padding.VALID, schema.Padding.SAME
Fused = schema.ActivationFunctionType
RECTIFIERS = {"none": Fused.NONE, "relu": Fused.RELU, "relu6": Fused.RELU6}
FUNCTIONS = {"relu": Code.RELU, "relu6": Code.RELU6, "hard_swish": Code.HARD_SWISH, "sigmoid": Code.LOGISTIC}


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
        raise UnsupportedOperationError(op, "TFLite")

    @translate.register
    def _(self, op: Conv) -> None:
        source, weight = op.inputs[0], op.array(self.graph.parameters, "weight")
        x, held, made = self.operand(op), self.like(op, source), self.like(op, op.output)
        rows, height, width, channels = self.shape(source)
        shape = (rows, *op.unpooled(self.graph.extents[source], self.graph.parameters))
        same = _is_same(op, (height, width), weight.shape[1:3], shape[1:3])
        narrow = op.stride == (1, 1) and op.groups == 1 and weight.shape[2] == 3 and channels <= 4 and width % 2 == 0
        if op.flatten:  # as a convolution, since old engines ignore per-channel scales in FULLY_CONNECTED
            y = self.convolve(op, self.reshape(x, (rows, 1, 1, weight.shape[3]), held), shape, made, VALID)
        elif same and narrow and not self.micro:
            # XNNPACK rounds a pixel's channels up to 8. With two pixels seen as one, a third less of that is waste.
            lines = self.reshape(x, (rows, height, width * channels), held)
            lines = self.pad(lines, (op.padding[0], channels, op.padding[2], channels), held)
            pairs = self.reshape(lines, (*self.file.shape(lines)[:2], width // 2 + 1, 2 * channels), held)
            y = self.reshape(
                self.convolve(op, pairs, (rows, height, width // 2, 2 * shape[3]), made, VALID, "paired"), shape, made
            )
        else:
            y = self.convolve(op, x if same else self.pad(x, op.padding, held), shape, made, SAME if same else VALID)
        self.stored[op.output] = self.max_pool(y, op, made)

    @translate.register
    def _(self, op: Add) -> None:
        self.stored[op.output] = self.add(
            self.operand(op), self.operand(op, 1), op.activation, self.like(op, op.output)
        )

    @translate.register
    def _(self, op: Gate) -> None:
        self.stored[op.output] = self.multiply(self.operand(op), self.operand(op, 1), self.like(op, op.output))

    @translate.register
    def _(self, op: Pool) -> None:
        """TFLite's own padding does not count as values, so ours is always explicit."""
        x = self.pad(self.operand(op), op.padding, self.like(op, op.inputs[0]))
        code = Code.MAX_POOL_2D if op.statistic == "max" else Code.AVERAGE_POOL_2D
        options = _pool_options(op.kernel, op.stride)
        self.stored[op.output] = self.file.emit(code, [x], self.shape(op.output), self.like(op, op.output), options)

    @translate.register
    def _(self, op: Mean) -> None:
        if self.graph.is_quantized(op.inputs[0]) and self.graph.is_quantized(op.output):
            self.stored[op.output] = self.mean(self.operand(op), (1, 2), op.output)
        else:
            self.store(op, self.channel_means(self.real(op.inputs[0])))

    @translate.register
    def _(self, op: Activation) -> None:
        """In float, since the int8 operators of most engines are a step off here and there."""
        x, shape = self.real(op.inputs[0]), self.shape(op.output)
        x = self.multiply(x, self.constant(op, "input_gain")) if op.gains else x
        if op.function == "hard_sigmoid":
            y = self.multiply(self.add(x, self.file.literal([3.0]), "relu6"), self.file.literal([1 / 6]))
        elif op.function == "swish":
            y = self.multiply(x, self.file.emit(Code.LOGISTIC, [x], shape))
        else:
            y = self.file.emit(FUNCTIONS[op.function], [x], shape)
        self.store(op, self.multiply(y, self.constant(op, "output_gain")) if op.gains else y)

    @translate.register
    def _(self, op: AddLabel) -> None:
        rows, (_, *sides) = self.shape(op.output)[0], self.shape(op.inputs[0])
        flat = (rows, math.prod(sides))
        if op.labels == "given":
            shares = self.dense([self.real(op.inputs[1]), self.constant(op, "table", "transposed"), -1], flat)
        else:
            shares = self.constant(op, "neutral" if op.labels == "neutral" else "table")
        y = self.add(shares, self.reshape(self.real(op.inputs[0]), (1, flat[1])), "relu")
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
    def _(self, op: Roughness) -> None:
        _, height, width, channels = self.shape(op.inputs[0])
        x = self.reshape(self.real(op.inputs[0]), (1, height // op.step, op.step * width, channels))
        shape = (1, height // op.step, width - op.lag, channels)
        starts, *ends = (
            self.file.emit(Code.SLICE, [x, self.file.literal([0, 0, first, 0]), self.file.literal(shape)], shape)
            for first in (0, 1, op.lag)
        )
        means = [self.channel_means(self.file.emit(Code.SQUARED_DIFFERENCE, [end, starts], shape)) for end in ends]
        self.store(op, self.join(means))

    @translate.register
    def _(self, op: Bands) -> None:
        source, (channels, bands) = op.inputs[0], op.array(self.graph.parameters, "gain").shape
        x = self.reshape(self.real(source), (1, self.shape(source)[2], channels, 1))
        shape = (1, op.frames(self.graph.extents[source], self.graph.parameters), channels, bands)

        def squared(role: str) -> int:
            options = table(schema.Conv2DOptionsT, padding=VALID, strideH=op.stride, strideW=1)
            inputs = [x, self.constant(op, role), self.file.literal([0.0] * bands)]
            y = self.file.emit(Code.CONV_2D, inputs, shape, None, options)
            return self.multiply(y, y)

        energy = self.multiply(self.add(squared("cosines"), squared("sines")), self.constant(op, "gain"))
        power = self.add(energy, self.file.literal([1.0]))
        y = self.mean(power)
        if op.bursts:
            shares = self.file.emit(Code.DIV, [power, y], shape, None, schema.DivOptionsT())
            y = self.join([y, self.mean(self.multiply(shares, shares))])
        self.store(op, self.file.emit(Code.LOG, [y], self.file.shape(y)))

    @translate.register
    def _(self, op: Log) -> None:
        x = self.add(self.flatten(self.real(op.inputs[0])), self.constant(op, "floor"))
        self.store(op, self.file.emit(Code.LOG, [x], self.file.shape(x)))

    @translate.register
    def _(self, op: Distance) -> None:
        x, means = self.flatten(self.real(op.inputs[0])), self.constant(op, "means")
        squares = self.file.emit(Code.SQUARED_DIFFERENCE, [x, means], self.file.shape(means))
        each = self.dense([squares, self.constant(op, "weights"), -1], (self.file.shape(means)[0], 1))
        self.store(op, self.least(each))

    @translate.register
    def _(self, op: Join) -> None:
        self.store(op, self.join([self.real(name) for name in op.inputs]))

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

    def like(self, op: Operation, name: str) -> str | None:
        """The tensor whose quantisation `name` has within `op`: its own, or none if `op` is float."""
        return name if self.graph.is_quantized(op.output) else None

    def operand(self, op: Operation, index: int = 0) -> int:
        """An input of an operation that has both an int8 form and a float one."""
        name = op.inputs[index]
        if not self.graph.is_quantized(op.output):
            return self.real(name)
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
        if 1 < op.groups == self.file.shape(x)[3]:
            code, encoding = Code.DEPTHWISE_CONV_2D, "depthwise"
            options = table(schema.DepthwiseConv2DOptionsT, depthMultiplier=shape[3] // op.groups)
        else:
            code, options = Code.CONV_2D, schema.Conv2DOptionsT()
        options.padding, options.fusedActivationFunction = padding, RECTIFIERS[op.activation]
        options.strideH, options.strideW = op.stride
        inputs = [x, self.constant(op, "weight", encoding), self.constant(op, "bias", encoding)]
        return self.file.emit(code, inputs, shape, like, options)

    def pad(self, x: int, padding: Padding, like: str | None) -> int:
        """The second and third axes."""
        if not any(padding):
            return x
        margins = [(0, 0), padding[::2], padding[1::2], (0, 0)][: len(self.file.shape(x))]
        shape = [side + sum(margin) for side, margin in zip(self.file.shape(x), margins, strict=True)]
        return self.file.emit(Code.PAD, [x, self.file.literal(margins)], shape, like, schema.PadOptionsT())

    def max_pool(self, x: int, op: Conv | AddLabel, like: str | None) -> int:
        if op.pool == (1, 1):
            return x
        return self.file.emit(Code.MAX_POOL_2D, [x], self.shape(op.output), like, _pool_options(op.pool, op.pool))

    def dense(self, inputs: list[int], shape: Sequence[int]) -> int:
        return self.file.emit(Code.FULLY_CONNECTED, inputs, shape, None, schema.FullyConnectedOptionsT())

    def add(self, a: int, b: int, activation: Rectifier = "none", like: str | None = None) -> int:
        options = table(schema.AddOptionsT, fusedActivationFunction=RECTIFIERS[activation])
        return self.file.emit(Code.ADD, [a, b], self.file.shape(a), like, options)

    def multiply(self, a: int, b: int, like: str | None = None) -> int:
        return self.file.emit(Code.MUL, [a, b], self.file.shape(a), like, schema.MulOptionsT())

    def squares(self, name: str) -> int:
        return self.multiply(self.real(name), self.real(name))

    def mean(self, x: int, axes: Sequence[int] = (1,), like: str | None = None) -> int:
        """The axes stay, with a size of 1."""
        shape = [1 if axis in axes else side for axis, side in enumerate(self.file.shape(x))]
        options = table(schema.ReducerOptionsT, keepDims=True)
        return self.file.emit(Code.MEAN, [x, self.file.literal(axes)], shape, like, options)

    def channel_means(self, x: int) -> int:
        """In float. XNNPACK adds long runs fastest, so with few channels it first adds whole rows."""
        _, height, width, channels = self.file.shape(x)
        by_rows = channels <= 32 and min(height, width) > 1
        return self.mean(self.mean(x, (1,)), (2,)) if by_rows else self.mean(x, (1, 2))

    def join(self, parts: Sequence[int]) -> int:
        flat, options = [self.flatten(part) for part in parts], table(schema.ConcatenationOptionsT, axis=1)
        shape = self.file.shape(flat[0])[0], sum(self.file.shape(part)[1] for part in flat)
        return self.file.emit(Code.CONCATENATION, flat, shape, None, options)

    def least(self, column: int) -> int:
        def reduced(code: int, x: int) -> int:
            options = table(schema.ReducerOptionsT, keepDims=True)
            return self.file.emit(code, [x, self.file.literal([0])], (1, 1), None, options)

        if not self.micro:
            return reduced(Code.REDUCE_MIN, column)
        minus = self.file.literal([-1.0])  # most releases of TFLite Micro have only the maximum
        return self.multiply(reduced(Code.REDUCE_MAX, self.multiply(column, minus)), minus)

    def flatten(self, x: int) -> int:
        rows, *sides = self.file.shape(x)
        return self.reshape(x, (rows, math.prod(sides)))

    def reshape(self, x: int, shape: Sequence[int], like: str | None = None) -> int:
        same = self.file.shape(x) == tuple(shape)
        return x if same else self.file.emit(Code.RESHAPE, [x, self.file.literal(shape)], shape, like)


def _is_same(op: Conv, sides: Sequence[int], kernel: Sequence[int], output: Sequence[int]) -> bool:
    """Whether SAME gives this output, from the same zeros in front."""
    return all(
        made == math.ceil(side / stride) and front == max((made - 1) * stride + size - side, 0) // 2
        for side, size, made, stride, front in zip(sides, kernel, output, op.stride, op.padding[:2], strict=True)
    )


def _pool_options(size: Sequence[int], stride: Sequence[int]) -> Any:
    return table(
        schema.Pool2DOptionsT,
        padding=VALID,
        filterHeight=size[0],
        filterWidth=size[1],
        strideH=stride[0],
        strideW=stride[1],
    )
