"""Readouts for the layers of any float network, from sums over one pass through it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ffruntime.graph.class_statistics import ClassStatistics, LinearMap
from ffruntime.graph.exits import fit_gain
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import Layer, Loss, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import UNBOUNDED
from fftrain.models.draft import tensor_name

SHRINKAGES = (1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)
MOST_FEATURES = 4096  # of a whole map: their covariance takes 130 MB, and seconds to solve
MOST_ENERGIES = 1024  # a layer with more has enough in its means
RATE_SCALE = 0.25  # of a device's steps on a layer: the blocks after it were trained together with it, and rely on it


class Choice(NamedTuple):
    """How to make a readout from the statistics of a tensor, and the validation loss that this gave."""

    loss: float
    features: str
    shrinkage: float
    gain: float

    def readout(self, statistics: ClassStatistics, task: Task) -> LinearMap:
        weight, bias = next(_fits(statistics, task, [self.shrinkage]))
        return LinearMap(weight * np.float32(self.gain), bias * np.float32(self.gain))


def with_features(backbone: Network, flattened: bool) -> tuple[Network, list[list[str]]]:
    """The tensors that each layer's readout may take, and the network with the operations that make them.

    They are the means of a layer's channels or, if it has few, their energies on a grid. If the network's own
    classifier `flattened` the last map, places matter there, so that map is taken whole.
    """
    layers, features = [], []
    for number, layer in enumerate(backbone.layers, 1):
        extent = backbone.extents[layer.output]
        whole = flattened and layer is backbone.layers[-1] and extent.size <= MOST_FEATURES
        source = layer.output if whole else _last_rectified(backbone, layer)
        pooling: tuple[Operation, ...] = ()
        if not whole and extent.shape[:2] != (1, 1):
            energy = Energy(tensor_name(number, "energy"), (source,))
            few = energy.extent(backbone.extents[source], {}).size <= MOST_ENERGIES
            pooling = (Mean(tensor_name(number, "features"), (source,)), *[energy] * few)
        layers.append(replace(layer, ops=layer.ops + pooling))
        features.append([op.output for op in pooling] or [source])
    return replace(backbone, layers=tuple(layers)), features


def _last_rectified(network: Network, layer: Layer) -> str:
    """An inverted residual ends narrow and linear. The means of the wide activity inside it tell far more."""
    sides = network.extents[layer.output].shape[:2]
    rectified = (op.output for op in reversed(layer.ops) if isinstance(op, Activation) or op.bounds != UNBOUNDED)
    return next((name for name in rectified if network.extents[name].shape[:2] == sides), layer.output)


def statistics_of(features: np.ndarray, y: np.ndarray, task: Task) -> ClassStatistics:
    """`y` holds class indices, or standardised values."""
    return ClassStatistics.of(features, y, task.outputs) if task.classifies else ClassStatistics.of_numbers(features, y)


def choices(statistics: ClassStatistics, task: Task, name: str, features: np.ndarray, y: np.ndarray) -> list[Choice]:
    """One per shrinkage, judged on validation samples. They also set a classifier's scale, to log-probabilities."""
    scores = (fit(features) for fit in _fits(statistics, task, SHRINKAGES))
    judged = (fit_gain(each, y) if task.classifies else (1.0, error_of(each, y)) for each in scores)
    return [Choice(loss, name, shrinkage, gain) for shrinkage, (gain, loss) in zip(SHRINKAGES, judged, strict=True)]


def _fits(statistics: ClassStatistics, task: Task, shrinkages: Sequence[float]) -> Iterator[LinearMap]:
    return statistics.discriminants(shrinkages) if task.classifies else statistics.regressions(task.outputs, shrinkages)


def with_readouts(pooled: Network, readouts: Mapping[str, LinearMap]) -> Network:
    """`readouts` has one per layer, by the tensor that it takes. Features that none takes are left out."""
    network = pooled
    for number, (layer, (features, readout)) in enumerate(zip(pooled.layers, readouts.items(), strict=True), 1):
        ops = pooled.graph([layer.output, features], given=[layer.input]).ops
        network = with_readout(network, number, (*ops, Linear(tensor_name(number, "scores"), (features,))), readout)
    return network


def with_readout(network: Network, number: int, ops: tuple[Operation, ...], readout: LinearMap) -> Network:
    """The network with these operations for a layer. The last is the linear map to its scores."""
    scores, layers = ops[-1], list(network.layers)
    loss = Loss(
        "cross-entropy" if network.task.classifies else "squared-error", scores.output, {"rate_scale": RATE_SCALE}
    )
    layers[number - 1] = replace(layers[number - 1], ops=ops, readouts={"scores": scores.output}, loss=loss)
    parameters = {**network.parameters, scores.key("weight"): readout.weight, scores.key("bias"): readout.bias}
    return replace(network, layers=tuple(layers), parameters=parameters)


def without_readouts(network: Network) -> tuple[Layer, ...]:
    return tuple(
        Layer(layer.input, layer.output, network.graph([layer.output], given=[layer.input]).ops)
        for layer in network.layers
    )


def parameters_in_use(network: Network) -> Mapping[str, np.ndarray]:
    owners = {"target", *(op.output for op in network.ops)}
    return {name: array for name, array in network.parameters.items() if name.rpartition(".")[0] in owners}
