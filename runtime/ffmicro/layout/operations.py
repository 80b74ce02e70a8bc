"""The table from operation to kernel.

A new operation takes one function here, and its kernel: the code in kernels/, and a bound on its size in sizes.py.
"""

import math
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np

from ffmicro.layout.syntax import WORD, Value
from ffruntime.base.units import round_up
from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT, Graph, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.bands import Bands
from ffruntime.graph.ops.conv import LARGEST_BIAS, Conv
from ffruntime.graph.ops.distance import Distance
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.log import Log
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.normalize import Normalize
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.ops.roughness import Roughness
from ffruntime.graph.ops.softmax import Softmax
from ffruntime.graph.ops.sum import Sum
from ffruntime.graph.tensors import Arrays

CORRECTION_STEPS = 2048  # to a readout's largest weight; its int16 correction can then be 16 times that weight
DEPTH_UNIT = 8  # weights that the convolution's inner loop takes from a filter at a time
TILE_POSITIONS, CHANNEL_UNIT = 3, 4  # as in conv_tiled.c and conv_depthwise.c


@dataclass(frozen=True)
class Structs:
    """A field that points to an array of structs. One that points to numbers is an ndarray."""

    type: str
    values: list[Value]


@dataclass(frozen=True)
class Learned:
    """A field that says where the state holds this, or 0 if nowhere."""

    key: str


@dataclass(frozen=True)
class Kernel:
    """The function `ffm_NAME`, and what it is told in an `ffm_STRUCT_op` beside its input and its output."""

    name: str
    struct: str = "plain"
    fields: dict[str, Any] = field(default_factory=dict)
    arguments: str = "{op}, {inputs}, {output}"  # also {scratch}, {label}, and {input} for the first alone
    scratch_bytes: int = 0


@dataclass(frozen=True)
class Place:
    """Where an operation stands."""

    network: Network
    graph: Graph
    layer: int


@singledispatch
def kernel_for(op: Operation, place: Place) -> Kernel:
    raise OptionError(
        f"The C library has no kernel for the operation {op.kind!r} in layer {place.layer}. "
        "Use a --target that runs Linux."
    )


@kernel_for.register
def _conv(op: Conv, place: Place) -> Kernel:
    graph, arrays = place.graph, place.graph.parameters
    weight, (height, width, filters) = op.array(arrays, "weight"), graph.extents[op.output].shape
    if 255 * np.abs(weight, dtype=np.int64).sum(axis=(1, 2, 3)).max() + 2 * LARGEST_BIAS >= 2**31:
        raise OptionError(f"Layer {place.layer} sums {weight[0].size:,} inputs, too many for 32 bits. Pool before it.")
    lowest, highest = graph.quantization[op.output].limits(op.bounds)
    source = tensor(graph, op.inputs[0])
    if op.flatten:
        source |= {"height": 1, "width": 1, "channels": graph.extents[op.inputs[0]]._replace(rows=1).size}
    # The fast kernels write each sum at once, and clamp it by saturating.
    direct = op.pool == (1, 1) and (lowest, highest) == (-128, 127)

    packed: np.ndarray
    if op.groups == 1:
        depth, even = filter_depth(op, arrays), round_up(filters, 2)
        padded = np.zeros((even, depth), np.int8)
        padded[:filters, : weight[0].size] = weight.reshape(filters, -1)
        name, packed, scratch = "conv", padded.reshape(-1, 2, depth).transpose(0, 2, 1), 4 * depth + 12 * even
        if direct and filters == even and height * width >= TILE_POSITIONS and not is_plain(place.network):
            name, scratch = "conv_tiled", max(scratch, (2 * TILE_POSITIONS + 1) * depth)
    else:
        depth = weight[0].size
        name, packed, scratch = "conv_grouped", weight.reshape(filters, depth).T, 2 * WORD * filters
        one_each = op.groups == filters == source["channels"]
        if direct and one_each and filters % CHANNEL_UNIT == 0 and source["type"] == "FFM_INT8":
            name, scratch = "conv_depthwise", max(scratch, 2 * WORD * depth)

    channels = np.column_stack([op.array(arrays, "bias"), *op.fixed_point(arrays, graph.quantization)])
    fields = {
        "input": source,
        "kernel": _pair(weight.shape[1:3]),
        "padding": _pair(op.padding),
        "stride": _pair(op.stride),
        "pool": _pair(op.pool),
        "depth": depth,
        "lowest": np.int16(lowest),
        "highest": np.int16(highest),
        "weights": packed,
        "channels": Structs("ffm_channel", channels.tolist()),
        "learned": Learned(op.output),
        "learned_weights": Learned(op.key("weight")),
    }
    return Kernel(name, "conv", fields, "model, {op}, {input}, {output}, {scratch}", scratch)


@kernel_for.register
def _add(op: Add, place: Place) -> Kernel:
    multipliers, shift = op.fixed_point(place.graph.quantization)
    lowest, highest = place.graph.quantization[op.output].limits(op.bounds)
    fields = {"other": tensor(place.graph, op.inputs[1]), "multipliers": multipliers, "shift": shift}
    return Kernel("add", "add", fields | {"lowest": lowest, "highest": highest})


@kernel_for.register
def _pool(op: Pool, place: Place) -> Kernel:
    window = {"kernel": _pair(op.kernel), "padding": _pair(op.padding), "stride": _pair(op.stride)}
    return Kernel("pool", "pool", window | {"average": op.statistic == "average"})


