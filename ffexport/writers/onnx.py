"""A graph as one ONNX file, for any batch size.

Quantised tensors and weights are uint8, 128 above their int8 values: uint8 times int8 saturates on AVX2.
Tensors are channels last, as everywhere else. ONNX Runtime cancels the transposes around each convolution.
A quantised ReLU or ReLU6 needs no node: the tensor's range starts at 0 and ends by 6, so saturation does the work.
"""

import math
from collections.abc import Sequence
from functools import reduce, singledispatchmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ffexport.writers import UnsupportedOperationError
from ffruntime.bundle.slots import Encoding, Slot, encode
from ffruntime.graph.network import Graph
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.bands import Bands
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.distance import Distance
from ffruntime.graph.ops.energy import Energy, grid_matrix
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
from ffruntime.graph.windows import Pair

OPSET, IR_VERSION = 13, 7
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
SELF_GATED = {"swish": "sigmoid", "hard_swish": "hard_sigmoid"}  # each is its input times that function of it


def write_onnx(graph: Graph) -> tuple[bytes, tuple[Slot, ...]]:
    writer = _Writer(graph)
    for op in graph.ops:
        writer.translate(op)
    return writer.finish()


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.arrays: dict[str, tuple[str, Encoding]] = {}  # what each initializer with a slot holds

    # Operations.

    @singledispatchmethod
    def translate(self, op: Operation) -> None:
        raise UnsupportedOperationError(op, "ONNX")

    @translate.register
    def _(self, op: Conv) -> None:
        source, weight = op.inputs[0], op.array(self.graph.parameters, "weight")
        integer = weight.dtype == np.int8
        x = source if integer else self.real(source)
        x = self.reshape(x, (weight.shape[3], 1, 1)) if op.flatten else self.emit("Transpose", x, perm=CHANNELS_FIRST)
        geometry: dict[str, Any] = {"kernel_shape": weight.shape[1:3], "pads": op.padding, "strides": op.stride}
        geometry |= {"group": op.groups} if op.groups > 1 else {}
        kernel, bias = self.constant(f"{op.output}.weight", "onnx"), self.constant(f"{op.output}.bias")
        if integer:
            zero = self.literal(np.uint8(128), op.key("weight_zero_point"))  # ffruntime's engine looks for this name
            kernel_scale = self.constant(f"{op.output}.weight_scale"), zero
            y = self.emit(
                "QLinearConv", x, *self.scale(source), kernel, *kernel_scale, *self.scale(op.output), bias, **geometry
            )
        else:
            y = self.activate(self.emit("Conv", x, kernel, bias, **geometry), op.activation)
        self.name(self.emit("Transpose", self.max_pool(y, op.pool), perm=CHANNELS_LAST), op.output)

    @translate.register
    def _(self, op: Add) -> None:
        y = self.emit("Add", *map(self.real, op.inputs))
        self.store(op, y if self.graph.is_quantized(op.output) else self.activate(y, op.activation))

    @translate.register
    def _(self, op: Gate) -> None:
        self.store(op, self.emit("Mul", *map(self.real, op.inputs)))

    @translate.register
    def _(self, op: Pool) -> None:
        source, integer = op.inputs[0], self.graph.is_quantized(op.output)
        x = source if integer else self.real(source)
        if any(op.padding):  # a pool's own padding does not count as values
            margins = self.literal(np.array([0, *op.padding[:2], 0, 0, *op.padding[2:], 0], np.int64))
            x = self.emit("Pad", x, margins, *(self.scale(source)[1:] if integer else ()))
        x, window = self.emit("Transpose", x, perm=CHANNELS_FIRST), {"kernel_shape": op.kernel, "strides": op.stride}
        if op.statistic == "max" or not integer:
            y = self.emit("MaxPool" if op.statistic == "max" else "AveragePool", x, **window)
        else:  # the mean of the int8 values, with a nudge that takes halves away from zero
            as_int8 = self.literal(np.float32(1)), self.literal(np.uint8(128))
            y = self.emit("AveragePool", self.emit("DequantizeLinear", x, *as_int8), **window)
            nudge = self.emit("Mul", self.emit("Sign", y), self.literal(np.float32(0.25 / op.area)))
            y = self.emit("QuantizeLinear", self.emit("Add", y, nudge), *as_int8)
        self.name(self.emit("Transpose", y, perm=CHANNELS_LAST), op.output)

    @translate.register
    def _(self, op: Mean) -> None:
        source = op.inputs[0]
        if not (self.graph.is_quantized(source) and self.graph.is_quantized(op.output)):
            self.store(op, self.emit("ReduceMean", self.real(source), axes=[1, 2]))
            return
        # ONNX Runtime makes one integer operator of these three.
        x = self.emit("DequantizeLinear", self.emit("Transpose", source, perm=CHANNELS_FIRST), *self.scale(source))
        y = self.emit("QuantizeLinear", self.emit("GlobalAveragePool", x), *self.scale(op.output))
        self.name(self.emit("Transpose", y, perm=CHANNELS_LAST), op.output)

    @translate.register
    def _(self, op: Activation) -> None:
        def gained(x: str, role: str) -> str:
            return self.emit("Mul", x, self.constant(op.key(role))) if op.gains else x

        y = self.activate(gained(self.real(op.inputs[0]), "input_gain"), op.function)
        self.store(op, gained(y, "output_gain"))

    @translate.register
    def _(self, op: AddLabel) -> None:
        shape = self.graph.extents[op.inputs[0]].shape
        shares = self.constant(f"{op.output}.{'neutral' if op.labels == 'neutral' else 'table'}")
        if op.labels == "given":
            shares = self.reshape(self.emit("MatMul", op.inputs[1], shares), (1, math.prod(shape)))
        y = self.reshape(self.emit("Add", self.reshape(self.real(op.inputs[0]), (1, math.prod(shape))), shares), shape)
        if op.pool != (1, 1):
            y = self.emit(
                "Transpose", self.max_pool(self.emit("Transpose", y, perm=CHANNELS_FIRST), op.pool), perm=CHANNELS_LAST
            )
        self.store(op, self.emit("Relu", y))

    @translate.register
    def _(self, op: Affine) -> None:
        scaled = self.emit("Mul", self.real(op.inputs[0]), self.constant(f"{op.output}.gain"))
        self.store(op, self.emit("Add", scaled, self.constant(f"{op.output}.offset")))

    @translate.register
    def _(self, op: Normalize) -> None:
        x = self.real(op.inputs[0])
        axes = range(1, 1 + len(self.graph.extents[op.output].shape))
        power = self.emit("ReduceMean", self.emit("Mul", x, x), axes=list(axes))
        y = self.emit("Div", x, self.emit("Sqrt", self.emit("Add", power, self.literal(np.float32(EPSILON)))))
        self.store(op, self.emit("Relu", y) if op.relu else y)

    @translate.register
    def _(self, op: Energy) -> None:
        height, width, _ = self.graph.extents[op.inputs[0]].shape
        cells = self.emit("MatMul", self.literal(grid_matrix(height, width)), self.squares(op.inputs[0]))
        self.store(op, self.reshape(cells, self.graph.extents[op.output].shape))

    @translate.register
    def _(self, op: Goodness) -> None:
        channels = self.graph.extents[op.inputs[0]].shape[2]
        energy = self.emit("ReduceMean", self.squares(op.inputs[0]), axes=[1])
        groups = self.reshape(energy, (*self.graph.extents[op.output].shape, channels // op.groups))
        self.store(op, self.emit("ReduceMean", groups, axes=[2], keepdims=0))

    @translate.register
    def _(self, op: Linear) -> None:
        x = self.emit("Flatten", self.real(op.inputs[0]))
        self.store(
            op, self.emit("Gemm", x, self.constant(f"{op.output}.weight"), self.constant(f"{op.output}.bias"), transB=1)
        )

    @translate.register
    def _(self, op: Roughness) -> None:
        x, (height, width, _) = self.real(op.inputs[0]), self.graph.extents[op.inputs[0]].shape

        def columns(first: int) -> str:
            starts, ends, axes, steps = (0, first), (height, first + width - op.lag), (1, 2), (op.step, 1)
            return self.emit("Slice", x, *(self.literal(np.array(v, np.int64)) for v in (starts, ends, axes, steps)))

        starts = columns(0)
        changes = [self.emit("Sub", columns(lag), starts) for lag in (1, op.lag)]
        means = [self.emit("ReduceMean", self.emit("Mul", each, each), axes=[1, 2], keepdims=0) for each in changes]
        self.store(op, self.emit("Concat", *means, axis=1))

    @translate.register
    def _(self, op: Bands) -> None:
        def squared(role: str) -> str:  # ONNX reads the window as one channel of time by columns
            y = self.emit("Conv", self.real(op.inputs[0]), self.constant(op.key(role), "onnx"), strides=(op.stride, 1))
            return self.emit("Mul", y, y)

        energy = self.emit("Transpose", self.emit("Add", squared("cosines"), squared("sines")), perm=CHANNELS_LAST)
        power = self.emit("Add", self.emit("Mul", energy, self.constant(op.key("gain"))), self.literal(np.float32(1)))
        y = self.emit("ReduceMean", power, axes=[1])
        if op.bursts:
            shares = self.emit("Div", power, y)
            y = self.emit("Concat", y, self.emit("ReduceMean", self.emit("Mul", shares, shares), axes=[1]), axis=1)
        self.store(op, self.emit("Flatten", self.emit("Log", y)))

    @translate.register
    def _(self, op: Log) -> None:
        x = self.emit("Flatten", self.real(op.inputs[0]))
        self.store(op, self.emit("Log", self.emit("Add", x, self.constant(op.key("floor")))))

    @translate.register
    def _(self, op: Distance) -> None:
        x = self.reshape(self.real(op.inputs[0]), (1, self.graph.extents[op.inputs[0]].size))
        offsets = self.emit("Sub", x, self.constant(op.key("means")))
        each = self.emit("MatMul", self.emit("Mul", offsets, offsets), self.constant(op.key("weights"), "transposed"))
        self.store(op, self.emit("ReduceMin", each, axes=[1], keepdims=0))

    @translate.register
    def _(self, op: Join) -> None:
        self.store(op, self.emit("Concat", *(self.emit("Flatten", self.real(name)) for name in op.inputs), axis=1))

    @translate.register
    def _(self, op: Sum) -> None:
        self.store(op, reduce(lambda a, b: self.emit("Add", a, b), map(self.real, op.inputs)))

    @translate.register
    def _(self, op: Softmax) -> None:
        self.store(op, self.emit("Softmax", self.real(op.inputs[0]), axis=-1))

    # Steps that operations share.

    def real(self, name: str) -> str:
        return self.emit("DequantizeLinear", name, *self.scale(name)) if self.graph.is_quantized(name) else name

    def store(self, op: Operation, real: str) -> None:
        quantized = self.graph.is_quantized(op.output)
        self.name(self.emit("QuantizeLinear", real, *self.scale(op.output)) if quantized else real, op.output)

    def scale(self, name: str) -> tuple[str, str]:
        return self.constant(f"{name}.scale", scalar=True), self.constant(f"{name}.zero_point", "onnx", scalar=True)

    def activate(self, x: str, function: str) -> str:
        if function in SELF_GATED:
            return self.emit("Mul", x, self.activate(x, SELF_GATED[function]))
        if function == "hard_sigmoid":
            return self.emit("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        if function == "relu6":
            return self.emit("Clip", x, self.literal(np.float32(0)), self.literal(np.float32(6)))
        return x if function == "none" else self.emit({"relu": "Relu", "sigmoid": "Sigmoid"}[function], x)

    def squares(self, name: str) -> str:  # [batch, positions, channels]
        height, width, channels = self.graph.extents[name].shape
        x = self.real(name)
        return self.reshape(self.emit("Mul", x, x), (height * width, channels))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.emit("Reshape", x, self.literal(np.array([-1, *shape], np.int64)))

    def max_pool(self, x: str, pool: Pair) -> str:
        return x if pool == (1, 1) else self.emit("MaxPool", x, kernel_shape=pool, strides=pool)

    # The file.

    def emit(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = self.unused(f"{kind.lower()}{len(self.nodes)}")
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def name(self, latest: str, name: str) -> None:
        """Give the newest node's output the name that it has in the graph."""
        assert self.nodes[-1].output[0] == latest
        self.nodes[-1].output[0] = name

    def literal(self, array: Any, name: str = "") -> str:
        name = self.unused(name or f"literal{len(self.initializers)}")
        self.initializers[name] = numpy_helper.from_array(np.asarray(array), name)
        return name

    def constant(self, name: str, encoding: Encoding = "plain", scalar: bool = False) -> str:
        array = encode(self.graph.constants[name], encoding)
        own = self.unused(name)
        self.initializers[own] = numpy_helper.from_array(array.reshape(()) if scalar else array, own)
        self.arrays[own] = name, encoding
        return own

    def unused(self, name: str) -> str:
        """ONNX has one set of names for everything, and the graph's tensors may be called anything."""
        return self.unused(f"{name}_") if name in self.graph.extents else name

    def finish(self) -> tuple[bytes, tuple[Slot, ...]]:
        inputs, outputs = ([self.describe(name) for name in names] for names in (self.graph.inputs, self.graph.outputs))
        graph = helper.make_graph(self.nodes, "ffedge", inputs, outputs, list(self.initializers.values()))
        model = helper.make_model(
            graph, producer_name="ffedge", ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
        )
        content, slots, end = model.SerializeToString(), [], 0
        for name, tensor in self.initializers.items():
            record = tensor.SerializeToString()  # starts with the tensor's name, and ends with its data
            end = content.index(record, end) + len(record)
            if name in self.arrays:
                slots.append(Slot(*self.arrays[name], end - len(tensor.raw_data)))
        return content, tuple(slots)

    def describe(self, name: str) -> onnx.ValueInfoProto:
        extent = self.graph.extents[name]
        kind = onnx.TensorProto.UINT8 if self.graph.is_quantized(name) else onnx.TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, ["batch" if extent.rows == 1 else "rows", *extent.shape])
