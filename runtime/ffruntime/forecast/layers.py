"""A forecasting network in float, on one standardised window, with as few calls into numpy as can be."""

import math
from dataclasses import replace
from typing import Callable

import numpy as np

from ffruntime.graph.network import Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.normalize import EPSILON, Normalize
from ffruntime.graph.quantize import dequantize

MOST_FEATURES = 256  # a filter's time and memory go with the square of this

Step = Callable[[list[np.ndarray]], np.ndarray]  # from the flat tensors so far to the next


class Layers:
    """Calling it gives, for each layer with a decoder, the features that the decoder reads.

    `decoders` has each one's weight and bias, by the layer's number, in the standard units of the first column.
    They give values or, where the task is `from_last`, changes.
    """

    def __init__(self, network: Network) -> None:
        self.network = network = dequantize(network)
        self.parameters = {name: array.astype(np.float64) for name, array in network.parameters.items()}
        standard = network.ops[0]
        self.gain, self.offset = standard.array(self.parameters, "gain"), standard.array(self.parameters, "offset")
        self.source = standard.output
        self.target_gain = self.parameters["target.gain"] * self.gain[0]
        self.target_offset = self.parameters["target.offset"] * self.gain[0]
        if not network.task.from_last:
            self.target_offset += self.offset[0]
        self.decoders: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        read = []
        for number, layer in enumerate(network.layers, 1):
            for op in layer.ops:
                if op.output == layer.readouts.get("scores"):
                    weight, bias, source = (
                        op.array(self.parameters, "weight"),
                        op.array(self.parameters, "bias"),
                        op.inputs[0],
                    )
                    if weight.shape[1] > MOST_FEATURES:  # so wide a decoder stays as it is, and its answer is corrected
                        weight, bias, source = np.eye(len(bias)), 0 * bias, op.output
                    gain = self.target_gain
                    self.decoders[number] = weight * gain[:, None], bias * gain + self.target_offset
                    read.append(source)
        graph = network.graph(read, given=[self.source])
        # A layer's decoder and the next layer may normalise the same activity. Once is enough.
        places, known = {self.source: 0}, {}
        self._steps: list[Step] = []
        for op in graph.ops:
            key = replace(op, output="") if isinstance(op, Normalize) else op
            if key not in known:
                self._steps.append(self._compile(op, [places[name] for name in op.inputs]))
                known[key] = len(self._steps)
            places[op.output] = known[key]
        self._read = [places[name] for name in read]

    def __call__(self, window: np.ndarray) -> list[np.ndarray]:  # [rows, columns]
        tensors = [window.ravel()]
        for step in self._steps:
            tensors.append(step(tensors))
        return [tensors[place] for place in self._read]

    def _compile(self, op: Operation, places: list[int]) -> Step:
        first, shapes = places[0], [self.network.extents[name].shape for name in op.inputs]
        if isinstance(op, Conv) and op.flatten and op.activation == "none":
            weight, bias = op.array(self.parameters, "weight")[:, 0, 0], op.array(self.parameters, "bias")
            return lambda made: weight.dot(made[first]) + bias
        if isinstance(op, Normalize) and op.relu:
            return lambda made: np.maximum(x := made[first], 0.0) / math.sqrt(x.dot(x) / len(x) + EPSILON)
        return lambda made: op.apply(
            [made[at].reshape(1, *shape) for at, shape in zip(places, shapes)], self.parameters
        ).ravel()
