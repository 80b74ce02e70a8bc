"""Readouts turn a layer's activity into one number per class or target. They run in float on the device."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.graph.ops.energy import Energy, grid_matrix
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.linear import Linear
from fftrain.models.blocks import Shape, as_affine, flatten
from fftrain.models.draft import Draft
from fftrain.models.spec import tensor_name


class _SummedSquares(torch.autograd.Function):
    """[batch, cells, channels]: squares summed with the weights `cells`, [cells, positions].

    Autograd would pass over the whole activity four times for the gradient, a quarter of a step's time on a CPU.
    """

    @staticmethod
    def forward(context: Any, activity: Tensor, cells: Tensor) -> Tensor:
        cells = cells.to(activity.dtype).expand(len(activity), -1, -1)
        context.save_for_backward(activity, cells)
        return torch.bmm(cells, (activity * activity).permute(0, 2, 3, 1).flatten(1, 2))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        activity, cells = context.saved_tensors
        values = activity.permute(0, 2, 3, 1)
        spread = torch.bmm(cells.mT, (2 * gradient).to(cells.dtype)).view(values.shape)
        return spread.mul_(values).permute(0, 3, 1, 2), None


class Readout(nn.Module):
    def describe(self, draft: Draft, source: str) -> str:
        """Add the same computation to a graph, and return the name of its result."""
        raise NotImplementedError


class GridEnergy(Readout):
    """Squared activity, averaged on a 2x2 grid, then a linear map."""

    grid: Tensor

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__()
        self.register_buffer("grid", torch.tensor(grid_matrix(*shape[:2])), persistent=False)
        self.linear = nn.Linear(len(self.grid) * shape[2], outputs)
        nn.init.zeros_(self.linear.weight)

    def forward(self, activity: Tensor) -> Tensor:  # [batch, channels, height, width]
        return self.linear(_SummedSquares.apply(activity, self.grid).flatten(1)).float()

    def describe(self, draft: Draft, source: str) -> str:
        energy = draft.add(Energy, "energy", source)
        return draft.add(Linear, "scores", energy, weight=self.linear.weight, bias=self.linear.bias)


class Straight(Readout):
    """A linear map of the values themselves: logistic regression for classes, and ridge regression for numbers."""

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(math.prod(shape), outputs)
        nn.init.zeros_(self.linear.weight)

    def forward(self, activity: Tensor) -> Tensor:  # [batch, channels, height, width]
        return self.linear(flatten(activity)).float()

    def describe(self, draft: Draft, source: str) -> str:
        return draft.add(Linear, "scores", source, weight=self.linear.weight, bias=self.linear.bias)


class GroupGoodness(Readout):
    """Each group owns an equal share of the channels; its goodness is their mean energy."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, activity: Tensor) -> Tensor:  # [batch, channels, height, width]
        positions = activity[0, 0].numel()
        energy = _SummedSquares.apply(activity, activity.new_ones(1, positions))[:, 0].float() / positions
        return energy.unflatten(1, (self.groups, -1)).mean(dim=2)  # [batch, groups]

    def describe(self, draft: Draft, source: str) -> str:
        return draft.add(Goodness, "goodness", source, groups=self.groups)


class Head(nn.Module):
    """An affine norm and a linear map on several layers' concatenated activities: a `scores` term per layer."""

    def __init__(self, shapes: dict[int, Shape], outputs: int) -> None:
        super().__init__()
        self.layers = list(shapes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(math.prod(shape), eps=1e-2) for shape in shapes.values())
        self.weights = nn.ParameterList(torch.zeros(outputs, math.prod(shape)) for shape in shapes.values())
        self.bias = nn.Parameter(torch.zeros(outputs))
        # Adam moves every weight by about the same step, so a wide head needs a smaller one.
        self.scale = min(1.0, 8 / math.sqrt(sum(math.prod(shape) for shape in shapes.values())))

    def terms(self, activities: dict[int, Tensor]) -> dict[str, Tensor]:
        """The head learns from activities without changing the layers that made them."""
        terms = {}
        for layer, norm, weight in zip(self.layers, self.norms, self.weights, strict=True):
            product = F.linear(norm(flatten(activities[layer].detach())), weight).float()
            terms[tensor_name(layer, "scores")] = product * self.scale + self.bias / len(self.layers)
        return terms

    def forward(self, activities: dict[int, Tensor]) -> Tensor:
        return torch.stack(list(self.terms(activities).values())).sum(dim=0)

    def describe(self, draft: Draft, source: str, layer: int) -> str:
        index = self.layers.index(layer)
        gain, offset = as_affine(self.norms[index])  # type: ignore[arg-type]
        weight = self.weights[index] * self.scale
        return draft.add(
            Linear, "scores", source, weight=weight * gain, bias=weight @ offset + self.bias / len(self.layers)
        )
