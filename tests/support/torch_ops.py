"""Every operation in PyTorch, written apart from the numpy ones that are held against it. Tensors are channels last."""

import torch
import torch.nn.functional as F

from ffruntime.graph.ops.energy import grid_cell
from ffruntime.graph.ops.normalize import EPSILON

FUNCTIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "sigmoid": F.sigmoid,
    "swish": F.silu,
}


def channels_first(function, x, *arguments, padding=(0, 0, 0, 0)):
    top, left, bottom, right = padding
    return function(F.pad(x.permute(0, 3, 1, 2), (left, right, top, bottom)), *arguments).permute(0, 2, 3, 1)


def conv(op, parameters, x):
    x = x.reshape(len(x), 1, 1, -1) if op.flatten else x
    weight, bias = op.array(parameters, "weight").permute(0, 3, 1, 2), op.array(parameters, "bias")
    y = channels_first(F.conv2d, x, weight, bias, op.stride, 0, 1, op.groups, padding=op.padding)
    return FUNCTIONS[op.activation](channels_first(F.max_pool2d, y, op.pool))


def activation(op, parameters, x):
    before, after = (op.array(parameters, role) if op.gains else 1 for role in ("input_gain", "output_gain"))
    return after * FUNCTIONS[op.function](before * x)


def add_label(op, parameters, x, label):
    return channels_first(F.max_pool2d, x + (label @ op.array(parameters, "table")).reshape(x.shape), op.pool).relu()


def normalize(op, parameters, x):
    y = x / (x.square().mean(dim=(1, 2, 3), keepdim=True) + EPSILON).sqrt()
    return y.relu() if op.relu else y


def energy(op, parameters, x):
    sizes, strides = zip(*map(grid_cell, x.shape[1:3]), strict=True)
    return channels_first(F.avg_pool2d, x.square(), sizes, strides).flatten(1)


def pool(op, parameters, x):
    function = F.max_pool2d if op.statistic == "max" else F.avg_pool2d
    return channels_first(function, x, op.kernel, op.stride, padding=op.padding)


def distance(op, parameters, x):
    root = op.array(parameters, "weights").sqrt()
    return torch.cdist(x.flatten(1) * root, op.array(parameters, "means") * root).amin(dim=1, keepdim=True).square()


def bands(op, parameters, x):
    parts = (
        F.conv2d(x, op.array(parameters, role).transpose(1, 2), stride=(op.stride, 1)) for role in ("cosines", "sines")
    )
    power = 1 + op.array(parameters, "gain") * sum(part.square() for part in parts).permute(0, 2, 3, 1)
    return torch.stack([power.mean(1), power.square().mean(1) / power.mean(1).square()], dim=1).log().flatten(1)


def roughness(op, parameters, x):
    windows = x[:, :: op.step].unfold(2, op.lag + 1, 1)
    return (windows[..., [1, -1]] - windows[..., :1]).square().mean(dim=(1, 2)).mT.flatten(1)


IN_TORCH = {
    "activation": activation,
    "add": lambda op, parameters, a, b: FUNCTIONS[op.activation](a + b),
    "add_label": add_label,
    "affine": lambda op, parameters, x: x * op.array(parameters, "gain") + op.array(parameters, "offset"),
    "bands": bands,
    "conv": conv,
    "distance": distance,
    "energy": energy,
    "gate": lambda op, parameters, x, factors: x * factors,
    "goodness": lambda op, parameters, x: x.square().unflatten(3, (op.groups, -1)).mean(dim=(1, 2, 4)),
    "join": lambda op, parameters, *parts: torch.cat([part.flatten(1) for part in parts], dim=1),
    "linear": lambda op, parameters, x: F.linear(
        x.flatten(1), op.array(parameters, "weight"), op.array(parameters, "bias")
    ),
    "log": lambda op, parameters, x: (x.flatten(1) + op.array(parameters, "floor")).log(),
    "mean": lambda op, parameters, x: x.mean(dim=(1, 2), keepdim=True),
    "normalize": normalize,
    "pool": pool,
    "roughness": roughness,
    "softmax": lambda op, parameters, x: x.softmax(dim=-1),
    "sum": lambda op, parameters, *terms: torch.stack(terms).sum(dim=0),
}


def in_torch(op, tensors, parameters):
    return IN_TORCH[op.kind](op, parameters, *(tensors[name] for name in op.inputs))
