"""The level `stats`: give each layer, on new data, the statistics that it had in training. No labels, no gradients."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ffruntime.graph.calibrate import Covariance, Moments, normalised
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import Ranges, int8_tensors
from ffruntime.graph.tape import forward
from ffruntime.graph.tensors import UNBOUNDED, Arrays, Tensors
from ffruntime.learn.activations import ALL_ROLES, NEUTRAL, ActivationCache
from ffruntime.learn.memory import STATS
from ffruntime.learn.requantize import in_float, ranges_of, rounded, with_layer
from ffruntime.learn.samples import worth

LARGEST_GAIN = 30.0
OUTLYING, MOST_CHANNELS = 2.0, 0.9  # a range widens to at most this many times what that share of channels reach
RECOLOURING = 0.7  # how far a hidden layer's input is taken towards the covariance of training
NOISE_SHARE = 0.5  # how much of the raw input's extra floor of variance counts as noise, which is not worth amplifying
RIDGES = 1e-3, 5e-2  # for the first layer and the others, in units of the mean variance


@dataclass(frozen=True)
class Evidence:
    """How far some samples may speak for all that the device will see."""

    mix: np.ndarray  # the share of each class among them
    groups: np.ndarray  # of each
    weight: float  # 1 replaces what was known; less averages with it
    balance: float  # from 0 to 1. The covariance of a skewed mix of classes says little about the sensor.


def match_statistics(network: Network, cache: ActivationCache, numbers: Collection[int], evidence: Evidence) -> Network:
    """Convolution by convolution, so that each is measured behind those that are already put right."""
    for number, layer in enumerate(network.layers[: max(numbers)], 1):
        if number in numbers and cache.context.fits(STATS, number):
            parameters = in_float(network, layer)
            for op in layer.convolutions:
                if op.key("covariance") in network.statistics and evidence.balance:
                    recoloured, suited = _match_covariance(network, cache, parameters, op, evidence)
                    parameters |= recoloured
                    network = replace(network, statistics={**network.statistics, op.key("covariance"): suited})
                # Rounded first, so that the bias makes up for it: dim frames lie far from the zero point.
                parameters = rounded(network, layer, parameters)
                parameters |= _match_channels(network, cache, parameters, op, evidence)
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
    """A channel that was silent in training can reach any size. It saturates, lest all the others round to zero."""
    reaches = {name: np.zeros((2, 1)) for name in int8_tensors([cache.layer])}  # of each channel, below zero and above
    ops, held = network.graph(reaches, "given", [cache.layer.input]).ops, ranges_of(network, cache.layer)
    for rows in cache.batches(most):
        tensors = forward(ops, parameters, cache.feeds(network, rows, ALL_ROLES))
        for name, reach in reaches.items():
            values = tensors[name].reshape(-1, tensors[name].shape[-1])
            reaches[name] = np.maximum(reach, [-values.min(axis=0), values.max(axis=0)])
    ranges = {}
    for name, reach in reaches.items():
        allowed = np.maximum(
            np.abs(held.get(name, UNBOUNDED)), OUTLYING * np.quantile(reach.max(axis=0), MOST_CHANNELS, method="lower")
        )
        below, above = np.minimum(reach.max(axis=1), allowed).tolist()
        ranges[name] = -below, above
    return ranges


def unrectified(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv) -> Iterator[np.ndarray]:
    """A convolution's values after the pool and before the activation, in batches."""
    plain = replace(op, activation="none")
    return (plain.apply([x], parameters) for x in _inputs(network, cache, parameters, op))


def _inputs(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv) -> Iterator[np.ndarray]:
    ops = network.graph(op.inputs, given=[cache.layer.input]).ops
    return (forward(ops, parameters, cache.feeds(network, rows, NEUTRAL))[op.inputs[0]] for rows in cache.batches())


def channel_moments(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv) -> tuple[Moments, float]:
    """Each channel's, and how much a single sample's estimate of them strays, in the units of `_gap`."""
    moments, each = Moments(), []
    for values in unrectified(network, cache, parameters, op):
        moments.add(values)
        each.append([values.mean(axis=(1, 2)), values.var(axis=(1, 2))])
    means, variances = np.concatenate(each, axis=1)
    total = moments.variance + _floor(moments.variance)
    squares = (variances + np.square(means - moments.mean)) / total
    return moments, float((means.var(axis=0) / total + squares.var(axis=0) / 4).sum())


def _gap(seen: Moments, mean: np.ndarray, variance: np.ndarray) -> float:
    """Summed over channels: the squared difference of the means, in deviations, and that of the deviations' logs."""
    offsets = np.square(seen.mean - mean) / (seen.variance + _floor(seen.variance))
    return float((offsets + np.square(np.log(gain_towards(variance, seen.variance, 1)))).sum())


def beyond(noise: float, gap: float) -> float:
    """The share of a squared gap that sampling noise does not explain, as in the James-Stein estimator."""
    return max(1 - noise / (gap + 1e-12), 0)


def _floor(variance: np.ndarray) -> float:
    return 1e-4 * float(variance.mean()) + 1e-12


