"""How much RAM each level of learning takes, beside what predicting takes."""

from typing import Optional

import numpy as np

from ffruntime.graph.network import Network
from ffruntime.graph.ops import Linear
from ffruntime.learn.requantize import convolution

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
    conv = convolution(network, number)
    weight = conv.array(graph.arrays, "weight")
    height, width, channels = conv.unpooled(graph.extents[conv.inputs[0]], graph.arrays)
    patches, unpooled = height * width * weight[0].size, height * width * channels
    tensors = sum(graph.extents[name].size for name in {*graph.inputs, *(op.output for op in graph.ops)})
    linears = [op for op in layer.ops if isinstance(op, Linear)]
    readouts = sum(op.array(graph.arrays, "weight").size for op in linears)
    features = sum(graph.extents[op.inputs[0]].size for op in linears)
    covariance = np.size(graph.arrays.get(f"{conv.output}.covariance", ()))
    rows = batch * (2 if network.takes_labels else 1)
    forward = rows * (patches + unpooled + 2 * tensors)
    return {
        STATS: FLOAT * (3 * weight.size + max(forward, MATRICES * covariance)),
        READOUT: FLOAT * (3 * readouts + tensors + 2 * batch * features),
        LAYERS: FLOAT * (4 * (weight.size + readouts) + forward + rows * (unpooled * 3 // 2 + tensors)),
    }
