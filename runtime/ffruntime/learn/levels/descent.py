"""The levels `readout` and `layers`: gradient descent in steps of a set length, which needs no optimiser state."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Optional

import numpy as np

from ffruntime.data.disk_array import DiskArray
from ffruntime.graph.calibrate import Moments
from ffruntime.graph.network import Graph, Network
from ffruntime.graph.ops import Operation, readers
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.tape import Tape
from ffruntime.graph.tensors import Tensors
from ffruntime.graph.windows import Pair, Places
from ffruntime.learn.activations import CONTRASTED, NEUTRAL, ActivationCache
from ffruntime.learn.context import in_batches
from ffruntime.learn.levels.losses import Targets, local_gradients, tensors_read
from ffruntime.learn.levels.stats import seen_ranges
from ffruntime.learn.memory import BATCH, LAYERS, READOUT
from ffruntime.learn.requantize import in_float, with_layer
from ffruntime.learn.samples import MOST_JUDGED

# The length of the first step, as a share of the weights' norm, at a batch of 8. It falls to zero.
LAYER_RATE, READOUT_RATE = 0.015, 0.03
BIAS_RATES = {True: 2.0, False: 0.25}  # plain rates, within what the curvature allows: for classes, and for values
SIDE_SEEN = 4  # a step looks at about this many rows and columns of a large map,
COSTLY_MACS = 1_200_000  # and at half the columns if that would still cost more than this a sample


class LayerTrainer:
    """One layer in float, learning from its own loss."""

    def __init__(self, network: Network, number: int) -> None:
        self.network, self.layer = network, network.layers[number - 1]
        self.parameters = in_float(network, self.layer)
        graph = network.graph(tensors_read(self.layer), "given", [self.layer.input])
        self._ops, self._strides = graph.ops, _thinning(graph)
        self._norms = {_keys(op): _norm(op.array(self.parameters, "weight")) for op in self.layer.learners}
        self.random = np.random.default_rng(number)

    def gradients(self, feeds: Tensors, targets: Targets, places: Optional[Mapping[str, Places]] = None) -> Tensors:
        tape = Tape(self._ops, self.parameters, feeds, self.layer.frozen, places)
        return local_gradients(self.network, self.layer, tape, targets, self.random)

    def step(self, feeds: Tensors, targets: Targets, rate: float) -> None:
        draw = int(self.random.integers(1 << 30))
        places = {
            name: (slice(draw % down, None, down), slice(draw // down % across, None, across))
            for name, (down, across) in self._strides.items()
        }
        gradients = self.gradients(feeds, targets, places)
        for (weight, bias), norm in self._norms.items():
            if weight in gradients:
                factor = rate * norm / (_norm(gradients[weight]) + 1e-12)
                _descend(self.parameters, (weight, bias), gradients[weight], gradients[bias], factor)


def train_layer(
    network: Network, cache: ActivationCache, targets: Targets, rows: np.ndarray, rate_scale: float
) -> Network:
    trainer, roles = LayerTrainer(network, cache.number), CONTRASTED if network.takes_labels else NEUTRAL
    assert cache.layer.loss is not None
    rate = rate_scale * LAYER_RATE * cache.layer.loss.options.get("rate_scale", 1.0)
    for batch, share in _schedule(rows, cache.context.batch(LAYERS, cache.number)):
        trainer.step(cache.feeds(network, batch, roles), targets[batch], rate * share)
    return with_layer(
        network, cache.layer, trainer.parameters, seen_ranges(network, cache, trainer.parameters, most=100)
    )


def readouts_of(network: Network) -> dict[Linear, int]:
    """The linear maps to `scores` that some mode uses, each with its layer."""
    terms = {term for mode in network.modes.values() for stop in mode.exits for term in stop.terms}
    return {
        op: number
        for number, layer in enumerate(network.layers, 1)
        for op in layer.learners
        if isinstance(op, Linear) and op.output in terms and op.output == layer.readouts.get("scores")
    }


def train_readouts(
    network: Network,
    cache: ActivationCache,
    targets: Targets,
    rows: np.ndarray,
    numbers: Collection[int],
    rate_scale: float,
) -> Network:
    """Each readout learns from the answer that it is part of: the sum of the terms of the last exit that uses it."""
    parameters, readouts = dict(network.parameters), readouts_of(network)
    by_name = {op.output: op for op in readouts}
    exits = [stop for mode in reversed(network.modes.values()) for stop in mode.exits]
    answers = {term: stop for stop in exits for term in stop.terms if term in by_name}
    for stop in dict.fromkeys(answers.values()):
        terms = [by_name[term] for term in stop.terms]
        learners = [op for op in terms if answers[op.output] == stop and readouts[op] in numbers]
        if not learners:
            continue
        # Steps are taken as if the features were standardised, or a few large ones would take up every step.
        scales = {op: _standardising(cache.features[op], rows) for op in learners}
        norms = {op: _norm(op.array(parameters, "weight") * deviation) for op, (_, deviation) in scales.items()}
        for batch, share in _schedule(rows, min(cache.context.batch(READOUT, readouts[op]) for op in terms)):
            features = {op: cache.features[op][batch] for op in terms}
            total = np.sum([op.apply([x], parameters) for op, x in features.items()], axis=0)
            gradient = targets[batch].gradient(total * np.float32(stop.gain))
            for op, (mean, deviation) in scales.items():
                of_weight = gradient.T @ ((features[op] - mean) / deviation)
                factor = rate_scale * READOUT_RATE * share * norms[op] / (_norm(of_weight) + 1e-12)
                of_weight *= factor / deviation
                of_bias = BIAS_RATES[network.task.classifies] * share / (stop.gain * len(scales)) * gradient.sum(axis=0)
                _descend(parameters, _keys(op), of_weight, of_bias - of_weight @ mean, 1.0)
    return replace(network, parameters=parameters)


def _thinning(graph: Graph) -> dict[str, Pair]:
    """Strides over large maps. A loss that reads only averages over places can be estimated from some of them."""
    strides = {}
    for op in graph.ops:
        if isinstance(op, Conv) and all(reader.averages_places for reader in readers(graph.ops, op.output)):
            height, width, _ = graph.extents[op.output].shape
            down, across = max(height // SIDE_SEEN, 1), max(width // SIDE_SEEN, 1)
            costly = op.macs(graph.extents[op.inputs[0]], graph.parameters) > COSTLY_MACS * down * across
            strides[op.output] = down, across * (2 if costly and width >= SIDE_SEEN else 1)
    return strides


def _standardising(features: DiskArray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and deviation. The latter is widened by a typical one, or rare features would learn noise."""
    moments = Moments()
    for part in in_batches(rows[:MOST_JUDGED], BATCH):
        moments.add(features[part])
    return moments.mean, np.sqrt(moments.variance + moments.variance.mean() + 1e-12)


def _schedule(rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, float]]:
    """Shuffled batches, each with the share of the full rate that it gets."""
    order = np.random.default_rng(0).permutation(rows)
    for index, batch in enumerate(in_batches(order, size)):
        yield batch, math.sqrt(len(batch) / BATCH) * (1 - index * size / len(order))


def _keys(op: Operation) -> tuple[str, str]:
    return op.key("weight"), op.key("bias")


def _descend(
    parameters: Tensors, keys: tuple[str, str], of_weight: np.ndarray, of_bias: np.ndarray, factor: float
) -> None:
    """`of_weight` becomes the new weights, which saves a copy and leaves the old ones alone."""
    weight, bias = keys
    of_weight *= -factor
    of_weight += parameters[weight]
    parameters[weight], parameters[bias] = of_weight, parameters[bias] - factor * of_bias


def _norm(array: np.ndarray) -> float:
    return math.sqrt(np.vdot(array, array))
