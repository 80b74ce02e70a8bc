"""The bodies of layers. Activities are [batch, channels, height, width]; a dense layer's sides are 1."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.errors import OptionError
from ffruntime.graph.network import INPUT
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.normalize import EPSILON
from ffruntime.graph.tensors import Quantization
from fftrain.models.draft import Draft
from fftrain.models.spec import WIDEST, LayerSpec

Shape = tuple[int, int, int]  # height, width, channels


def flatten(activity: Tensor) -> Tensor:
    """[batch, features] in the engines' order: height, width, channels."""
    return activity.permute(0, 2, 3, 1).flatten(1)


def normalize(activity: Tensor) -> Tensor:
    """Each sample scaled to a mean square of one."""
    power = activity.square().mean(dim=tuple(range(1, activity.ndim)), keepdim=True, dtype=torch.float32)
    return activity * (power + EPSILON).rsqrt().to(activity.dtype)


class Standardize(nn.Module):
    """Raw values, channels last, to zero mean and unit deviation."""

    offset: Tensor
    deviation: Tensor

    def __init__(self, channels: int, pixels: bool = False) -> None:
        super().__init__()
        self.pixels = pixels
        self.register_buffer("offset", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def fit(self, values: np.ndarray) -> None:
        # Pixels share one whole offset and one scale, so that a frame is a quantised tensor as it stands.
        flat = values.reshape(-1, 1 if self.pixels else len(self.offset)).astype(np.float64)
        mean, deviation = flat.mean(axis=0), flat.std(axis=0)
        self.offset[:] = torch.from_numpy(mean.round() if self.pixels else mean)
        self.deviation[:] = torch.from_numpy(np.where(deviation > 1e-7 * np.abs(mean), deviation, 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (values.float() - self.offset) / self.deviation

    def describe(self, draft: Draft) -> str:
        if self.pixels:
            draft.quantization[INPUT] = Quantization(1 / float(self.deviation[0]), int(self.offset[0]) - 128)
            return INPUT
        return draft.add(Affine, "standard", INPUT, gain=1 / self.deviation, offset=-self.offset / self.deviation)


class Convolution(nn.Module):
    """A convolution or dense map, then a max-pool. Along a side of 1, kernel and pool are 1."""

    def __init__(self, spec: LayerSpec, shape: Shape, bias: bool = False, groups: int = 1) -> None:
        super().__init__()
        if spec.expansion or not spec.width:
            raise OptionError(
                f"This rule's layers are one convolution each, and {spec} is {'a block' if spec.width else 'none'}. "
                f"Use --rule energy or backprop, or a SPEC without {'x' if spec.width else spec}."
            )
        self.dense, self.groups = spec.dense, groups
        *sides, channels = (1, 1, math.prod(shape)) if spec.dense else shape
        kernel = [spec.kernel if side > 1 else 1 for side in sides]
        self.padding = _pair([spec.margin if side > 1 else 0 for side in sides])
        self.stride = _pair([spec.stride if side > 1 else 1 for side in sides])
        sides = [(n + 2 * p - k) // s + 1 for n, p, k, s in zip(sides, self.padding, kernel, self.stride, strict=True)]
        if min(sides) < 1:
            raise OptionError(
                f"The layer {spec} gets a {shape[0]}x{shape[1]} input, smaller than its kernel. Pool less."
            )
        self.pool = _pair([min(spec.pool, side) for side in sides])
        self.shape: Shape = (sides[0] // self.pool[0], sides[1] // self.pool[1], spec.width)
        bound = (channels // groups * math.prod(kernel)) ** -0.5
        self.weight = nn.Parameter(torch.empty(spec.width, channels // groups, *kernel).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(spec.width)) if bias else None

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.dense:
            return F.linear(flatten(x), self.weight.flatten(1), bias)[:, :, None, None]
        return F.conv2d(x, self.weight, bias, self.stride, self.padding, groups=self.groups)

    def max_pool(self, x: Tensor) -> Tensor:
        return x if self.pool == (1, 1) else F.max_pool2d(x, self.pool)

    def forward(self, x: Tensor) -> Tensor:
        return self.max_pool(self.convolve(x, self.bias))

    def describe(
        self,
        draft: Draft,
        source: str,
        role: str = "activity",
        folded: tuple[Tensor, Tensor] | None = None,
        **fields: object,
    ) -> str:
        """`folded` is a positive gain and an offset per channel, to apply before the ReLU."""
        gain, offset = folded or (torch.ones_like(self.weight[:, 0, 0, 0]), torch.zeros_like(self.weight[:, 0, 0, 0]))
        weight = (self.weight * gain[:, None, None, None]).permute(0, 2, 3, 1)
        bias = offset if self.bias is None else self.bias * gain + offset
        fields = {
            "padding": self.padding * 2,
            "stride": self.stride,
            "pool": self.pool,
            "flatten": self.dense,
            "groups": self.groups,
            **fields,
        }
        return draft.add(Conv, role, source, weight=weight, bias=bias, **fields)


class PositiveNorm(nn.BatchNorm2d):
    """BatchNorm whose gain is never negative, so that it commutes with a max-pool and folds into a convolution."""

    def forward(self, x: Tensor) -> Tensor:
        gain = self.weight.abs()
        return F.batch_norm(
            x, self.running_mean, self.running_var, gain, self.bias, self.training, self.momentum or 0, self.eps
        )


def as_affine(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The gain and offset that a trained BatchNorm applies."""
    assert norm.running_var is not None and norm.running_mean is not None
    gain = (norm.weight.abs() if isinstance(norm, PositiveNorm) else norm.weight) / (norm.running_var + norm.eps).sqrt()
    return gain, norm.bias - norm.running_mean * gain


class Body(nn.Module):
    """What a layer passes on. `describe` adds the same computation to a graph, ending in the tensor `activity`."""

    @property
    def convolutions(self) -> list[Convolution]:
        """In the order in which they were made."""
        return [module for module in self.modules() if isinstance(module, Convolution)]

    @property
    def shape(self) -> Shape:
        """Of the activity."""
        return self.convolutions[-1].shape

    def describe(self, draft: Draft, source: str) -> str:
        raise NotImplementedError


class Inputs(Body):
    """The standardised sample as it is."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape = shape

    @property
    def shape(self) -> Shape:
        return self._shape

    def forward(self, x: Tensor) -> Tensor:
        return x

    def describe(self, draft: Draft, source: str) -> str:
        if source == INPUT:
            raise OptionError("A readout straight on the inputs is for tables and sensors. Use a SPEC without in.")
        return source


class NormedBody(Body):
    """Convolution, pool, BatchNorm, ReLU. On the device that is one operation."""

    def __init__(self, spec: LayerSpec, shape: Shape) -> None:
        super().__init__()
        self.conv, self.norm = Convolution(spec, shape), PositiveNorm(spec.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu_()

    def describe(self, draft: Draft, source: str) -> str:
        return self.conv.describe(draft, source, folded=as_affine(self.norm))


class Stage(nn.Module):
    """A convolution of a block, with its BatchNorm and, unless it is the last, a ReLU."""

    def __init__(self, spec: LayerSpec, shape: Shape, groups: int = 1, rectified: bool = True) -> None:
        super().__init__()
        self.conv, self.norm = Convolution(spec, shape, groups=groups), PositiveNorm(spec.width)
        self.rectified = rectified

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x))
        return y.relu_() if self.rectified else y

    def describe(self, draft: Draft, source: str, role: str) -> str:
        activation = "relu" if self.rectified else "none"
        return self.conv.describe(draft, source, role, as_affine(self.norm), activation=activation, exact=True)


class InvertedResidual(Body):
    """A 1x1 convolution widens, a depthwise one filters, and a 1x1 narrows. An input of that shape is added."""

    def __init__(self, spec: LayerSpec, shape: Shape) -> None:
        super().__init__()
        wide, pointwise = spec.expansion * shape[2], LayerSpec(spec.width, kernel=1, margin=0)
        if wide > WIDEST:
            raise OptionError(f"The block {spec} is {wide} channels wide inside; the limit is {WIDEST}. Expand less.")
        self.expand = Stage(replace(pointwise, width=wide), shape) if spec.expansion > 1 else None
        self.depthwise = Stage(replace(spec, width=wide, expansion=0), (*shape[:2], wide), groups=wide)
        self.project = Stage(pointwise, self.depthwise.conv.shape, rectified=False)
        self.residual = self.shape == shape

    def forward(self, x: Tensor) -> Tensor:
        branch = self.project(self.depthwise(self.expand(x) if self.expand else x))
        return x + branch if self.residual else branch

    def describe(self, draft: Draft, source: str) -> str:
        wide = self.expand.describe(draft, source, "expanded") if self.expand else source
        filtered = self.depthwise.describe(draft, wide, "filtered")
        branch = self.project.describe(draft, filtered, "branch" if self.residual else "activity")
        return draft.add(Add, "activity", source, branch) if self.residual else branch


def _pair(values: list[int]) -> tuple[int, int]:
    return values[0], values[1]
