"""A graph in numpy. The engines and the C library are held to these results."""

from ffruntime.graph.network import Graph
from ffruntime.graph.tensors import Arrays, Tensors


def execute(graph: Graph, feeds: Arrays) -> Tensors:
    """Every tensor of the graph, as stored, for a batch: [samples * rows, *shape]."""
    tensors = {name: feeds[name] for name in graph.inputs}
    for op in graph.ops:
        result = op.run([tensors[name] for name in op.inputs], graph.parameters, graph.quantization)
        tensors[op.output] = result.reshape(-1, *graph.extents[op.output].shape)
    return tensors