def input_covariances(
    network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of a convolution's input: the usual one, that of these samples, that of half their groups; and its mean."""
    seen, half, total = Covariance(op, parameters), Covariance(op, parameters), np.zeros(1, np.float32)
    in_half = np.unique(evidence.groups, return_inverse=True)[1] % 2 == 0
    for rows, x in zip(cache.batches(), _inputs(network, cache, parameters, op)):
        seen.add(x)
        total = total + x.mean(axis=(1, 2)).sum(axis=0)
        if in_half[rows].any():
            half.add(x[in_half[rows]])
    usual = op.array(network.statistics, "covariance")
    return normalised(usual), normalised(seen.matrix), normalised(half.matrix), total / np.float32(len(cache))


def _expected(op: Conv, statistics: Arrays, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and variance in training, had the classes been mixed as they are here."""
    offset, square = np.tensordot(evidence.mix.astype(np.float32), op.array(statistics, "by_class"), 1)
    variance = op.array(statistics, "variance")
    return op.array(statistics, "mean") + offset * np.sqrt(variance), variance * np.maximum(square - offset**2, 0)


def _recorded(network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence) -> Tensors:
    known, weight = network.statistics, evidence.weight
    (mean, variance), (seen, _) = _expected(op, known, evidence), channel_moments(network, cache, parameters, op)
    statistics = {
        op.key("mean"): op.array(known, "mean") + np.float32(weight) * (seen.mean - mean),
        op.key("variance"): op.array(known, "variance") / gain_towards(variance, seen.variance, weight) ** 2,
    }
    if op.key("covariance") in known:
        usual, now, _, _ = input_covariances(network, cache, parameters, op, evidence)
        statistics[op.key("covariance")] = (usual + weight * evidence.balance * (now - usual)).astype(np.float32)
    return statistics


def gain_towards(wanted: np.ndarray, seen: np.ndarray, weight: float) -> np.ndarray:
    floor = _floor(wanted)
    return np.sqrt((wanted + floor) / (seen + floor)).clip(1 / LARGEST_GAIN, LARGEST_GAIN) ** np.float32(weight)


def channel_correction(
    network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence
) -> tuple[Moments, np.ndarray, np.ndarray]:
    """Each channel's moments, and the gain and the new mean that the evidence asks for."""
    mean, variance = _expected(op, network.statistics, evidence)
    seen, noise = channel_moments(network, cache, parameters, op)
    share = evidence.weight * beyond(noise / max(worth(evidence.groups) - 1, 1), _gap(seen, mean, variance))
    return seen, gain_towards(variance, seen.variance, share), seen.mean + np.float32(share) * (mean - seen.mean)


def _match_channels(
    network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence
) -> Tensors:
    seen, gain, centre = channel_correction(network, cache, parameters, op, evidence)
    return {
        op.key("weight"): op.array(parameters, "weight") * gain[:, None, None, None],
        op.key("bias"): (op.array(parameters, "bias") - seen.mean) * gain + centre,
    }


def _match_covariance(
    network: Network, cache: ActivationCache, parameters: Arrays, op: Conv, evidence: Evidence
) -> tuple[Tensors, np.ndarray]:
    """A kernel that holds the smallest linear map to its input's usual covariance, and what is then usual for it.

    On the first layer's patches, that is a filter which sharpens blur, smooths noise and corrects colour.
    """
    first = cache.layer.input == INPUT
    wanted, seen, half, mean = input_covariances(network, cache, parameters, op, evidence)
    identity = np.eye(len(seen))
    ridge = RIDGES[not first] * identity
    # Half of the groups stray from them all about as far as they all do from the truth.
    real = beyond(_distance(half + ridge, seen + ridge), _distance(wanted + ridge, seen + ridge))
    strength = evidence.weight * evidence.balance * real
    noise = first * NOISE_SHARE * max(np.linalg.eigvalsh(seen)[0] - np.linalg.eigvalsh(wanted)[0], 0) * identity
    root, inverse_root = _power(seen - noise + ridge, 0.5), _power(seen - noise + ridge, -0.5)
    transport = inverse_root @ _power(root @ (wanted + ridge) @ root, 0.5) @ inverse_root
    denoising = _power(identity - noise @ np.linalg.inv(seen + ridge), strength)
    change = _power(transport, strength * (1 if first else RECOLOURING)) @ denoising
    weight = op.array(parameters, "weight")
    recoloured = (weight.reshape(-1, len(change)) @ change.astype(np.float32)).reshape(weight.shape)
    back = _power(transport, -strength)
    suited = back @ (wanted + ridge) @ back - ridge + strength * noise
    bias = op.array(parameters, "bias") - (recoloured - weight).sum(axis=(1, 2)) @ mean
    return {op.key("weight"): recoloured, op.key("bias"): bias}, suited.astype(np.float32)


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    """Between covariances: the squared logs of their ratios, summed over all directions."""
    whitening = _power(other, -0.5)
    return float(np.square(np.log(np.linalg.eigvalsh(whitening @ one @ whitening).clip(1e-12))).sum())


def _power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
