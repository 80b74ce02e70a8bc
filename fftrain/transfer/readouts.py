"""Readouts for the layers of any float network, from sums over one pass through it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ffruntime.graph.class_statistics import ClassStatistics, LinearMap
from ffruntime.graph.exits import fit_gain
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import Layer, Loss, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.task import Task
from fftrain.models.draft import tensor_name

SHRINKAGES = (1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)


def with_pooling(network: Network) -> Network:
    """Each layer with one more operation at its end, which gives the features that its readout takes."""
    layers = [
        replace(layer, ops=(*layer.ops, Mean(tensor_name(number, "features"), (layer.output,))))
        for number, layer in enumerate(network.layers, 1)
    ]
    return replace(network, layers=tuple(layers))


def statistics_of(features: np.ndarray, y: np.ndarray, task: Task) -> ClassStatistics:
    """`y` holds class indices, or standardised values."""
    return ClassStatistics.of(features, y, task.outputs) if task.classifies else ClassStatistics.of_numbers(features, y)


def best_readout(statistics: ClassStatistics, task: Task, features: np.ndarray, y: np.ndarray) -> LinearMap:
    """Validation samples choose the shrinkage. They also set a classifier's scale, to that of log-probabilities."""
    if not task.classifies:
        return min(statistics.regressions(task.outputs, SHRINKAGES), key=lambda fit: error_of(fit(features), y))
    fits = ((fit, *fit_gain(fit(features), y)) for fit in statistics.discriminants(SHRINKAGES))
    (weight, bias), gain, _ = min(fits, key=lambda fit: fit[2])
    return LinearMap(weight * np.float32(gain), bias * np.float32(gain))


def with_readouts(pooled: Network, readouts: Iterable[LinearMap]) -> Network:
    network = pooled
    for number, (layer, readout) in enumerate(zip(pooled.layers, readouts, strict=True), 1):
        linear = Linear(tensor_name(number, "scores"), (layer.ops[-1].output,))
        network = with_readout(network, number, (*layer.ops, linear), readout)
    return network


def with_readout(network: Network, number: int, ops: tuple[Operation, ...], readout: LinearMap) -> Network:
    """The network with these operations for a layer. The last is the linear map to its scores."""
    scores, layers = ops[-1], list(network.layers)
    loss = Loss("cross-entropy" if network.task.classifies else "squared-error", scores.output)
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
