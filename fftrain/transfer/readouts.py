"""Readouts for the layers of any float network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ffruntime.data import Samples
from ffruntime.graph.network import Layer, Loss, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.join import Join
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.tensors import UNBOUNDED
from fftrain.models.blocks import Standardize
from fftrain.models.spec import tensor_name
from fftrain.transfer.linear import LinearMap

MOST_FEATURES = 4096  # of a whole map: their covariance takes 130 MB, and seconds to solve
WIDEST = 1280  # features that are quick to fit fold by fold
MOST_ENERGIES = 1024  # a layer with more has enough in its means
RATE_SCALE = 0.25  # of a device's steps on a layer: the blocks after it were trained together with it, and rely on it


def with_features(backbone: Network, flattened: bool) -> tuple[Network, list[list[str]]]:
    """The tensors that each layer's readout may take, the smallest first, and the network with what makes them.

    They are the means of a layer's channels; those both before and after its depthwise convolution, whose difference
    shows texture; or, if it has few channels, their energies on a grid. If the network's own classifier `flattened`
    the last map, places matter there, so that map is taken whole.
    """
    layers, features = [], []
    for number, layer in enumerate(backbone.layers, 1):
        extent = backbone.extents[layer.output]
        whole = flattened and layer is backbone.layers[-1] and extent.size <= MOST_FEATURES
        source = layer.output if whole else _last_rectified(backbone, layer)
        if whole or extent.shape[:2] == (1, 1):
            layers.append(layer)
            features.append([source])
            continue
        mean = Mean(tensor_name(number, "features"), (source,))
        energy = Energy(tensor_name(number, "energy"), (source,))
        ops: list[Operation] = [mean]
        names = [mean.output]
        if (filtered := _before_depthwise(backbone, layer, source)) and 2 * backbone.extents[source].shape[2] <= WIDEST:
            before = Mean(tensor_name(number, "unfiltered"), (filtered,))
            ops += [before, Join(tensor_name(number, "joined"), (before.output, mean.output))]
            names.append(ops[-1].output)
        if energy.extent(backbone.extents[source], {}).size <= MOST_ENERGIES:
            ops.append(energy)
            names.append(energy.output)
        layers.append(replace(layer, ops=(*layer.ops, *ops)))
        features.append(names)
    return replace(backbone, layers=tuple(layers)), features


def _last_rectified(network: Network, layer: Layer) -> str:
    """An inverted residual ends narrow and linear. The means of the wide activity inside it tell far more."""
    sides = network.extents[layer.output].shape[:2]
    rectified = (op.output for op in reversed(layer.ops) if isinstance(op, Activation) or op.bounds != UNBOUNDED)
    return next((name for name in rectified if network.extents[name].shape[:2] == sides), layer.output)


def _before_depthwise(network: Network, layer: Layer, tensor: str) -> str | None:
    """What a depthwise convolution made the tensor from, if that is inside the layer."""
    op = layer.maker(tensor)
    depthwise = isinstance(op, Conv) and op.groups == network.extents[tensor].shape[2] > 1
    same = network.extents[op.inputs[0]].shape[-1] == network.extents[tensor].shape[-1]
    return op.inputs[0] if depthwise and same and op.inputs[0] != layer.input else None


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


def with_blank_readouts(pooled: Network, features: Sequence[str]) -> Network:
    """They take all the room that fitted ones do, and need no work."""
    zeros = {name: np.zeros((pooled.task.outputs, pooled.extents[name].size), np.float32) for name in features}
    return with_readouts(pooled, {name: LinearMap(weight, weight[:, 0]) for name, weight in zeros.items()})


def first_layers(network: Network, count: int | None) -> Network:
    network = replace(network, layers=network.layers[:count])
    return replace(network, parameters=parameters_in_use(network))


def for_targets(network: Network, train: Samples) -> Network:
    """With what turns a regressor's standardised scores into the targets' units."""
    if network.task.classifies:
        return network
    targets = Standardize(network.task.outputs)
    targets.fit(np.asarray(train.y))
    units = {"target.gain": targets.deviation.numpy(), "target.offset": targets.offset.numpy()}
    return replace(network, parameters={**network.parameters, **units})


def without_readouts(network: Network) -> tuple[Layer, ...]:
    return tuple(
        Layer(layer.input, layer.output, network.graph([layer.output], given=[layer.input]).ops)
        for layer in network.layers
    )


def parameters_in_use(network: Network) -> Mapping[str, np.ndarray]:
    owners = {"target", *(op.output for op in network.ops)}
    return {name: array for name, array in network.parameters.items() if name.rpartition(".")[0] in owners}
