"""Bias correction. Rounding shifts each channel's mean, and in a deep network those shifts add up."""

from dataclasses import replace

import numpy as np
import torch

from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import Ranges, dequantize, quantize
from ffruntime.graph.tensors import Tensors
from fftrain.models.torch_ops import rounded, run_in_torch, weights_of

MOST_VALUES = 2**25  # in one tensor, since all the samples go through together


def corrected_biases(network: Network, ranges: Ranges, x: np.ndarray) -> Tensors:
    """Biases with which each channel has the same mean as int8 as in float, behind those that are already put right."""
    int8 = quantize(network, ranges)
    held, biases = dequantize(int8).parameters, Tensors()
    most = max(MOST_VALUES // max(extent.size for extent in network.extents.values()), 8)
    real = torch.from_numpy(network.real(INPUT, np.array(x[:: -(-len(x) // most)])))
    exact, coarse = {INPUT: real}, {INPUT: real}
    last_readers = {name: op for op in network.ops for name in op.inputs}
    for op in network.ops:
        linear = replace(op, activation="none") if isinstance(op, Conv) else op
        wanted, found = (
            run_in_torch(linear, [tensors[name] for name in op.inputs], weights_of(op, parameters))
            for tensors, parameters in ((exact, network.parameters), (coarse, held))
        )
        if op.trainable:
            shift = (wanted - found).flatten(0, -2).mean(dim=0)
            biases[op.key("bias")] = op.array(held, "bias") + shift.numpy()
            wanted, found = wanted.clamp_(*op.bounds), found.add_(shift).clamp_(*op.bounds)
        exact[op.output], coarse[op.output] = wanted, rounded(found, int8.quantization.get(op.output))
        for name in [name for name in exact if last_readers.get(name, op) is op]:
            del exact[name], coarse[name]
    return biases
