"""Fewer operations with the same result: scaling goes into weights, activations and pools into convolutions."""

from dataclasses import replace

import numpy as np

from ffruntime.graph.network import INPUT
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.tensors import Quantization
from fftrain.models.equalize import by_filter
from fftrain.models.importing.sketch import Sketch


def opening_scale(sketch: Sketch) -> tuple[np.ndarray, np.ndarray]:
    """The gain and offset with which the network starts."""
    first, *others = sketch.readers(INPUT)
    if isinstance(first, Affine) and not others:
        return first.array(sketch.parameters, "gain"), first.array(sketch.parameters, "offset")
    return np.ones(1), np.zeros(1)


def scale_input(sketch: Sketch, gain: np.ndarray, offset: np.ndarray, pixels: bool) -> dict[str, Quantization]:
    """Put `sample * gain + offset` in front. For pixels, the input's quantisation does as much of that as it can."""
    quantization = {}
    if pixels:
        own_gain, own_offset = opening_scale(sketch)
        step, black = np.broadcast_arrays(gain * own_gain, offset * own_gain + own_offset)
        zero = int(np.clip(np.rint(-black.mean() / step.mean()), 0, 255))
        held = quantization[INPUT] = Quantization(float(np.abs(step).mean()), zero - 128)
        gain, offset = gain / held.scale, offset + gain * zero
    rest, sketch.makers = sketch.makers, {}
    scaled = sketch.affine(INPUT, gain, offset)
    for name, op in rest.items():
        sketch.makers[name] = replace(op, inputs=tuple(scaled if each == INPUT else each for each in op.inputs))
    return quantization


def fuse(sketch: Sketch, pixels: bool) -> None:
    for op in list(sketch.makers.values()):
        op, before = sketch.makers[op.output], sketch.makers.get(sketch.makers[op.output].inputs[0])
        if before is not None and len(sketch.readers(before.output)) == 1:
            merged = _absorbed(sketch, before, op)
            if merged is not None:
                sketch.makers[before.output], sketch.extents[before.output] = merged, sketch.extents[op.output]
                _bypass(sketch, op)
    for op in list(sketch.makers.values()):
        if isinstance(op, Affine) and (pixels or op.inputs != (INPUT,)):
            _push_forward(sketch, sketch.makers[op.output])


def balance_input(sketch: Sketch, samples: np.ndarray) -> None:
    """Standardise each channel of a float input, and undo that in the first weights. Else int8 loses the small ones."""
    (first,), arrays = sketch.readers(INPUT), sketch.parameters
    seen = first.apply([np.asarray(samples)], arrays)
    for centre in seen.mean(axis=(0, 1, 2)), np.zeros(seen.shape[3]):
        spread = np.sqrt(np.square(seen - centre).mean(axis=(0, 1, 2)))
        spread[spread <= 1e-6 * np.abs(centre)] = 1  # a constant
        if _scale_readers(sketch, first.output, spread, centre):
            arrays[first.key("gain")] = first.array(arrays, "gain") / spread
            arrays[first.key("offset")] = (first.array(arrays, "offset") - centre) / spread
            return


def _bypass(sketch: Sketch, op: Operation) -> None:
    del sketch.makers[op.output]
    for reader in sketch.readers(op.output):
        inputs = tuple(op.inputs[0] if name == op.output else name for name in reader.inputs)
        sketch.makers[reader.output] = replace(reader, inputs=inputs)


def _absorbed(sketch: Sketch, before: Operation, op: Operation) -> Operation | None:
    """One operation that does `before` and then `op`, if there is one. It changes the parameters to suit."""
    arrays = sketch.parameters
    match before, op:
        case Conv(activation="none") | Add(activation="none"), Activation(function="relu" | "relu6" as function):
            return replace(before, activation=function)
        case Conv(pool=(1, 1)), Pool(statistic="max", padding=(0, 0, 0, 0)) if op.kernel == op.stride and (
            sketch.extents[op.output].shape[:2] != (1, 1)
        ):
            return replace(before, pool=op.kernel)
        case Pool(statistic="average", padding=(0, 0, 0, 0)), Mean() if before.kernel == before.stride and not any(
            np.mod(sketch.extents[before.inputs[0]].shape[:2], before.kernel)
        ):
            return Mean(before.output, before.inputs)
        case Affine(), Affine():
            gain, offset = op.array(arrays, "gain"), op.array(arrays, "offset")
            arrays[before.key("gain")] = before.array(arrays, "gain") * gain
            arrays[before.key("offset")] = before.array(arrays, "offset") * gain + offset
            return before
        case Conv(activation="none"), Affine() if op.array(arrays, "gain").ndim == 1:
            gain, offset = op.array(arrays, "gain"), op.array(arrays, "offset")
            if before.pool == (1, 1) or gain.min() >= 0:
                arrays[before.key("weight")] = before.array(arrays, "weight") * gain[:, None, None, None]
                arrays[before.key("bias")] = before.array(arrays, "bias") * gain + offset
                return before
    return None


def _push_forward(sketch: Sketch, op: Operation) -> None:
    """An Affine goes into the convolutions that read it, where that is exact."""
    gain, offset = op.array(sketch.parameters, "gain"), op.array(sketch.parameters, "offset")
    offset = offset * (np.abs(offset) > 1e-6 * np.abs(gain))  # less is float32's rounding
    if (np.allclose(gain, 1, 1e-6, 0) and not offset.any()) or _scale_readers(sketch, op.output, gain, offset):
        _bypass(sketch, op)


def _scale_readers(sketch: Sketch, tensor: str, gain: np.ndarray, offset: np.ndarray) -> bool:
    """Make them work as if on `tensor * gain + offset`, or say that they cannot. No offset may reach a padding."""
    arrays, readers, shape = sketch.parameters, sketch.readers(tensor), sketch.extents[tensor].shape
    able = [
        op
        for op in readers
        if isinstance(op, Conv) and (gain.ndim == 1 or op.flatten) and not (offset.any() and any(op.padding))
    ]
    if not readers or able != readers:
        return False
    for op in able:
        weight = op.array(arrays, "weight")
        parts = (np.broadcast_to(part, shape if op.flatten else shape[2:]) for part in (gain, offset))
        gains, offsets = (by_filter(op, weight, part) for part in parts)
        arrays[op.key("bias")] = op.array(arrays, "bias") + (weight * offsets).sum(axis=(1, 2, 3))
        arrays[op.key("weight")] = weight * gains
    return True
