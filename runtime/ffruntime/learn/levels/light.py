"""The least that `stats` can do for a camera: a gain and an offset per colour, folded into the first convolution."""

from dataclasses import replace

import numpy as np

from ffruntime.bundle.files import Bundle, layer_stem
from ffruntime.graph.calibrate import Moments
from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops import readers
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.tensors import Arrays
from ffruntime.learn.activations import ActivationCache
from ffruntime.learn.levels.stats import Evidence, channel_correction, channel_moments, gain_towards, input_covariances
from ffruntime.learn.requantize import in_float, ranges_of, with_layer

ROUNDS = 3  # the padding is part of what is measured, and moves with each


def can_match_light(bundle: Bundle) -> bool:
    """Whether its pixels go straight into one convolution, which may change, and their zero point may too."""
    network, first = bundle.network, bundle.manifest.files.get(f"{layer_stem(1)}.tflite")
    op = network.first_convolution
    return (
        network.preprocessing.kind == "image"
        and (first is None or any(slot.encoding == "pixel" for slot in first.slots))  # an older export's has no slot
        and INPUT in network.quantization
        and list(readers(network.ops, INPUT)) == [op]
        and op in network.layers[0].convolutions
        and op.key("covariance") in network.statistics
    )


def match_light(network: Network, cache: ActivationCache, evidence: Evidence) -> Network:
    op, layer, held = network.first_convolution, network.layers[0], network.quantization[INPUT]
    parameters = in_float(network, layer)
    seen, channel_gains, mean = channel_correction(network, cache, parameters, op, evidence)
    variance = seen.variance * channel_gains**2
    usual, now, _, colour = input_covariances(network, cache, parameters, op, evidence)
    strength = evidence.weight * evidence.balance
    gains = gain_towards(_by_colour(usual, len(colour)), _by_colour(now, len(colour)), strength).astype(np.float32)
    per_value = np.resize(gains, len(usual))
    suited = {op.key("covariance"): op.array(network.statistics, "covariance") / np.outer(per_value, per_value)}
    lit = replace(network, parameters=parameters, statistics={**network.statistics, **suited})
    lit = _relit(lit, op, gains, np.zeros_like(gains))
    for _ in range(ROUNDS):
        seen = channel_moments(lit, cache, lit.parameters, op)[0]
        centre = colour + (held.zero_point - lit.quantization[INPUT].zero_point) * held.scale
        gain, wanted = _fitted(op, lit.parameters, seen, centre, mean, variance)
        lit = _relit(lit, op, np.full_like(gains, gain), wanted - gain * centre)
    return with_layer(lit, layer, lit.parameters, ranges_of(network, layer))


def _fitted(
    op: Conv, parameters: Arrays, seen: Moments, centre: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[float, np.ndarray]:
    """The one gain, and the mean colour in place of `centre`, that best give the channels this mean and variance."""
    weight, bias = op.array(parameters, "weight"), op.array(parameters, "bias")
    # In units of the input, the channels that see broad shapes vary most, so the sensor's noise counts for little.
    units, sums = 1 / (np.square(weight).sum(axis=(1, 2, 3)) + 1e-12), weight.sum(axis=(1, 2))
    # A pool lifts each channel's mean, and more so in noise. That is fitted too, or it would pass for brightness.
    lift = (seen.mean - bias - sums @ centre) * gain_towards(variance, seen.variance, 1)
    spread = np.sqrt(variance + 1e-3 * variance.mean() + 1e-12)
    fit = np.linalg.lstsq(np.c_[sums, lift] / spread[:, None], (mean - bias) / spread, rcond=1e-3)[0]
    return float(gain_towards(variance @ units, seen.variance @ units, 1)), fit[:-1]


def _by_colour(covariance: np.ndarray, colours: int) -> np.ndarray:
    """The variance of a patch's mean."""
    taps = len(covariance) // colours
    return covariance.reshape(taps, colours, taps, colours).mean(axis=(0, 2)).diagonal()


def _relit(network: Network, op: Conv, gains: np.ndarray, offsets: np.ndarray) -> Network:
    """The network that sees `gains * input + offsets`.

    Its input's zero point is the grey that pads each frame. Left as it was, it would put a glaring edge on dim ones.
    """
    held, weight = network.quantization[INPUT], op.array(network.parameters, "weight")
    strengths = np.square(weight).sum(axis=(0, 1, 2)) + 1e-12
    zero = -float(np.average(offsets / gains, weights=strengths * gains**2))
    moved = replace(held, zero_point=int(np.clip(held.zero_point + round(zero / held.scale), -128, 127)))
    offsets = offsets + gains * (moved.zero_point - held.zero_point) * held.scale
    changed = {
        op.key("weight"): weight * gains,
        op.key("bias"): (op.array(network.parameters, "bias") + weight.sum(axis=(1, 2)) @ offsets).astype(np.float32),
    }
    return replace(
        network, parameters={**network.parameters, **changed}, quantization={**network.quantization, INPUT: moved}
    )
