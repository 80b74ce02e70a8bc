"""A network that is being changed: one layer at a time in float, the others as they are on the engine."""

from dataclasses import replace

import numpy as np

from ffruntime.graph.network import Layer, Network
from ffruntime.graph.quantize import Ranges, dequantize, int8_tensors, quantize
from ffruntime.graph.tensors import Arrays, Range, Tensors

WIDEST_MARGIN = 3.0  # a few samples miss the extremes, so a range may stay this much wider than what they show


def in_float(network: Network, layer: Layer) -> Tensors:
    """The network's parameters, with one layer's in float. They are shared: replace them, do not write to them."""
    return dict(dequantize(network, [layer]).parameters)


def with_layer(network: Network, layer: Layer, parameters: Arrays, seen: Ranges) -> Network:
    """The network with a layer's float parameters put back, and with ranges that cover the values `seen`."""
    if network.precision == "float":
        return replace(network, parameters=parameters)
    ranges = {name: _covering(old, seen[name]) for name, old in ranges_of(network, layer).items()}
    changed = quantize(replace(network, parameters=parameters), ranges, [layer])
    for later in network.layers:  # an integer bias is in units of its input's scale
        if changed.quantization.get(later.input) != network.quantization.get(later.input):
            changed = quantize(dequantize(changed, [later]), ranges_of(changed, later), [later])
    return changed


def rounded(network: Network, layer: Layer, parameters: Arrays) -> Tensors:
    """A layer's float parameters, with the values that int8 can hold."""
    if network.precision == "float":
        return dict(parameters)
    return in_float(quantize(replace(network, parameters=parameters), ranges_of(network, layer), [layer]), layer)


def blend(start: Network, end: Network, share: float) -> Network:
    """The network that lies `share` of the way from `start` to `end`, with ranges that hold both."""
    if share == 1:
        return end
    result = start
    for layer in start.layers:
        moved = [
            op
            for op in layer.learners
            if op.array(start.parameters, "weight") is not op.array(end.parameters, "weight")
        ]
        body_moved = any(op.integer for op in moved)
        old, new = (in_float(network, layer) if body_moved else network.parameters for network in (start, end))
        names = [op.key(role) for op in moved for role in ("weight", "bias")]
        between = {name: old[name] + np.float32(share) * (new[name] - old[name]) for name in names}
        if body_moved:
            ranges = ranges_of(start, layer), ranges_of(end, layer)
            both = {name: (min(r[name][0] for r in ranges), max(r[name][1] for r in ranges)) for name in ranges[0]}
            result = with_layer(result, layer, in_float(result, layer) | between, both)
        else:
            result = replace(result, parameters={**result.parameters, **between})
    return result


def ranges_of(network: Network, layer: Layer) -> Ranges:
    return {name: network.quantization[name].range for name in int8_tensors([layer]) if name in network.quantization}


def _covering(old: Range, seen: Range) -> Range:
    low, high = min(seen[0], 0.0), max(seen[1], 0.0)
    slack = (WIDEST_MARGIN - 1) * (high - low)
    return float(np.clip(old[0], low - slack, low)), float(np.clip(old[1], high, high + slack))
