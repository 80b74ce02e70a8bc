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
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.pool import Pool
from ffruntime.graph.tensors import Arrays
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
ROLES = ("weight", "bias", "gain", "offset")


def run_in_torch(op: Operation, inputs: list[Tensor], weights: Weights) -> Tensor:
    if op.kind not in _TRANSLATIONS:
        raise OptionError(f"{op.output} is the operation {op.kind!r}, which a pretrained network cannot hold.")
    return _TRANSLATIONS[op.kind](op, weights, *inputs)


def weights_of(op: Operation, parameters: Arrays) -> dict[str, Tensor]:
    """They share their memory with the arrays."""
    return {role: torch.from_numpy(op.array(parameters, role)) for role in ROLES if op.key(role) in parameters}


def apply_in_torch(op: Operation, inputs: Inputs, parameters: Arrays) -> np.ndarray:
    """What `op.apply` gives."""
    return run_in_torch(op, [torch.from_numpy(x) for x in inputs], weights_of(op, parameters)).numpy()


def _conv(op: Conv, weights: Weights, x: Tensor) -> Tensor:
    x, padding = x.reshape(len(x), 1, 1, -1) if op.flatten else x, op.padding
    maps, margins = (x.permute(0, 3, 1, 2), padding[:2]) if padding[:2] == padding[2:] else (_padded(x, padding), 0)
    y = F.conv2d(maps, weights["weight"].permute(0, 3, 1, 2), weights["bias"], op.stride, margins, groups=op.groups)
    return _bounded(op, y if op.pool == (1, 1) else F.max_pool2d(y, op.pool)).permute(0, 2, 3, 1)


def _pool(op: Pool, weights: Weights, x: Tensor) -> Tensor:
    pool: Any = {"max": F.max_pool2d, "average": F.avg_pool2d}[op.statistic]
    return pool(_padded(x, op.padding), op.kernel, op.stride).permute(0, 2, 3, 1)


def _padded(x: Tensor, padding: Padding) -> Tensor:  # to [batch, channels, height, width]
    top, left, bottom, right = padding
    return F.pad(x, (0, 0, left, right, top, bottom)).permute(0, 3, 1, 2)


def _bounded(op: Any, y: Tensor) -> Tensor:
    return y if op.activation == "none" else y.clamp_(*op.bounds)


_TRANSLATIONS: dict[str, Callable[..., Tensor]] = {
    "activation": lambda op, weights, x: FUNCTIONS[op.function](x),
    "add": lambda op, weights, shortcut, branch: _bounded(op, shortcut + branch),
    "affine": lambda op, weights, x: torch.addcmul(weights["offset"], x, weights["gain"]),
    "conv": _conv,
    "gate": lambda op, weights, x, factors: x * factors,
    "linear": lambda op, weights, x: F.linear(x.flatten(1), weights["weight"], weights["bias"]),
    "mean": lambda op, weights, x: x.mean(dim=(1, 2), keepdim=True),
    "pool": _pool,
}
