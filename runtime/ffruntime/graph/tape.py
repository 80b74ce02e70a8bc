"""One layer in float, forward and back. No gradient leaves the layer, so the pass ends at its convolution."""

from collections.abc import Mapping, Sequence

import numpy as np

from ffruntime.graph import ops
from ffruntime.graph.ops import Arrays, Pair
from ffruntime.graph.reference import apply

Tensors = dict[str, np.ndarray]
Places = tuple[slice, slice]

EVERYWHERE = slice(None), slice(None)


class Tape:
    """Runs operations on real values, and keeps what their gradients need.

    `places` picks the rows and columns of the convolution's pooled output that are computed at all.
    """

    def __init__(
        self, steps: Sequence[ops.Op], arrays: Arrays, feeds: Mapping[str, np.ndarray], places: Places = EVERYWHERE
    ) -> None:
        self._places = places
        self.steps, self.arrays, self.tensors = steps, arrays, dict(feeds)
        self._saved: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        for op in steps:
            self.tensors[op.output] = self._run(op, [self.tensors[name] for name in op.inputs])

    def backward(self, seeds: Mapping[str, np.ndarray], until: str = "") -> Tensors:
        """The gradient of each weight and bias, given that of some tensors. It goes no further back than `until`."""
        pending, found = dict(seeds), Tensors()
        for op in reversed(self.steps):
            if op.output not in pending or op.output == until:
                continue
            gradient, source = pending.pop(op.output), op.inputs[0]
            if isinstance(op, ops.AddLabel) or (isinstance(op, (ops.Conv, ops.Normalize)) and op.relu):
                gradient = gradient * (self.tensors[op.output] > 0)
            if isinstance(op, ops.Conv):
                return found | self._of_kernel(op, gradient)
            if isinstance(op, ops.Linear):
                found[f"{op.output}.weight"] = gradient.T @ self.tensors[source].reshape(len(gradient), -1)
                found[f"{op.output}.bias"] = gradient.sum(axis=0)
            passed = self._of_input(op, gradient)
            pending[source] = pending[source] + passed if source in pending else passed
        return found

    def _run(self, op: ops.Op, inputs: list[np.ndarray]) -> np.ndarray:
        return self._convolve(op, inputs[0]) if isinstance(op, ops.Conv) else apply(op, inputs, self.arrays)

    def _convolve(self, op: ops.Conv, x: np.ndarray) -> np.ndarray:
        weight = op.array(self.arrays, "weight")
        seen = _patches_by_phase(op, x, weight.shape[1:3], self._places)  # [phases, samples, height, width, kernel]
        flat = seen.reshape(-1, seen.shape[-1])
        phases = (flat @ weight.reshape(len(weight), -1).T).reshape(*seen.shape[:-1], -1)
        top = phases.max(axis=0) if len(phases) > 1 else phases[0]
        self._saved[op.output] = flat, phases, top
        y = top + op.array(self.arrays, "bias")
        return np.maximum(y, 0, out=y) if op.relu else y

    def _of_kernel(self, op: ops.Conv, gradient: np.ndarray) -> Tensors:
        flat, phases, top = self._saved.pop(op.output)
        channels = gradient.shape[-1]
        bias = np.ones(gradient.size // channels, gradient.dtype) @ gradient.reshape(-1, channels)
        weight = _to_winners(phases, top, gradient).reshape(-1, channels).T @ flat
        return {f"{op.output}.weight": weight.reshape(op.array(self.arrays, "weight").shape), f"{op.output}.bias": bias}

    def _of_input(self, op: ops.Op, gradient: np.ndarray) -> np.ndarray:
        x = self.tensors[op.inputs[0]]
        if isinstance(op, ops.Linear):
            return (gradient @ op.array(self.arrays, "weight")).reshape(x.shape)
        if isinstance(op, ops.Energy):
            count, height, width, channels = x.shape
            spread = ops.grid_matrix(height, width).T @ (2 * gradient).reshape(count, -1, channels)
            return spread.reshape(x.shape) * x
        if isinstance(op, ops.Goodness):
            return x * np.repeat(gradient * (2 * op.groups / x[0].size), x.shape[3] // op.groups, axis=1)[:, None, None]
        if isinstance(op, ops.Normalize):
            axes = tuple(range(1, x.ndim))
            power = np.square(x).mean(axis=axes, keepdims=True) + np.float32(ops.NORM_EPSILON)
            return (gradient - x * ((gradient * x).mean(axis=axes, keepdims=True) / power)) / np.sqrt(power)
        assert isinstance(op, ops.AddLabel), op
        laid_on = x + (self.tensors[op.inputs[1]] @ op.array(self.arrays, "table")).reshape(x.shape)
        phases, passed = _by_phase(laid_on, op.pool), np.zeros_like(x)
        winners = _to_winners(phases, phases.max(axis=(0, 1)), gradient)
        _by_phase(passed, op.pool)[...] = winners.reshape(phases.shape)
        return passed


def _by_phase(x: np.ndarray, pool: Pair) -> np.ndarray:
    """A view [pool rows, pool columns, samples, height, width, ...] of the places that compete in each pool."""
    (count, height, width, *rest), (along_count, down, across, *along_rest) = x.shape, x.strides
    shape = (*pool, count, height // pool[0], width // pool[1], *rest)
    return np.lib.stride_tricks.as_strided(
        x, shape, (down, across, along_count, down * pool[0], across * pool[1], *along_rest)
    )


def _patches_by_phase(op: ops.Conv, x: np.ndarray, kernel: tuple[int, ...], places: Places) -> np.ndarray:
    """What the kernel sees, ordered so that pooling and its gradient work on whole blocks of memory."""
    if op.flatten:
        return x.reshape(1, len(x), 1, 1, -1)
    (count, height, width, channels), (top, left) = x.shape, op.padding
    padded = np.zeros((count, height + 2 * top, width + 2 * left, channels), x.dtype)
    padded[:, top : top + height, left : left + width] = x
    along_count, down, across, item = padded.strides
    (rows, columns), (step_down, step_across) = op.pool, (down * op.stride[0], across * op.stride[1])
    sides = [((n - k) // s + 1) // p for n, k, s, p in zip(padded.shape[1:3], kernel, op.stride, op.pool)]
    shape = (rows, columns, count, *sides, kernel[0], kernel[1] * channels)
    strides = (step_down, step_across, along_count, step_down * rows, step_across * columns, down, item)
    seen = np.ndarray(shape, x.dtype, padded, strides=strides)[:, :, :, places[0], places[1]]
    return seen.reshape(rows * columns, *seen.shape[2:5], -1)


def _to_winners(phases: np.ndarray, top: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """A max-pool's gradient, [phases, *top.shape]. Of equal values, as in a flat background, the first one wins."""
    if phases.size == top.size:
        return gradient
    wins = (phases == top).reshape(-1, *top.shape)
    taken = wins[0].copy()
    for phase in wins[1:]:
        np.greater(phase, taken, out=phase)
        taken |= phase
    return wins * gradient
