"""The level `stats`: give each layer, on new data, the statistics that it had in training. No labels, no gradients."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ffruntime.graph.calibrate import Covariance, Moments
from ffruntime.graph.network import Network, tensor_name
from ffruntime.graph.ops import Conv
from ffruntime.graph.quantize import Ranges
from ffruntime.graph.tape import Tape, Tensors
from ffruntime.learn.activations import ALL_ROLES, NEUTRAL, ActivationCache
from ffruntime.learn.memory import STATS
from ffruntime.learn.requantize import convolution, in_float, rounded, with_layer
from ffruntime.learn.shelf import in_batches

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
    """Layer by layer, so that each is measured behind the layers that are already put right."""
    for number in range(1, len(network.layers) + 1):
        if number >= min(numbers) and cache.context.fits(STATS, number):
            arrays, op = in_float(network, number), convolution(network, number)
            if number in numbers:
                # Rounded first, so that the bias makes up for it: dim frames lie far from the zero point.
                arrays = rounded(network, number, arrays | _match_covariance(network, cache, arrays, op, evidence))
                arrays |= _match_channels(op, arrays, _moments(network, cache, arrays), evidence)
            network = with_layer(network, number, arrays, seen_ranges(network, cache, arrays))
        cache = cache.advance(network)
    return network


def record_statistics(network: Network, cache: ActivationCache, first: int, evidence: Evidence) -> Network:
    """After weights have learned: set the ranges, and take the new statistics as right, or `stats` would undo them."""
    for number in range(1, len(network.layers) + 1):
        if number >= first and cache.context.fits(STATS, number):
            arrays, op = in_float(network, number), convolution(network, number)
            (mean, variance), seen = _expected(op, arrays, evidence), _moments(network, cache, arrays)
            arrays[f"{op.output}.mean"] = op.array(arrays, "mean") + np.float32(evidence.weight) * (seen.mean - mean)
            arrays[f"{op.output}.variance"] = (
                op.array(arrays, "variance") / _gain(variance, seen.variance, evidence.weight) ** 2
            )
            if f"{op.output}.covariance" in arrays:
                known, now = map(_normalised, (op.array(arrays, "covariance"), _covariance(network, cache, arrays, op)))
                share = evidence.weight * evidence.balance
                arrays[f"{op.output}.covariance"] = (known + share * (now - known)).astype(np.float32)
            network = with_layer(network, number, arrays, seen_ranges(network, cache, arrays))
        cache = cache.advance(network)
    return network


def seen_ranges(network: Network, cache: ActivationCache, arrays: Tensors, most: int = 1000) -> Ranges:
    ops = network.graph([tensor_name(cache.number, "activity")], "given", [cache.source]).ops
    ranges = dict.fromkeys((op.output for op in ops), (0.0, 0.0))
    for rows in _batches(cache, most):
        tensors = Tape(ops, arrays, cache.feeds(network, rows, ALL_ROLES)).tensors
        for name, (low, high) in ranges.items():
            ranges[name] = min(low, float(tensors[name].min())), max(high, float(tensors[name].max()))
    return ranges


def before_relu(network: Network, cache: ActivationCache, arrays: Tensors) -> Iterator[np.ndarray]:
    """The pooled values of the layer's convolution, in batches."""
    op = convolution(network, cache.number)
    steps = [*network.graph(op.inputs, given=[cache.source]).ops, replace(op, relu=False)]
    return (Tape(steps, arrays, cache.feeds(network, rows, NEUTRAL)).tensors[op.output] for rows in _batches(cache))


def _batches(cache: ActivationCache, most: int = 10**9) -> Iterator[np.ndarray]:
    return in_batches(np.arange(min(len(cache.inputs), most)), cache.context.batch(STATS, cache.number))


def _moments(network: Network, cache: ActivationCache, arrays: Tensors) -> Moments:
    moments = Moments()
    for values in before_relu(network, cache, arrays):
        moments.add(values)
    return moments


def _covariance(network: Network, cache: ActivationCache, arrays: Tensors, op: Conv) -> np.ndarray:
    seen, steps = Covariance(op, arrays), network.graph(op.inputs, given=[cache.source]).ops
    for rows in _batches(cache):
        seen.add(Tape(steps, arrays, cache.feeds(network, rows, NEUTRAL)).tensors[op.inputs[0]])
    return seen.matrix


def _expected(op: Conv, arrays: Tensors, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and variance in training, had the classes been mixed as they are here."""
    offset, square = np.tensordot(evidence.mix.astype(np.float32), op.array(arrays, "by_class"), 1)
    variance = op.array(arrays, "variance")
    return op.array(arrays, "mean") + offset * np.sqrt(variance), variance * np.maximum(square - offset**2, 0)


def _gain(wanted: np.ndarray, seen: np.ndarray, weight: float) -> np.ndarray:
    floor = 1e-4 * wanted.mean() + 1e-12
    return np.sqrt((wanted + floor) / (seen + floor)).clip(1 / LARGEST_GAIN, LARGEST_GAIN) ** np.float32(weight)


def _match_channels(op: Conv, arrays: Tensors, seen: Moments, evidence: Evidence) -> Tensors:
    mean, variance = _expected(op, arrays, evidence)
    gain, centre = (
        _gain(variance, seen.variance, evidence.weight),
        seen.mean + np.float32(evidence.weight) * (mean - seen.mean),
    )
    return {
        f"{op.output}.weight": op.array(arrays, "weight") * gain[:, None, None, None],
        f"{op.output}.bias": (op.array(arrays, "bias") - seen.mean) * gain + centre,
    }


def _match_covariance(
    network: Network, cache: ActivationCache, arrays: Tensors, op: Conv, evidence: Evidence
) -> Tensors:
    """Fold into the kernel the smallest linear map that gives its input the covariance of training.

    On the first layer's patches, that is a filter which sharpens blur, smooths noise and corrects colour.
    """
    if f"{op.output}.covariance" not in arrays or not evidence.balance:
        return {}
    first = cache.number == 1
    wanted, seen = map(_normalised, (op.array(arrays, "covariance"), _covariance(network, cache, arrays, op)))
    identity, strength = np.eye(len(seen)), evidence.weight * evidence.balance
    noise = first * NOISE_SHARE * max(np.linalg.eigvalsh(seen)[0] - np.linalg.eigvalsh(wanted)[0], 0) * identity
    ridge = RIDGES[not first] * identity
    root, inverse_root = _power(seen - noise + ridge, 0.5), _power(seen - noise + ridge, -0.5)
    transport = inverse_root @ _power(root @ (wanted + ridge) @ root, 0.5) @ inverse_root
    denoising = _power(identity - noise @ np.linalg.inv(seen + ridge), strength)
    change = _power(transport, strength * (1 if first else RECOLOURING)) @ denoising
    weight = op.array(arrays, "weight")
    recoloured = (weight.reshape(-1, len(change)) @ change.astype(np.float32)).reshape(weight.shape)
    back = _power(transport, -strength)
    suited = back @ (wanted + ridge) @ back - ridge + strength * noise  # what the new kernel takes as usual
    return {f"{op.output}.weight": recoloured, f"{op.output}.covariance": suited.astype(np.float32)}


def _normalised(covariance: np.ndarray) -> np.ndarray:
    return covariance.astype(np.float64) / max(float(covariance.diagonal().mean()), 1e-20)


def _power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
