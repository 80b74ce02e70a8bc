"""The improved Forward-Forward algorithm of Ortiz Torres, Lange and Raulf: a group of channels per class."""

from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.base.units import round_up
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import EARLY_EXIT, MULTI_PASS, ONE_PASS
from ffruntime.graph.ops.affine import Affine
from fftrain.models.blocks import Body, Convolution, Shape, as_affine
from fftrain.models.draft import Draft
from fftrain.models.readouts import GroupGoodness, Head, Readout
from fftrain.models.spec import LayerSpec
from fftrain.rules.base import Rule, Signal
from fftrain.rules.registry import register


class InputNormedBody(Body):
    """BatchNorm, convolution, pool, ReLU. The norm cannot fold through zero padding, so it stays an operation."""

    def __init__(self, spec: LayerSpec, shape: Shape) -> None:
        super().__init__()
        self.norm, self.conv = nn.BatchNorm2d(shape[2]), Convolution(spec, shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.norm(x)).relu()

    def describe(self, draft: Draft, source: str) -> str:
        gain, offset = as_affine(self.norm)
        return self.conv.describe(draft, draft.add(Affine, "normed", source, gain=gain, offset=offset), keeps_sums=True)


@register("group")
class Group(Rule):
    chunk = 2
    head: Head
    output = "goodness"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.head = Head(dict(list(self.shapes.items())[-2:]), self.task.outputs)

    def body(self, number: int, spec: LayerSpec, shape: Shape) -> Body:
        return InputNormedBody(replace(spec, width=round_up(spec.width, self.task.outputs)), shape)

    def readout(self, number: int, shape: Shape) -> Readout:
        return GroupGoodness(self.task.outputs)

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        """The channel-wise loss: the true class's goodness against all the classes'."""
        return F.cross_entropy(scores, target)

    def advance(self, number: int, signal: Signal, target: Tensor) -> tuple[Signal, Tensor | None]:
        passed, loss = super().advance(number, signal, target)
        if loss is not None and number == len(self.bodies):
            loss = F.cross_entropy(self.head({number - 1: signal[0], number: passed[0]}), target) + loss
        return passed, loss

    def plans(self) -> dict[str, Plan]:
        return {
            ONE_PASS: Plan("scores", select=list),
            MULTI_PASS: Plan("goodness", select=lambda losses: list(losses)[-2:]),
            EARLY_EXIT: Plan("goodness"),
        }
