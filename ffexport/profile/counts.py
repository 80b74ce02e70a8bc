"""What can be counted from a network alone: shapes, bytes and arithmetic, per layer and per mode."""

import math
from collections.abc import Iterable

from ffboards import Board
from ffboards.latency import Work
from ffexport.profile.record import LayerShape, ModeCost
from ffmicro.layout.work import work_of
from ffruntime.graph.exits import ON_LINUX
from ffruntime.graph.network import ONE_PASS, Graph, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.conv import Conv
from ffruntime.measure.describe import describe_layer

WEIGHT_ROLES = ("weight", "weight_scale", "bias", "gain", "offset", "neutral", "cosines", "sines")


def layer_shapes(network: Network) -> tuple[LayerShape, ...]:
    graph, layer_ops = one_pass_layers(network)
    return tuple(
        LayerShape(
            description=describe_layer(network, layer),
            output=graph.extents[layer.output].shape,
            macs=sum(op.macs(graph.extents[op.inputs[0]], graph.parameters) for op in ops),
            weight_bytes=weight_bytes(ops, graph),
            activation_bytes=_tensor_bytes(layer.output, graph),
        )
        for layer, ops in zip(network.layers, layer_ops, strict=True)
    )


def one_pass_layers(network: Network) -> tuple[Graph, list[list[Operation]]]:
    """The one-pass graph, and its operations layer by layer. It leaves out the readouts that it does not sum."""
    (graph,) = network.segments(ONE_PASS)
    numbers = range(1, len(network.layers) + 1)
    return graph, [[op for op in graph.ops if network.layer_numbers.get(op.output) == number] for number in numbers]


def weight_bytes(ops: Iterable[Operation], graph: Graph) -> int:
    names = [f"{op.output}.{role}" for op in ops for role in WEIGHT_ROLES]
    return sum(graph.parameters[name].nbytes for name in names if name in graph.parameters)


def bytes_in_use(graph: Graph) -> dict[str, int]:
    """By each operation's output, what a stock engine holds while it runs, with all that waits to be read later."""
    waiting, in_use = set(graph.outputs), {}
    for op in reversed(graph.ops):
        waiting |= {op.output, *op.inputs}
        in_use[op.output] = sum(_tensor_bytes(name, graph) for name in waiting) + _passing_bytes(op, graph)
        waiting.remove(op.output)
    return in_use


def mode_cost(network: Network, name: str) -> ModeCost:
    mode = network.modes[name]
    mean_macs = sum(share * graph.macs for share, graph in _segments_reached(network, name))
    return ModeCost(mean_macs, mode.error, {stop.layer: stop.share for stop in mode.exits}, mode.curve)


def mode_work(network: Network, name: str, board: Board) -> list[Work]:
    """The mean work for one sample."""
    call = [] if board.is_microcontroller else [Work(ON_LINUX.call)]
    return [
        work._replace(macs=share * work.macs)
        for share, graph in _segments_reached(network, name)
        for work in (*call, *work_of(graph.ops, graph))
    ]


def _segments_reached(network: Network, name: str) -> list[tuple[float, Graph]]:
    """Each segment, with the share of samples that get as far as it."""
    exits = network.modes[name].exits
    return [(sum(stop.share for stop in exits[index:]), graph) for index, graph in enumerate(network.segments(name))]


def _passing_bytes(op: Operation, graph: Graph) -> int:
    """What exists only within an operation: the map before a pool, or an activation's input and output as float."""
    if isinstance(op, (Conv, AddLabel)) and op.pool != (1, 1):
        return math.prod(op.pool) * _tensor_bytes(op.output, graph)
    return 8 * graph.extents[op.output].size if isinstance(op, Activation) and graph.is_quantized(op.output) else 0


def _tensor_bytes(name: str, graph: Graph) -> int:
    return graph.extents[name].size * (1 if graph.is_quantized(name) else 4)
