"""A graph as a TFLite flatbuffer, with the oldest operator versions that can express it."""

import math
from collections.abc import Sequence
from functools import reduce, singledispatchmethod
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ffruntime.graph import ops
from ffruntime.graph.network import INPUT, Graph
from ffruntime.slots import Encoding, Slot, encode

Code = schema.BuiltinOperator
TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
    "uint8": schema.TensorType.UINT8,
}
INT8_VERSIONS = {Code.CONV_2D: 3, Code.MAX_POOL_2D: 2, Code.PAD: 2, Code.DEQUANTIZE: 2}
VALID, SAME = schema.Padding.VALID, schema.Padding.SAME


def write_tflite(graph: Graph) -> tuple[bytes, tuple[Slot, ...]]:
    writer = _Writer(graph)
    for op in graph.ops:
        writer.translate(op)
    return writer.finish()


class _AlignedBuffer(schema.BufferT):
    """Engines read weights in place, and their kernels want them on 16-byte boundaries."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _Writer:
    """Tensors are known by their index in the file."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.codes: dict[tuple[int, int], int] = {}
        self.marks: list[tuple[str, Encoding, int, str]] = []  # an array, and the tensor and part that hold it
        self.stored = {name: self.tensor(self.shape(name), name) for name in graph.inputs}
        self._reals: dict[str, int] = {}

    # Operations.

    @singledispatchmethod
    def translate(self, op: ops.Operation) -> None:
        raise NotImplementedError(op)

    @translate.register
    def _(self, op: ops.Conv) -> None:
        # Dense layers stay convolutions: old engines ignore per-channel scales in FULLY_CONNECTED.
        source = op.inputs[0]
        weight = op.array(self.graph.arrays, "weight")
        held, made = (source, op.output) if weight.dtype == np.int8 else (None, None)
        x = self.stored[source] if held else self.real(source)
        if self.tensors[x].type == schema.TensorType.UINT8:
            x = self.emit(Code.QUANTIZE, [x], self.shape(source), held)
        rows, *sides, channels = self.shape(source)
        if op.flatten:
            x = self.reshape(x, (rows, 1, 1, weight.shape[3]), held)
        same = op.stride == (1, 1) and weight.shape[1:3] == tuple(2 * margin + 1 for margin in op.padding)
        if any(op.padding) and not same:
            margins = self.literal([(0, 0), *((margin, margin) for margin in op.padding), (0, 0)])
            padded = [side + 2 * margin for side, margin in zip(sides, op.padding, strict=True)]
            x = self.emit(Code.PAD, [x, margins], (rows, *padded, channels), held, schema.PadOptionsT())
        options = _options(
            schema.Conv2DOptionsT, padding=SAME if same else VALID, strideH=op.stride[0], strideW=op.stride[1]
        )
        options.fusedActivationFunction = (
            schema.ActivationFunctionType.RELU if op.relu else schema.ActivationFunctionType.NONE
        )
        shape = (rows, *op.unpooled(self.graph.extents[source], self.graph.arrays))
        y = self.emit(Code.CONV_2D, [x, self.constant(op, "weight"), self.constant(op, "bias")], shape, made, options)
        self.stored[op.output] = self.max_pool(y, op, made)

    @translate.register
    def _(self, op: ops.AddLabel) -> None:
        rows, (_, *sides) = self.shape(op.output)[0], self.shape(op.inputs[0])
        flat = (rows, math.prod(sides))
        if op.labels == "given":
            table = self.constant(op, "table", "transposed")
            shares = self.emit(
                Code.FULLY_CONNECTED, [self.real(op.inputs[1]), table, -1], flat, None, schema.FullyConnectedOptionsT()
            )
        else:
            shares = self.constant(op, "neutral" if op.labels == "neutral" else "table")
        options = _options(schema.AddOptionsT, fusedActivationFunction=schema.ActivationFunctionType.RELU)
        y = self.emit(Code.ADD, [shares, self.reshape(self.real(op.inputs[0]), (1, flat[1]))], flat, None, options)
        self.store(op, self.max_pool(self.reshape(y, (rows, *sides)), op, None))

    @translate.register
    def _(self, op: ops.Affine) -> None:
        scaled = self.multiply(self.real(op.inputs[0]), self.constant(op, "gain"))
        self.store(op, self.add(scaled, self.constant(op, "offset")))

    @translate.register
    def _(self, op: ops.Normalize) -> None:
        rows, *sides = self.shape(op.output)
        x = self.reshape(self.real(op.inputs[0]), (rows, math.prod(sides)))
        power = self.add(self.mean(self.multiply(x, x), 1), self.literal([ops.NORM_EPSILON]))
        y = self.multiply(x, self.emit(Code.RSQRT, [power], (rows, 1)))
        self.store(op, self.emit(Code.RELU, [y], self.tensors[y].shape) if op.relu else y)

    @translate.register
    def _(self, op: ops.Energy) -> None:
        x = self.real(op.inputs[0])
        rows, height, width, channels = self.shape(op.inputs[0])
        y = self.multiply(x, x)
        if max(height, width) > 2:
            cells = (rows, min(height, 2), min(width, 2), channels)
            y = self.emit(
                Code.AVERAGE_POOL_2D,
                [y],
                cells,
                None,
                _pool_options(*zip(ops.grid_cell(height), ops.grid_cell(width), strict=True)),
            )
        self.store(op, y)

    @translate.register
    def _(self, op: ops.Goodness) -> None:
        x = self.real(op.inputs[0])
        rows, height, width, channels = self.shape(op.inputs[0])
        y = self.multiply(x, x)
        if height * width > 1:
            y = self.mean(self.reshape(y, (rows, height * width, channels)), 1)
        self.store(op, self.mean(self.reshape(y, (rows * op.groups, channels // op.groups)), 1))

    @translate.register
    def _(self, op: ops.Linear) -> None:
        rows, *sides = self.shape(op.inputs[0])
        inputs = [
            self.reshape(self.real(op.inputs[0]), (rows, math.prod(sides))),
            self.constant(op, "weight"),
            self.constant(op, "bias"),
        ]
        self.store(
            op, self.emit(Code.FULLY_CONNECTED, inputs, self.shape(op.output), None, schema.FullyConnectedOptionsT())
        )

    @translate.register
    def _(self, op: ops.Sum) -> None:
        self.store(op, reduce(self.add, [self.real(name) for name in op.inputs]))

    @translate.register
    def _(self, op: ops.Softmax) -> None:
        options = _options(schema.SoftmaxOptionsT, beta=1.0)
        self.store(op, self.emit(Code.SOFTMAX, [self.real(op.inputs[0])], self.shape(op.output), None, options))

    # Steps that operations share. `like` names the graph's tensor whose scale a result has; None means float.

    def real(self, name: str) -> int:
        if self.graph.is_quantized(name) and name not in self._reals:
            self._reals[name] = self.emit(Code.DEQUANTIZE, [self.stored[name]], self.shape(name))
        return self._reals.get(name, self.stored[name])

    def store(self, op: ops.Operation, real: int) -> None:
        shape = self.shape(op.output)
        y = self.reshape(real, shape)
        self.stored[op.output] = (
            self.emit(Code.QUANTIZE, [y], shape, op.output) if self.graph.is_quantized(op.output) else y
        )

    def add(self, a: int, b: int) -> int:
        return self.emit(Code.ADD, [a, b], self.tensors[a].shape, None, schema.AddOptionsT())

    def multiply(self, a: int, b: int) -> int:
        return self.emit(Code.MUL, [a, b], self.tensors[a].shape, None, schema.MulOptionsT())

    def mean(self, x: int, axis: int) -> int:
        shape = [1 if index == axis else side for index, side in enumerate(self.tensors[x].shape)]
        return self.emit(
            Code.MEAN, [x, self.literal([axis])], shape, None, _options(schema.ReducerOptionsT, keepDims=True)
        )

    def reshape(self, x: int, shape: Sequence[int], like: str | None = None) -> int:
        return (
            x
            if self.tensors[x].shape == list(shape)
            else self.emit(Code.RESHAPE, [x, self.literal(shape)], shape, like)
        )

    def max_pool(self, x: int, op: ops.Conv | ops.AddLabel, like: str | None) -> int:
        if op.pool == (1, 1):
            return x
        return self.emit(Code.MAX_POOL_2D, [x], self.shape(op.output), like, _pool_options(op.pool, op.pool))

    # The file.

    def shape(self, name: str) -> tuple[int, ...]:
        return self.graph.extents[name].rows, *self.graph.extents[name].shape

    def tensor(self, shape: Sequence[int], like: str | None = None) -> int:
        index = len(self.tensors)
        self.tensors.append(_options(schema.TensorT, name=f"t{index}", shape=list(shape), type=TYPES["float32"]))
        if like and self.graph.is_quantized(like):
            pixels = like == INPUT and index < len(self.graph.inputs)
            self.tensors[index].type = TYPES["uint8" if pixels else "int8"]
            self.quantization(index, f"{like}.scale", f"{like}.zero_point", 128 * pixels)
        return index

    def quantization(self, index: int, scale: str, zero_point: str | None = None, shift: int = 0) -> None:
        scales = self.graph.arrays[scale]
        zeros = (
            encode(self.graph.arrays[zero_point], "int64") + shift if zero_point else np.zeros(len(scales), np.int64)
        )
        self.tensors[index].quantization = _options(schema.QuantizationParametersT, scale=scales, zeroPoint=zeros)
        self.marks.append((scale, "plain", index, "scale"))
        if zero_point and not shift:  # the pixels' zero point never changes
            self.marks.append((zero_point, "int64", index, "zero_point"))

    def literal(self, values: Any) -> int:
        array = np.asarray(values)
        return self.data(array.astype(np.float32 if array.dtype.kind == "f" else np.int32))

    def constant(self, op: ops.Operation, role: str, encoding: Encoding = "plain") -> int:
        name = f"{op.output}.{role}"
        index = self.data(encode(self.graph.arrays[name], encoding))
        self.tensors[index].name = name
        self.marks.append((name, encoding, index, "data"))
        if f"{name}_scale" in self.graph.arrays:
            self.quantization(index, f"{name}_scale")
        return index

    def data(self, array: np.ndarray) -> int:
        index = self.tensor(array.shape)
        self.tensors[index].type, self.tensors[index].buffer = TYPES[array.dtype.name], len(self.buffers)
        self.buffers.append(_options(_AlignedBuffer, data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def emit(
        self, code: int, inputs: list[int], shape: Sequence[int], like: str | None = None, options: Any = None
    ) -> int:
        version = INT8_VERSIONS.get(code, 1) if self.tensors[inputs[0]].type == TYPES["int8"] else 1
        output = self.tensor(shape, like)
        operator = _options(schema.OperatorT, inputs=inputs, outputs=[output], builtinOptions=options)
        operator.opcodeIndex = self.codes.setdefault((code, version), len(self.codes))
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        self.operators.append(operator)
        return output

    def finish(self) -> tuple[bytes, tuple[Slot, ...]]:
        inputs, outputs = ([self.stored[name] for name in names] for names in (self.graph.inputs, self.graph.outputs))
        for name in (*self.graph.inputs, *self.graph.outputs):
            self.tensors[self.stored[name]].name = name
        maps = [
            [_options(schema.TensorMapT, name=self.tensors[i].name, tensorIndex=i) for i in side]
            for side in (inputs, outputs)
        ]
        model = _options(schema.ModelT, version=3, description="ffedge", buffers=self.buffers)
        model.subgraphs = [
            _options(schema.SubGraphT, tensors=self.tensors, operators=self.operators, inputs=inputs, outputs=outputs)
        ]
        model.signatureDefs = [
            _options(schema.SignatureDefT, signatureKey="serving_default", inputs=maps[0], outputs=maps[1])
        ]
        model.operatorCodes = [
            _options(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, version=version)
            for code, version in self.codes
        ]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        content = bytes(builder.Output())
        return content, tuple(
            Slot(array, encoding, _locate(content, index, part)) for array, encoding, index, part in self.marks
        )


def _locate(content: bytes, index: int, part: str) -> int:
    """The offset of a tensor's data, scale or zero point. The reader's arrays are views into the file."""
    model = schema.Model.GetRootAs(content)
    tensor = model.Subgraphs(0).Tensors(index)
    if part == "data":
        view = model.Buffers(tensor.Buffer()).DataAsNumpy()
    else:
        view = tensor.Quantization().ScaleAsNumpy() if part == "scale" else tensor.Quantization().ZeroPointAsNumpy()
    return view.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data


def _options(table: Any, **fields: Any) -> Any:
    made = table()
    vars(made).update(fields)
    return made


def _pool_options(size: Sequence[int], stride: Sequence[int]) -> Any:
    return _options(
        schema.Pool2DOptionsT,
        padding=VALID,
        filterHeight=size[0],
        filterWidth=size[1],
        strideH=stride[0],
        strideW=stride[1],
    )
