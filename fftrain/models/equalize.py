"""Rescale a float network's channels so that each fills the one int8 range that its tensor has.

Whatever makes a channel multiplies it by a factor, and whatever reads it divides again. So float results stay the same.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ffruntime.graph.calibrate import Apply, batches, in_numpy, run_unrectified
from ffruntime.graph.network import INPUT, Graph, Network
from ffruntime.graph.ops import Operation, readers
from ffruntime.graph.ops.activation import FUNCTIONS, Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.gate import Gate
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.quantize import int8_tensors
from ffruntime.graph.tensors import Arrays, Tensors

LARGEST_FACTOR = 2.0**12
STEPS_PER_OCTAVE = 16  # factors are rounded down to these, so that doing it all again changes nothing
NEGATIVE_SHARES = np.linspace(0, 1, 33).clip(1e-6, 1 - 1e-6)[:, None]  # of the int8 range, to choose from
SPAN_STEPS = (1, 2, 1 / 2, 4, 1 / 4, 8, 1 / 8)
# A channel that a ReLU or a gate kept shut may open on other data. It keeps room for this share of what lay behind.
ROOM = 1 / 16

Extremes = Tensors  # by tensor, [2, channels]: each channel's least and greatest value


def equalized(network: Network, x: np.ndarray, apply: Apply) -> Network:
    """`x` are the samples that will give the ranges."""
    return _equalized(network, int8_tensors(network.layers), x, apply, 1.0)


def with_equalized_input(network: Network, x: np.ndarray) -> Network:
    """Standardised channels can have very unlike tails, and the longest would leave the others a few steps of int8.

    What a channel gains in steps, its weights lose. Here all of them matter alike, so the two meet halfway.
    """
    first = network.ops[0]
    return _equalized(network, [first.output], x, in_numpy, 0.5) if isinstance(first, Affine) else network


def _equalized(network: Network, tensors: Sequence[str], x: np.ndarray, apply: Apply, strength: float) -> Network:
    extremes, factors = _extremes(network, network.graph(tensors), x, apply), Tensors()
    for group in _free_groups(network):
        if names := sorted(group.intersection(tensors)):
            seen = [extremes[name] / span for name, span in zip(names, _spans(network, names, extremes), strict=True)]
            factors |= dict.fromkeys(group, _factors(np.concatenate(seen)) ** strength)
    for op in network.ops:
        if _has_own_factors(network, op):
            factors[op.inputs[1]] = np.divide(factors.get(op.output, 1), factors.get(op.inputs[0], 1))
    parameters, layers = dict(network.parameters), []
    for layer in network.layers:
        ops = tuple(_rescale(network, op, parameters, factors, extremes) for op in layer.ops)
        layers.append(replace(layer, ops=ops))
    return replace(network, layers=tuple(layers), parameters=parameters)


def by_filter(op: Conv, weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A value per input channel, arranged to broadcast over the weight."""
    return values.reshape(op.groups, 1, 1, -1).repeat(len(weight) // op.groups, axis=0)


def _extremes(network: Network, graph: Graph, x: np.ndarray, apply: Apply) -> Extremes:
    """What int8 must cover. It includes zero."""
    found: Extremes = {}
    for batch in batches(graph, x):
        tensors, unrectified = run_unrectified(graph, network.real(INPUT, batch), apply)
        tensors |= {op.output: values for op, values in unrectified.items()}
        for name, values in tensors.items():
            low, high = found.get(name, (0, 0))
            flat = values.reshape(-1, values.shape[-1])
            found[name] = np.stack([np.minimum(low, flat.min(axis=0)), np.maximum(high, flat.max(axis=0))])
    wanted = dict(found)
    for op in graph.ops:
        behind = found[op.inputs[0] if isinstance(op, Activation | Gate) else op.output]
        room = ROOM * np.abs(behind).max(axis=0) * _passed_on(network, op)
        low, high = found[op.output].clip(*op.bounds)
        wanted[op.output] = np.stack([low, np.maximum(high, room)])
    for op in graph.ops:
        if isinstance(op, Activation) and readers(network.ops, op.inputs[0]) == [op]:
            lowest = FUNCTIONS[op.function].domain[0] / op.gain(network.parameters, "input")
            wanted[op.inputs[0]] = np.maximum(wanted[op.inputs[0]], lowest)
    return wanted


def _passed_on(network: Network, op: Operation) -> np.ndarray | float:
    """From the units of what lies behind an operation's output to the output's own."""
    if isinstance(op, Activation):
        return op.gain(network.parameters, "input") * op.gain(network.parameters, "output")
    maker = next((each for each in network.ops if isinstance(op, Gate) and each.output == op.inputs[1]), None)
    return maker.gain(network.parameters, "output") if isinstance(maker, Activation) else 1.0


def _spans(network: Network, names: Sequence[str], extremes: Extremes) -> np.ndarray:
    """How wide a range each of the tensors that share their factors should have, beside the others.

    Along a row of residual blocks, some channels grow a hundredfold. Were the factors set by the widest tensor alone,
    those would start at less than a step of int8. These spans give the least rounding noise, all told.
    """
    sums = {op.inputs[1]: op.output for op in network.ops if isinstance(op, Add) and op.output in names}
    spans = np.ones(len(names))
    if not sums:
        return spans
    # [tensors, channels]. A branch's noise counts by what it does to the sum.
    widths, signals = (
        np.stack([np.abs(extremes[name]).max(axis=0) for name in each]).astype(np.float64) + 1e-30
        for each in (names, [sums.get(name, name) for name in names])
    )

    def noise(spans: np.ndarray) -> float:
        factors = (spans[:, None] / widths).min(axis=0)
        steps = (widths * factors).max(axis=1, keepdims=True) / 127
        return round(float(np.log(np.square(steps / (signals * factors)).clip(max=1).sum())), 2)

    for index in list(range(len(names))) * 3:
        spans = min((np.where(np.arange(len(names)) == index, spans * step, spans) for step in SPAN_STEPS), key=noise)
    return spans


def _factors(extremes: np.ndarray) -> np.ndarray:
    """The channels share a zero point too. It goes where it leaves them the most bits, all told."""
    widths = np.maximum(-extremes.min(axis=0) / NEGATIVE_SHARES, extremes.max(axis=0) / (1 - NEGATIVE_SHARES)) + 1e-30
    width = widths[np.log(widths).sum(axis=1).argmin()]
    octaves = np.log2(width.max() / width) * (width > width.max() / LARGEST_FACTOR**2)  # less is a dead channel
    return np.minimum(2 ** (np.floor(octaves * STEPS_PER_OCTAVE) / STEPS_PER_OCTAVE), LARGEST_FACTOR)


def _free_groups(network: Network) -> Iterable[frozenset[str]]:
    """Tensors that must share their factors, if all that makes and reads them can take those."""
    groups = {name: frozenset([name]) for name in network.extents}
    fixed = {INPUT}
    for op in network.ops:
        tied: tuple[str, ...] = ()
        if _has_own_factors(network, op):
            fixed.add(op.inputs[1])  # they follow from the other two
        elif isinstance(op, Gate):
            tied = op.inputs[:1]
            fixed.add(op.inputs[1])
        elif isinstance(op, Add | Pool | Mean) or (isinstance(op, Activation) and op.function in ("relu", "relu6")):
            tied = op.inputs
        elif isinstance(op, Activation) and op.domain[1] < np.inf:  # its domain is narrow as it is
            fixed.add(op.inputs[0])
        elif not isinstance(op, Activation | Affine | Conv | Linear):
            fixed.update(op.inputs, [op.output])
        if op.bounds[1] < np.inf:
            fixed.add(op.output)
        merged = groups[op.output].union(*(groups[name] for name in tied))
        groups |= dict.fromkeys(merged, merged)
    return (group for group in set(groups.values()) if group.isdisjoint(fixed))


def _has_own_factors(network: Network, op: Operation) -> bool:
    """Whether it is a gate whose factors can take any gain, so that its output need not be scaled as its input is."""
    if not isinstance(op, Gate) or readers(network.ops, op.inputs[1]) != [op]:
        return False
    maker = next(each for each in network.ops if each.output == op.inputs[1])
    return isinstance(maker, Activation) and maker.function not in ("relu", "relu6")


def _rescale(network: Network, op: Operation, parameters: Tensors, factors: Arrays, extremes: Extremes) -> Operation:
    """The operation for rescaled tensors. It replaces its arrays in `parameters`."""
    source, own = (
        np.broadcast_to(factors.get(name, 1.0), network.extents[name].shape[-1:]) for name in (op.inputs[0], op.output)
    )
    if (source == 1).all() and (own == 1).all():
        return op
    changes = {}
    if isinstance(op, Conv | Linear):
        weight = op.array(parameters, "weight")
        read = np.resize(source, weight.shape[-1] * getattr(op, "groups", 1))  # a flattened map repeats its channels
        read = by_filter(op, weight, read) if isinstance(op, Conv) else read
        changes = {"weight": own.reshape(-1, *[1] * (weight.ndim - 1)) / read, "bias": own}
    elif isinstance(op, Affine):
        changes = {"gain": own / source, "offset": own}
    elif isinstance(op, Activation) and op.function not in ("relu", "relu6"):
        changes = {"input_gain": 1 / source, "output_gain": own}
        bounded = op.domain[1] < np.inf
        op = replace(op, gains=True, lowest=None if bounded else float((extremes[op.inputs[0]][0] * source).min()))
    for role, change in changes.items():
        parameters[op.key(role)] = np.ascontiguousarray(parameters.get(op.key(role), 1) * change, np.float32)
    return op
