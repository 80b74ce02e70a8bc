"""What can be counted from a network alone: shapes, bytes and arithmetic, per layer and per mode."""

from collections.abc import Iterable

from ffboards import Board
from ffboards.latency import Work
from ffexport.profile_record import LayerShape, ModeCost
from ffruntime.graph.exits import CALL_MACS
from ffruntime.graph.network import ONE_PASS, Graph, Network, tensor_name
from ffruntime.graph.ops import AddLabel, Conv, Op

STEPS_PER_VALUE = 2  # an operation without weights loads and converts each value, then computes with it


def precision_of(network: Network) -> str:
    return "int8" if any(name.endswith(".weight_scale") for name in network.arrays) else "float"


def layer_shapes(network: Network) -> tuple[LayerShape, ...]:
    (graph,) = network.segments(ONE_PASS)
    shapes = []
    for number, layer in enumerate(network.layers, 1):
        prefixes = tuple(f"{op.output}." for op in layer.ops)
        run = one_pass_ops(network, graph, number)
        shapes.append(
            LayerShape(
                description=_describe(layer.ops, graph),
                output=graph.extents[tensor_name(number, "activity")].shape,
                macs=sum(op.macs(graph.extents[op.inputs[0]], graph.arrays) for op in run),
                weight_bytes=sum(array.nbytes for name, array in network.arrays.items() if name.startswith(prefixes)),
                activation_bytes=max((_bytes_in_use(op, graph) for op in run), default=0),
            )
        )
    return tuple(shapes)


def one_pass_ops(network: Network, graph: Graph, number: int) -> list[Op]:
    """The operations of one layer that the one-pass graph runs."""
    own = {op.output for op in network.layers[number - 1].ops}
    return [op for op in graph.ops if op.output in own]


def mode_cost(network: Network, name: str) -> ModeCost:
    mode = network.modes[name]
    mean_macs = sum(share * graph.macs for share, graph in _segments_reached(network, name))
    return ModeCost(mean_macs, mode.error, {stop.layer: stop.share for stop in mode.exits}, mode.curve)


def mode_work(network: Network, name: str, board: Board) -> list[Work]:
    """The mean work for one sample."""
    call = [] if board.is_microcontroller else [Work(CALL_MACS)]
    return [
        work._replace(macs=share * work.macs)
        for share, graph in _segments_reached(network, name)
        for work in (*call, *work_of(graph.ops, graph))
    ]


def work_of(ops: Iterable[Op], graph: Graph) -> list[Work]:
    return [_work(op, graph) for op in ops]


def _segments_reached(network: Network, name: str) -> list[tuple[float, Graph]]:
    """Each segment, with the share of samples that get as far as it."""
    exits = network.modes[name].exits
    return [(sum(stop.share for stop in exits[index:]), graph) for index, graph in enumerate(network.segments(name))]


def _work(op: Op, graph: Graph) -> Work:
    source, output = graph.extents[op.inputs[0]], graph.extents[op.output]
    macs = op.macs(source, graph.arrays)
    if isinstance(op, Conv):
        dense = op.unpooled(source, graph.arrays)[:2] == (1, 1)
        return Work(macs, dense, "int8" if graph.is_quantized(op.output) else "float")
    return Work(macs or STEPS_PER_VALUE * max(source.size * output.rows // source.rows, output.size), True, "float")


def _bytes_in_use(op: Op, graph: Graph) -> int:
    """Input and output at once, and the map before the pool, which the Linux engines hold."""
    sizes = {name: graph.extents[name].size for name in (*op.inputs, op.output)}
    if isinstance(op, (Conv, AddLabel)) and op.pool != (1, 1):
        sizes[op.output] *= 1 + op.pool[0] * op.pool[1]
    return sum(size * (1 if graph.is_quantized(name) else 4) for name, size in sizes.items())


def _describe(ops: tuple[Op, ...], graph: Graph) -> str:
    words = []
    for op in ops:
        if isinstance(op, Conv):
            _, height, width, _ = op.array(graph.arrays, "weight").shape
            words.append("dense" if op.flatten else f"conv {height}x{width}")
        if isinstance(op, (Conv, AddLabel)) and op.pool != (1, 1):
            words.append("pool")
    return ", ".join(words)
