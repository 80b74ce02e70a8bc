"""A network's operations as the work from which their time is estimated."""

from collections.abc import Iterable

from ffboards.latency import Work
from ffruntime.graph.network import Graph
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool

STEPS_PER_VALUE = 2  # an operation without weights loads and converts each value, then computes with it


def work_of(ops: Iterable[Operation], graph: Graph) -> list[Work]:
    return [_work(op, graph) for op in ops]


def _work(op: Operation, graph: Graph) -> Work:
    source, output = graph.extents[op.inputs[0]], graph.extents[op.output]
    macs = op.macs(source, graph.parameters)
    whole_numbers = (
        graph.is_quantized(op.output) if op.integer else isinstance(op, Mean) and graph.is_quantized(op.inputs[0])
    )
    precision = "int8" if whole_numbers else "float"
    if isinstance(op, Conv):
        depthwise = 1 < op.groups == source.shape[-1]
        return Work(macs, depthwise or op.unpooled(source, graph.parameters)[:2] == (1, 1), precision)
    if isinstance(op, Pool):
        return Work(op.area * output.size, True, precision)
    return Work(macs or STEPS_PER_VALUE * max(source.size * output.rows // source.rows, output.size), True, precision)
