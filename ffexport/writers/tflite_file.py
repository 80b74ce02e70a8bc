"""The TFLite flatbuffer: tensors, buffers and operators, each known by its index."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ffruntime.bundle.slots import Encoding, Slot, encode
from ffruntime.graph.tensors import Arrays

Code = schema.BuiltinOperator
# The oldest version of each operator that takes int8. Every other operator is used at version 1.
INT8_VERSIONS = dict.fromkeys((Code.CONV_2D, Code.DEPTHWISE_CONV_2D), 3) | dict.fromkeys(
    (Code.ADD, Code.AVERAGE_POOL_2D, Code.DEQUANTIZE, Code.MAX_POOL_2D, Code.MEAN, Code.MUL, Code.PAD), 2
)
GROUPED_CONV_VERSION = 6


def table(kind: Any, **fields: Any) -> Any:
    made = kind()
    vars(made).update(fields)
    return made


class _AlignedBuffer(schema.BufferT):
    """Engines read weights in place, and their kernels want them on 16-byte boundaries."""

    data: Any

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class TFLiteFile:
    """`like` names the graph's tensor whose scale and zero point a tensor has. Without it a tensor is float."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._buffers: list[Any] = [schema.BufferT()]
        self._codes: dict[tuple[int, int], int] = {}
        self._marks: list[tuple[str, Encoding, int, str]] = []  # an array, and the tensor and part that hold it

    def shape(self, index: int) -> tuple[int, ...]:
        return tuple(self._tensors[index].shape)

    def tensor(self, shape: Sequence[int], like: str | None = None) -> int:
        index = self._add(shape, "int8" if like else "float32")
        if like:
            self._quantize(index, f"{like}.scale", "plain", encode(self._arrays[f"{like}.zero_point"], "int64"))
            self._marks.append((f"{like}.zero_point", "int64", index, "zero_point"))
        return index

    def pixels(self, shape: Sequence[int], like: str) -> int:
        """A uint8 input."""
        index = self._add(shape, "uint8")
        self._quantize(index, f"{like}.scale", "plain", encode(self._arrays[f"{like}.zero_point"], "pixel"))
        self._marks.append((f"{like}.zero_point", "pixel", index, "zero_point"))
        return index

    def literal(self, values: Any) -> int:
        array = np.asarray(values)
        return self._data(array.astype(np.float32 if array.dtype.kind == "f" else np.int32))

    def constant(self, name: str, encoding: Encoding = "plain") -> int:
        array = encode(self._arrays[name], encoding)
        index = self._data(array)
        self._tensors[index].name = name
        self._marks.append((name, encoding, index, "data"))
        if f"{name}_scale" in self._arrays:
            axis = array.ndim - 1 if encoding == "depthwise" else 0
            self._quantize(index, f"{name}_scale", encoding, np.zeros(array.shape[axis], np.int64))
            self._tensors[index].quantization.quantizedDimension = axis
        return index

    def emit(
        self, code: int, inputs: list[int], shape: Sequence[int], like: str | None = None, options: Any = None
    ) -> int:
        """Append an operator, and return its output."""
        version = INT8_VERSIONS.get(code, 1) if self._tensors[inputs[0]].type == schema.TensorType.INT8 else 1
        if code == Code.CONV_2D and self.shape(inputs[0])[3] != self.shape(inputs[1])[3]:
            version = GROUPED_CONV_VERSION
        output = self.tensor(shape, like)
        operator = table(schema.OperatorT, inputs=inputs, outputs=[output], builtinOptions=options)
        operator.opcodeIndex = self._codes.setdefault((code, version), len(self._codes))
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        self._operators.append(operator)
        return output

    def finish(self, inputs: dict[str, int], outputs: dict[str, int]) -> tuple[bytes, tuple[Slot, ...]]:
        for name, index in (inputs | outputs).items():
            self._tensors[index].name = name
        graph = table(schema.SubGraphT, tensors=self._tensors, operators=self._operators)
        signature = table(schema.SignatureDefT, signatureKey="serving_default")
        for side, tensors in ("inputs", inputs), ("outputs", outputs):
            setattr(graph, side, list(tensors.values()))
            setattr(signature, side, [table(schema.TensorMapT, name=n, tensorIndex=i) for n, i in tensors.items()])
        model = table(schema.ModelT, version=3, buffers=self._buffers, subgraphs=[graph], signatureDefs=[signature])
        model.operatorCodes = [
            table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, version=version)
            for code, version in self._codes
        ]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        content = bytes(builder.Output())
        return content, tuple(Slot(name, how, _locate(content, index, part)) for name, how, index, part in self._marks)

    def _add(self, shape: Sequence[int], dtype: str) -> int:
        index, kind = len(self._tensors), getattr(schema.TensorType, dtype.upper())
        self._tensors.append(table(schema.TensorT, name=f"t{index}", shape=list(shape), type=kind))
        return index

    def _data(self, array: np.ndarray) -> int:
        index = self._add(array.shape, array.dtype.name)
        self._tensors[index].buffer = len(self._buffers)
        self._buffers.append(table(_AlignedBuffer, data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def _quantize(self, index: int, scale: str, encoding: Encoding, zero_points: np.ndarray) -> None:
        scales = encode(self._arrays[scale], encoding)
        self._tensors[index].quantization = table(schema.QuantizationParametersT, scale=scales, zeroPoint=zero_points)
        self._marks.append((scale, encoding, index, "scale"))


def _locate(content: bytes, index: int, part: str) -> int:
    """The offset of a tensor's data, scale or zero point. The reader's arrays are views into the file."""
    model = schema.Model.GetRootAs(content)
    tensor = model.Subgraphs(0).Tensors(index)
    if part == "data":
        view = model.Buffers(tensor.Buffer()).DataAsNumpy()
    else:
        view = tensor.Quantization().ScaleAsNumpy() if part == "scale" else tensor.Quantization().ZeroPointAsNumpy()
    return view.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data
