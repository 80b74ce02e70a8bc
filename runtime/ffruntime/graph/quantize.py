"""Between a float network and its int8 form, whole or some layers at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Optional

import numpy as np

from ffruntime.graph.network import Layer, Network
from ffruntime.graph.ops import readers
from ffruntime.graph.tensors import UNBOUNDED, Quantization, Range

Ranges = Mapping[str, Range]


def int8_tensors(layers: Sequence[Layer]) -> list[str]:
    """The tensors that need a range: those around each integer operation, and each layer's output."""
    ops = [op for layer in layers for op in layer.ops]
    around = {name for op in ops if op.integer for name in (*op.inputs, op.output)}
    return [op.output for op in ops if op.output in around or any(op.output == layer.output for layer in layers)]


def quantize(network: Network, ranges: Ranges, layers: Optional[Sequence[Layer]] = None) -> Network:
    """The network with these layers, which are float, as int8. By default, all of them."""
    if not network.has_integer_form:
        return network
    parameters, quantization = dict(network.parameters), dict(network.quantization)
    for layer in network.layers if layers is None else layers:
        makers = {op.output: op for op in layer.ops}
        for name in int8_tensors([layer]):
            needed = np.clip(ranges[name], *makers[name].bounds).clip(*_domain(layer, name))
            quantization[name] = Quantization.covering(*needed.tolist())
        free = {name for name, op in makers.items() if op.rescalable and len(readers(layer.ops, name)) == 1}
        for op in layer.ops:
            allowed = {op.output} | (free - {layer.output})
            wanted = op.scales(network.extents[op.inputs[0]], parameters, quantization)
            quantization |= {name: new for name, new in wanted.items() if name in allowed}
        for op in layer.ops:
            parameters |= op.quantized(parameters, quantization)
    return replace(network, parameters=parameters, quantization=quantization)


def dequantize(network: Network, layers: Optional[Sequence[Layer]] = None) -> Network:
    """The network with these layers as the float ones that they stand for. By default, all of them."""
    parameters, quantization = dict(network.parameters), dict(network.quantization)
    for op in (op for layer in (network.layers if layers is None else layers) for op in layer.ops):
        for name in map(op.key, ("weight", "bias")):
            if (unit := parameters.pop(f"{name}_scale", None)) is not None:
                parameters[name] = parameters[name].astype(np.float32) * unit.reshape(
                    -1, *[1] * (parameters[name].ndim - 1)
                )
        quantization.pop(op.output, None)
    return replace(network, parameters=parameters, quantization=quantization)


def _domain(layer: Layer, name: str) -> Range:
    """All that the readers of a tensor can tell apart. Later layers may read anything of the output."""
    domains = [UNBOUNDED] if name == layer.output else [op.domain for op in readers(layer.ops, name)] or [UNBOUNDED]
    return min(low for low, _ in domains), max(high for _, high in domains)
