"""The graph's operations in PyTorch, which runs large networks many times faster than numpy.

Tensors are channels last, as in the graph. PyTorch's kernels take that layout without a copy.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ffruntime.errors import OptionError
from ffruntime.graph.ops import Inputs, Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.energy import Energy, grid_matrix
from ffruntime.graph.ops.normalize import EPSILON, Normalize
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.tensors import Arrays, Quantization
from ffruntime.graph.windows import Padding

Weights = Mapping[str, Tensor]  # an operation's parameters, by role

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu6": F.relu6,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "sigmoid": torch.sigmoid,
    "swish": F.silu,
}
ROLES = ("weight", "bias", "gain", "offset", "input_gain", "output_gain")


def runs_in_torch(op: Operation) -> bool:
    return op.kind in _TRANSLATIONS


def run_in_torch(op: Operation, inputs: list[Tensor], weights: Weights) -> Tensor:
    if not runs_in_torch(op):
        raise OptionError(f"{op.output} is the operation {op.kind!r}, which a pretrained network cannot hold.")
    return _TRANSLATIONS[op.kind](op, weights, *inputs)


def weights_of(op: Operation, parameters: Arrays) -> dict[str, Tensor]:
    """They share their memory with the arrays."""
    return {role: torch.from_numpy(op.array(parameters, role)) for role in ROLES if op.key(role) in parameters}


def apply_in_torch(op: Operation, inputs: Inputs, parameters: Arrays) -> np.ndarray:
    """What `op.apply` gives."""
    return run_in_torch(op, [torch.from_numpy(x) for x in inputs], weights_of(op, parameters)).numpy()


def rounded(values: Tensor, quantization: Quantization | None) -> Tensor:
    """The nearest real values that the tensor can hold."""
    if quantization is None:
        return values
    zero, scale = quantization.zero_point, quantization.scale
    return (values / scale).round_().clamp_(-128 - zero, 127 - zero).mul_(scale)


def _activation(op: Activation, weights: Weights, x: Tensor) -> Tensor:
    function = FUNCTIONS[op.function]
    return function(x * weights["input_gain"]).mul_(weights["output_gain"]) if op.gains else function(x)


def _energy(op: Energy, weights: Weights, x: Tensor) -> Tensor:
    return (x.new_tensor(grid_matrix(*x.shape[1:3])) @ x.square().flatten(1, 2)).flatten(1)


def _conv(op: Conv, weights: Weights, x: Tensor) -> Tensor:
    x, padding = x.reshape(len(x), 1, 1, -1) if op.flatten else x, op.padding
    maps, margins = (x.permute(0, 3, 1, 2), padding[:2]) if padding[:2] == padding[2:] else (_padded(x, padding), 0)
    y = F.conv2d(maps, weights["weight"].permute(0, 3, 1, 2), weights["bias"], op.stride, margins, groups=op.groups)
    return _bounded(op, y if op.pool == (1, 1) else F.max_pool2d(y, op.pool)).permute(0, 2, 3, 1)


def _normalize(op: Normalize, weights: Weights, x: Tensor) -> Tensor:
    y = x / (x.square().mean(dim=tuple(range(1, x.ndim)), keepdim=True) + EPSILON).sqrt()
    return y.relu_() if op.relu else y


def _pool(op: Pool, weights: Weights, x: Tensor) -> Tensor:
    pool: Any = {"max": F.max_pool2d, "average": F.avg_pool2d}[op.statistic]
    return pool(_padded(x, op.padding), op.kernel, op.stride).permute(0, 2, 3, 1)


def _padded(x: Tensor, padding: Padding) -> Tensor:  # to [batch, channels, height, width]
    top, left, bottom, right = padding
    return F.pad(x, (0, 0, left, right, top, bottom)).permute(0, 3, 1, 2)


def _bounded(op: Any, y: Tensor) -> Tensor:
    return y if op.activation == "none" else y.clamp_(*op.bounds)


_TRANSLATIONS: dict[str, Callable[..., Tensor]] = {
    "activation": _activation,
    "add": lambda op, weights, shortcut, branch: _bounded(op, shortcut + branch),
    "affine": lambda op, weights, x: torch.addcmul(weights["offset"], x, weights["gain"]),
    "conv": _conv,
    "energy": _energy,
    "gate": lambda op, weights, x, factors: x * factors,
    "join": lambda op, weights, *parts: torch.cat([part.flatten(1) for part in parts], dim=1),
    "linear": lambda op, weights, x: F.linear(x.flatten(1), weights["weight"], weights["bias"]),
    "mean": lambda op, weights, x: x.mean(dim=(1, 2), keepdim=True),
    "normalize": _normalize,
    "pool": _pool,
}
