"""A forecasting network in float, on one standardised window, with as few calls into numpy as can be."""

import math
from dataclasses import replace
from typing import Callable

import numpy as np

from ffruntime.graph import ops
from ffruntime.graph.network import Network, tensor_name
from ffruntime.graph.quantize import dequantize
from ffruntime.graph.reference import apply

MOST_FEATURES = 256  # a filter's time and memory go with the square of this


class Layers:
    """Calling it gives, for each layer with a decoder, the features that the decoder reads.

    `decoders` has each one's weight and bias, by the layer's number, in the standard units of the first column.
    """

    def __init__(self, network: Network) -> None:
        self.network = network = dequantize(network)
        self.arrays = {name: array.astype(np.float64) for name, array in network.arrays.items()}
        standard = network.ops[0]
        self.gain, self.offset = standard.array(self.arrays, "gain"), standard.array(self.arrays, "offset")
        self.source = standard.output
        self.target_gain = self.arrays["target.gain"] * self.gain[0]
        self.target_offset = self.arrays["target.offset"] * self.gain[0] + self.offset[0]
        self.decoders: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        read = []
        for number, layer in enumerate(network.layers, 1):
            for op in layer.ops:
                if op.output == tensor_name(number, "scores"):
                    weight, bias, source = op.array(self.arrays, "weight"), op.array(self.arrays, "bias"), op.inputs[0]
                    if weight.shape[1] > MOST_FEATURES:  # so wide a decoder stays as it is, and its answer is corrected
                        weight, bias, source = np.eye(len(bias)), 0 * bias, op.output
                    gain = self.target_gain
                    self.decoders[number] = weight * gain[:, None], bias * gain + self.target_offset
                    read.append(source)
        graph = network.graph(read, given=[self.source])
        # A layer's decoder and the next layer may normalise the same activity. Once is enough.
        places, known = {self.source: 0}, {}
        self._steps: list[tuple[Callable[[np.ndarray], np.ndarray], int]] = []
        for op in graph.ops:
            key = replace(op, output="") if isinstance(op, ops.Normalize) else op
            if key not in known:
                self._steps.append((self._compile(op, graph.extents[op.inputs[0]].shape), places[op.inputs[0]]))
                known[key] = len(self._steps)
            places[op.output] = known[key]
        self._read = [places[name] for name in read]

    def __call__(self, window: np.ndarray) -> list[np.ndarray]:  # [rows, columns]
        tensors = [window.ravel()]
        for step, source in self._steps:
            tensors.append(step(tensors[source]))
        return [tensors[place] for place in self._read]

    def _compile(self, op: ops.Op, shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        if isinstance(op, ops.Conv) and op.flatten and not op.relu:
            weight, bias = op.array(self.arrays, "weight")[:, 0, 0], op.array(self.arrays, "bias")
            return lambda x: weight.dot(x) + bias
        if isinstance(op, ops.Normalize) and op.relu:
            return lambda x: np.maximum(x, 0.0) / math.sqrt(x.dot(x) / len(x) + ops.NORM_EPSILON)
        return lambda x: apply(op, [x.reshape(1, *shape)], self.arrays).ravel()
