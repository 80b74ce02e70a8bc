"""How much RAM each level of learning takes, beside what predicting takes."""

from typing import Optional

import numpy as np

from ffruntime.graph.network import Network
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.linear import Linear

STATS, READOUT, LAYERS = LEVELS = ("stats", "readout", "layers")
BATCH = 8
FLOAT = 4
MATRICES = 28  # matching a covariance holds 14 of its size, in float64


def training_bytes(network: Network, batch: int = BATCH) -> dict[str, tuple[int, ...]]:
    """By level, the bytes of arrays that are live while each layer learns. Empty if the network cannot learn."""
    if not can_learn(network):
        return {}
    sizes = [_layer_bytes(network, number, batch) for number in range(1, len(network.layers) + 1)]
    return {level: tuple(size[level] for size in sizes) for level in LEVELS}


def can_learn(network: Network) -> bool:
    return any(layer.loss for layer in network.layers)


def batch_within(network: Network, level: str, number: int, cap: Optional[float]) -> int:
    """The largest batch at which a layer learns within `cap` bytes, or 0."""
    fitting = (
        batch for batch in range(BATCH, 0, -1) if cap is None or _layer_bytes(network, number, batch)[level] <= cap
    )
    return next(fitting, 0)


def _layer_bytes(network: Network, number: int, batch: int) -> dict[str, int]:
    graph, layer = network.layer_graph(number), network.layers[number - 1]
    weights = patches = unpooled = covariance = 0
    for conv in (op for op in layer.ops if isinstance(op, Conv)):
        weight = conv.array(graph.parameters, "weight")
        height, width, channels = conv.unpooled(graph.extents[conv.inputs[0]], graph.parameters)
        seen = weight[0].size if conv.groups == 1 else weight.shape[3] * conv.groups  # groups go a tap at a time
        weights, patches, unpooled = (
            weights + weight.size,
            patches + height * width * seen,
            unpooled + height * width * channels,
        )
        covariance = max(covariance, np.size(network.statistics.get(conv.key("covariance"), ())))
    tensors = sum(graph.extents[name].size for name in {*graph.inputs, *(op.output for op in graph.ops)})
    linears = [op for op in layer.ops if isinstance(op, Linear)]
    readouts = sum(op.array(graph.parameters, "weight").size for op in linears)
    features = sum(graph.extents[op.inputs[0]].size for op in linears)
    rows = batch * (2 if network.takes_labels else 1)
    forward = rows * (patches + unpooled + 2 * tensors)
    return {
        STATS: FLOAT * (3 * weights + max(forward, MATRICES * covariance)),
        READOUT: FLOAT * (3 * readouts + tensors + 2 * batch * features),
        LAYERS: FLOAT * (4 * (weights + readouts) + forward + rows * (unpooled * 3 // 2 + tensors)),
    }