@kernel_for.register
def _activation(op: Activation, place: Place) -> Kernel:
    return _lookup(op, place.graph, period=place.graph.extents[op.output].shape[-1] if op.gains else 1)


@kernel_for.register
def _gate(op: Gate, place: Place) -> Kernel:
    return Kernel("gate", "gate", {"factors": tensor(place.graph, op.inputs[1])})


@kernel_for.register
def _affine(op: Affine, place: Place) -> Kernel:
    graph, (source,) = place.graph, op.inputs
    gain, offset = (op.array(graph.parameters, role).astype(np.float32) for role in ("gain", "offset"))
    on_pixels = source == INPUT and graph.is_quantized(source) and graph.is_quantized(op.output)
    if on_pixels and 256 * gain.size <= graph.extents[source].size:
        return _lookup(op, graph, gain.size)
    return Kernel("affine", "affine", {"period": gain.size, "gain": gain, "offset": offset})


@kernel_for.register
def _add_label(op: AddLabel, place: Place) -> Kernel:
    table = op.array(place.graph.parameters, "neutral" if op.labels == "neutral" else "table").astype(np.float32)
    return Kernel(
        "add_label", "add_label", {"pool": _pair(op.pool), "table": table}, "{op}, {input}, {output}, {label}"
    )


@kernel_for.register
def _normalize(op: Normalize, place: Place) -> Kernel:
    return Kernel("normalize", "normalize", {"relu": op.relu})


@kernel_for.register(Mean)
@kernel_for.register(Energy)
@kernel_for.register(Softmax)
def _without_fields(op: Operation, place: Place) -> Kernel:
    return Kernel(op.kind)


@kernel_for.register
def _goodness(op: Goodness, place: Place) -> Kernel:
    one_row = tensor(place.graph, op.output) | {"channels": op.groups}
    return Kernel("goodness", fields={"output": one_row})


@kernel_for.register
def _linear(op: Linear, place: Place) -> Kernel:
    weight, bias = (op.array(place.graph.parameters, role).astype(np.float32) for role in ("weight", "bias"))
    step = max(float(np.abs(weight).max()), 1e-6) / CORRECTION_STEPS
    fields = {"weights": np.column_stack([weight, bias]), "learned": Learned(op.output), "step": step}
    return Kernel("linear", "linear", fields, "model, {op}, {input}, {output}")


@kernel_for.register
def _roughness(op: Roughness, place: Place) -> Kernel:
    return Kernel("roughness", "roughness", {"lag": op.lag, "step": op.step})


@kernel_for.register
def _bands(op: Bands, place: Place) -> Kernel:
    arrays = {role: op.array(place.graph.parameters, role) for role in ("cosines", "sines", "gain")}
    bands, length, _, _ = arrays["cosines"].shape
    sizes = {"bands": bands, "length": length, "stride": op.stride, "bursts": op.bursts}
    return Kernel("bands", "bands", sizes | arrays)


@kernel_for.register
def _log(op: Log, place: Place) -> Kernel:
    return Kernel("log", "log", {"floor": op.array(place.graph.parameters, "floor").astype(np.float32)})


@kernel_for.register
def _distance(op: Distance, place: Place) -> Kernel:
    means, weights = (op.array(place.graph.parameters, role).astype(np.float32) for role in ("means", "weights"))
    fields = {"count": len(means), "means": means, "weights": weights}
    if place.network.task.detects_anomalies:
        return Kernel("normal_distance", "distance", fields, "model, {op}, {input}, {output}")
    return Kernel("distance", "distance", fields)


@kernel_for.register(Join)
@kernel_for.register(Sum)
def _of_terms(op: Operation, place: Place) -> Kernel:
    terms = Structs("ffm_tensor", [tensor(place.graph, name) for name in op.inputs])
    fields = {"count": len(op.inputs), "terms": terms}
    return Kernel(op.kind, "sum", fields, "{op}, (const void *[]){{{inputs}}}, {output}")


def tensor(graph: Graph, name: str) -> dict[str, Any]:
    """An ffm_tensor."""
    height, width, channels = (1, 1, *graph.extents[name].shape)[-3:]
    stored = {"type": "FFM_FLOAT", "height": height, "width": width, "channels": channels, "zero": 0, "scale": 1.0}
    if graph.is_quantized(name):
        kind, shift = ("FFM_UINT8", 128) if name == INPUT else ("FFM_INT8", 0)
        zero, scale = graph.quantization[name].zero_point + shift, graph.quantization[name].scale
        stored |= {"type": kind, "zero": zero, "scale": scale}
    return stored


def filter_depth(op: Conv, arrays: Arrays) -> int:
    """Of a convolution without groups."""
    return round_up(math.prod(op.array(arrays, "weight").shape[1:]), DEPTH_UNIT)


def is_plain(network: Network) -> bool:
    """One kernel serves all its convolutions, pooled or not, and a second would cost it code and RAM."""
    return all(isinstance(op, Conv) and op.groups == 1 for op in network.ops if op.integer)


def _lookup(op: Operation, graph: Graph, period: int) -> Kernel:
    """What an operation on single elements makes of every byte, for each of `period` channels."""
    every = np.arange(256, dtype=np.uint8).view(np.uint8 if op.inputs[0] == INPUT else np.int8)
    table = op.run([np.tile(every[:, None, None, None], period)], graph.parameters, graph.quantization)
    return Kernel("lookup", "lookup", {"period": period, "table": table.reshape(256, period).T})


def _pair(values: tuple[int, ...]) -> dict[str, int]:
    return {"y": values[0], "x": values[1]}
