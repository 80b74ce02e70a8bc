"""Between float and int8: tensors, a convolution's weights, and whole networks."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ffruntime.graph.network import INPUT, Network
from ffruntime.graph.ops import Arrays, Conv

Ranges = Mapping[str, tuple[float, float]]

# A channel's multiplier, input scale * weight scale / output scale, must stay within what every engine accepts.
SMALLEST_MULTIPLIER, LARGEST_MULTIPLIER = 2.0**-24, 64.0
LARGEST_BIAS = 2.0**29


def to_real(name: str, values: np.ndarray, arrays: Arrays) -> np.ndarray:
    """A tensor's real values. It may be float, int8, or int8 plus 128 as uint8 (pixels, and ONNX's activations)."""
    if values.dtype.kind == "f":
        return values
    zero = float(arrays[f"{name}.zero_point"][0]) + (128 if values.dtype == np.uint8 else 0)
    return (values.astype(np.float32) - np.float32(zero)) * arrays[f"{name}.scale"]


def to_stored(name: str, values: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Real values as the tensor holds them: rounded to int8, halves to even, if it is quantised."""
    if f"{name}.scale" not in arrays:
        return values
    steps = np.rint(values / arrays[f"{name}.scale"]) + arrays[f"{name}.zero_point"]
    return steps.clip(-128, 127).astype(np.int8)


def fixed_point(op: Conv, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Per channel, the int32 multiplier and right shift that take an accumulator to the output's scale."""
    ratio = op.array(arrays, "bias_scale").astype(np.float64) / op.array(arrays, "scale")
    fraction, exponent = np.frexp(ratio)
    return np.minimum(np.rint(fraction * 2**31), 2**31 - 1).astype(np.int32), (31 - exponent).astype(np.int32)


def int8_tensors(network: Network) -> list[str]:
    """The tensors that need a range: each convolution's input and output, and each layer's activity."""
    around = {name for op in network.ops if isinstance(op, Conv) for name in (*op.inputs, op.output)}
    return [op.output for op in network.ops if op.output in around or op.output.endswith(".activity")]


def quantize(network: Network, ranges: Ranges) -> Network:
    """The int8 form of a float network."""
    arrays = dict(network.arrays)
    for name in int8_tensors(network):
        arrays.update(quantize_range(name, *ranges[name]))
    for op in network.ops:
        if isinstance(op, Conv):
            arrays.update(quantize_conv(op, arrays))
    return replace(network, arrays=arrays)


def quantize_range(name: str, low: float, high: float) -> dict[str, np.ndarray]:
    """Scale and zero point of a tensor. Zero is always exact, so that padding and ReLU are."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max(high - low, 1e-4) / 255
    zero_point = round(-128 - low / scale)
    return {f"{name}.scale": np.array([scale], np.float32), f"{name}.zero_point": np.array([zero_point], np.int8)}


def quantize_conv(op: Conv, arrays: Arrays) -> dict[str, np.ndarray]:
    """Per-channel int8 arrays for a convolution whose weights are float and whose input and output have scales."""
    weight, bias = op.array(arrays, "weight"), op.array(arrays, "bias")
    input_scale = arrays[f"{op.inputs[0]}.scale"]
    scale = np.abs(weight).max(axis=(1, 2, 3)) / 127
    scale = np.maximum(scale, np.abs(bias) / (input_scale * LARGEST_BIAS))
    output_scale = np.maximum(op.array(arrays, "scale"), input_scale * scale.max() / LARGEST_MULTIPLIER)
    scale = np.maximum(scale, SMALLEST_MULTIPLIER * output_scale / input_scale).astype(np.float32)
    steps = weight / scale[:, None, None, None]
    quantized = {
        "weight": (_round_keeping_sums(steps) if op.inputs[0].endswith(".normed") else np.rint(steps)).astype(np.int8),
        "weight_scale": scale,
        "bias": np.rint(bias / (scale * input_scale)).astype(np.int32),
        "bias_scale": scale * input_scale,
        "scale": output_scale.astype(np.float32),
    }
    return {f"{op.output}.{role}": array for role, array in quantized.items()}


def _round_keeping_sums(steps: np.ndarray) -> np.ndarray:
    """Round each kernel so that its sum is right too, for the rules that put a norm before the convolution.

    Neighbouring values are alike, so errors that share a sign add up. Their readouts are sensitive to that.
    """
    taps = steps.reshape(len(steps), -1, steps.shape[3])  # [out, height * width, in]
    rounded = np.rint(taps)
    missing = np.rint((taps - rounded).sum(axis=1, keepdims=True))
    ranks = ((rounded - taps) * np.sign(missing)).argsort(axis=1).argsort(axis=1)  # the closest calls first
    return (rounded + np.sign(missing) * (ranks < np.abs(missing))).clip(-127, 127).reshape(steps.shape)


def dequantize(network: Network) -> Network:
    """The float network that an int8 one stands for. A float network comes back as it is."""
    arrays = dict(network.arrays)
    for op in network.ops:
        if isinstance(op, Conv) and f"{op.output}.weight_scale" in arrays:
            for role, shape in (("weight", (-1, 1, 1, 1)), ("bias", (-1,))):
                scale = arrays.pop(f"{op.output}.{role}_scale").reshape(shape)
                arrays[f"{op.output}.{role}"] = op.array(arrays, role).astype(np.float32) * scale
        arrays.pop(f"{op.output}.scale", None)
        arrays.pop(f"{op.output}.zero_point", None)
    return replace(network, arrays=arrays)


def pixel_arrays(offset: int, scale: float) -> dict[str, np.ndarray]:
    """The arrays that make a uint8 input mean `(pixel - offset) * scale`."""
    return {f"{INPUT}.scale": np.array([scale], np.float32), f"{INPUT}.zero_point": np.array([offset - 128], np.int8)}
