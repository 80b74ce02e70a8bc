"""The level `stats`: give each layer, on new data, the statistics that it had in training. No labels, no gradients."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ffruntime.graph.calibrate import Covariance, Moments, normalised, widened
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import Ranges, int8_tensors
from ffruntime.graph.tape import forward
from ffruntime.graph.tensors import Arrays, Tensors
from ffruntime.learn.activations import ALL_ROLES, NEUTRAL, ActivationCache
from ffruntime.learn.memory import STATS
from ffruntime.learn.requantize import in_float, rounded, with_layer

LARGEST_GAIN = 30.0
RECOLOURING = 0.7  # how far a hidden layer's input is taken towards the covariance of training
NOISE_SHARE = 0.5  # how much of the raw input's extra floor of variance counts as noise, which is not worth amplifying
RIDGES = 1e-3, 5e-2  # for the first layer and the others, in units of the mean variance


@dataclass(frozen=True)
class Evidence:
    """How far some samples may speak for all that the device will see."""

    mix: np.ndarray  # the share of each class among them
    weight: float  # 1 replaces what was known; less averages with it
    balance: float  # from 0 to 1. The covariance of a skewed mix of classes says little about the sensor.


def match_statistics(network: Network, cache: ActivationCache, numbers: Collection[int], evidence: Evidence) -> Network:
    """Convolution by convolution, so that each is measured behind those that are already put right."""
    for number, layer in enumerate(network.layers, 1):
        if number >= min(numbers) and cache.context.fits(STATS, number):
            parameters = in_float(network, layer)
            for op in layer.convolutions if number in numbers else ():
                if op.key("covariance") in network.statistics and evidence.balance:
                    parameters[op.key("weight")], suited = _match_covariance(network, cache, parameters, op, evidence)
                    network = replace(network, statistics={**network.statistics, op.key("covariance"): suited})
                # Rounded first, so that the bias makes up for it: dim frames lie far from the zero point.
                parameters = rounded(network, layer, parameters)
                parameters |= _match_channels(
                    network, parameters, op, _moments(network, cache, parameters, op), evidence
                )
            network = with_layer(network, layer, parameters, seen_ranges(network, cache, parameters))
        cache = cache.advance(network)
    return network


def record_statistics(network: Network, cache: ActivationCache, first: int, evidence: Evidence) -> Network:
    """After weights have learned: set the ranges, and take the new statistics as right, or `stats` would undo them."""
    for number, layer in enumerate(network.layers, 1):
        if number >= first and cache.context.fits(STATS, number):
            parameters = in_float(network, layer)
            for op in layer.convolutions:
                recorded = _recorded(network, cache, parameters, op, evidence)
                network = replace(network, statistics={**network.statistics, **recorded})
            network = with_layer(network, layer, parameters, seen_ranges(network, cache, parameters))
        cache = cache.advance(network)
    return network


def seen_ranges(network: Network, cache: ActivationCache, parameters: Arrays, most: int = 1000) -> Ranges:
    ranges = dict.fromkeys(int8_tensors([cache.layer]), (0.0, 0.0))
    ops = network.graph(ranges, "given", [cache.layer.input]).ops
    for rows in cache.batches(most):
        ranges = widened(ranges, forward(ops, parameters, cache.feeds(network, rows, ALL_ROLES)))
    return ranges


def unrectified(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv) -> Iterator[np.ndarray]:
    """A convolution's values after the pool and before the activation, in batches."""
    plain = replace(op, activation="none")
    return (plain.apply([x], parameters) for x in _inputs(network, cache, parameters, op))


def _inputs(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv) -> Iterator[np.ndarray]:
    ops = network.graph(op.inputs, given=[cache.layer.input]).ops
    return (forward(ops, parameters, cache.feeds(network, rows, NEUTRAL))[op.inputs[0]] for rows in cache.batches())


def _moments(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv) -> Moments:
    moments = Moments()
    for values in unrectified(network, cache, parameters, op):
        moments.add(values)
    return moments


def _covariances(
    network: Network, cache: ActivationCache, parameters: Arrays, op: Conv
) -> tuple[np.ndarray, np.ndarray]:
    """Of a convolution's input: the one that the network takes as usual, and the one of these samples."""
    seen = Covariance(op, parameters)
    for x in _inputs(network, cache, parameters, op):
        seen.add(x)
    return normalised(op.array(network.statistics, "covariance")), normalised(seen.matrix)


def _expected(op: Conv, statistics: Arrays, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and variance in training, had the classes been mixed as they are here."""
    offset, square = np.tensordot(evidence.mix.astype(np.float32), op.array(statistics, "by_class"), 1)
    variance = op.array(statistics, "variance")
    return op.array(statistics, "mean") + offset * np.sqrt(variance), variance * np.maximum(square - offset**2, 0)


def _recorded(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence) -> Tensors:
    known, weight = network.statistics, evidence.weight
    (mean, variance), seen = _expected(op, known, evidence), _moments(network, cache, parameters, op)
    statistics = {
        op.key("mean"): op.array(known, "mean") + np.float32(weight) * (seen.mean - mean),
        op.key("variance"): op.array(known, "variance") / _gain(variance, seen.variance, weight) ** 2,
    }
    if op.key("covariance") in known:
        usual, now = _covariances(network, cache, parameters, op)
        statistics[op.key("covariance")] = (usual + weight * evidence.balance * (now - usual)).astype(np.float32)
    return statistics


def _gain(wanted: np.ndarray, seen: np.ndarray, weight: float) -> np.ndarray:
    floor = 1e-4 * wanted.mean() + 1e-12
    return np.sqrt((wanted + floor) / (seen + floor)).clip(1 / LARGEST_GAIN, LARGEST_GAIN) ** np.float32(weight)


def _match_channels(network: Network, parameters: Arrays, op: Conv, seen: Moments, evidence: Evidence) -> Tensors:
    mean, variance = _expected(op, network.statistics, evidence)
    gain, centre = (
        _gain(variance, seen.variance, evidence.weight),
        seen.mean + np.float32(evidence.weight) * (mean - seen.mean),
    )
    return {
        op.key("weight"): op.array(parameters, "weight") * gain[:, None, None, None],
        op.key("bias"): (op.array(parameters, "bias") - seen.mean) * gain + centre,
    }


def _match_covariance(
    network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel that holds the smallest linear map to its input's usual covariance, and what is then usual for it.

    On the first layer's patches, that is a filter which sharpens blur, smooths noise and corrects colour.
    """
    first = cache.layer.input == INPUT
    wanted, seen = _covariances(network, cache, parameters, op)
    identity, strength = np.eye(len(seen)), evidence.weight * evidence.balance
    noise = first * NOISE_SHARE * max(np.linalg.eigvalsh(seen)[0] - np.linalg.eigvalsh(wanted)[0], 0) * identity
    ridge = RIDGES[not first] * identity
    root, inverse_root = _power(seen - noise + ridge, 0.5), _power(seen - noise + ridge, -0.5)
    transport = inverse_root @ _power(root @ (wanted + ridge) @ root, 0.5) @ inverse_root
    denoising = _power(identity - noise @ np.linalg.inv(seen + ridge), strength)
    change = _power(transport, strength * (1 if first else RECOLOURING)) @ denoising
    weight = op.array(parameters, "weight")
    recoloured = (weight.reshape(-1, len(change)) @ change.astype(np.float32)).reshape(weight.shape)
    back = _power(transport, -strength)
    suited = back @ (wanted + ridge) @ back - ridge + strength * noise
    return recoloured, suited.astype(np.float32)


def _power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
