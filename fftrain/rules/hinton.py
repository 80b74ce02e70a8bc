"""Hinton's Forward-Forward algorithm: goodness above a threshold with the true label laid on, below with a wrong one."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.errors import OptionError
from ffruntime.graph import ops
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import EARLY_EXIT, LABEL, MULTI_PASS, ONE_PASS, Loss
from fftrain.draft import Draft
from fftrain.layers import Body, Convolution, Shape, flatten, normalize
from fftrain.readouts import GroupGoodness, Head, Readout
from fftrain.rules.base import Rule, Signal
from fftrain.rules.registry import register
from fftrain.spec import LayerSpec

Overlay = Literal["pixels", "pattern", "embedding"]


def label_images(overlay: Overlay, shape: Shape, classes: int) -> Tensor:
    """What each label adds to a sample: [classes, height, width, channels], for a strength of 1."""
    height, width, channels = shape
    if overlay == "pixels":
        if classes >= math.prod(shape):
            raise OptionError(f"A sample is too small to carry {classes} labels as pixels. Use overlay=embedding.")
        return 10 * torch.eye(classes, math.prod(shape)).reshape(classes, *shape)
    # A wave per class, with its own direction and frequency, fine enough for every kernel to tell them apart.
    waves = torch.Generator().manual_seed(0)
    frequency = math.pi * (torch.rand(2, classes, 1, 1, 1, generator=waves) * 2 - 1)
    phase = 2 * math.pi * torch.rand(classes, 1, 1, channels, generator=waves)
    rows, columns = torch.arange(height)[:, None, None], torch.arange(width)[:, None]
    return torch.sin(frequency[0] * rows + frequency[1] * columns + phase)


class LabelledBody(Body):
    """The first layer. It is linear up to the pool, so the sample's and the labels' shares are computed apart."""

    def __init__(self, spec: LayerSpec, shape: Shape, classes: int, overlay: Overlay, strength: float) -> None:
        super().__init__()
        self.conv = Convolution(spec, shape, bias=True)
        images = strength * label_images(overlay, shape, classes)
        # As pixels, the label replaces the first values of the sample; otherwise it is added.
        self.mask: Tensor | None
        self.register_buffer("mask", (images.sum(dim=0) == 0).float() if overlay == "pixels" else None)
        self.images = nn.Parameter(images, requires_grad=overlay == "embedding")

    def shares(self) -> Tensor:  # [classes, channels, height, width]
        return self.conv.convolve(self.images.permute(0, 3, 1, 2), None)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """`labels` is [batch, rows, classes], weights on the classes. The result has batch * rows entries."""
        x = x if self.mask is None else x * self.mask.permute(2, 0, 1)
        sample = self.conv.convolve(x, self.conv.bias).permute(0, 2, 3, 1)
        laid_on = sample.flatten(1)[:, None] + labels @ flatten(self.shares())
        return self.conv.max_pool(laid_on.reshape(-1, *sample.shape[1:]).permute(0, 3, 1, 2)).relu()

    def describe(self, draft: Draft, source: str) -> str:
        if self.mask is not None:
            source = draft.add(ops.Affine, "masked", source, gain=self.mask, offset=0 * self.mask)
        sample = self.conv.describe(draft, source, "sample", pool=(1, 1), relu=False)
        table = flatten(self.shares())
        neutral = table.mean(dim=0, keepdim=True)
        return draft.add(ops.AddLabel, "activity", sample, LABEL, table=table, neutral=neutral, pool=self.conv.pool)


class NormalizedBody(Body):
    """A later layer sees only the direction of its input, so it cannot copy the goodness of the layer before."""

    def __init__(self, spec: LayerSpec, shape: Shape) -> None:
        super().__init__()
        self.conv = Convolution(spec, shape, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(normalize(x)).relu()

    def describe(self, draft: Draft, source: str) -> str:
        return self.conv.describe(draft, draft.add(ops.Normalize, "normed", source))


@register("hinton")
class Hinton(Rule):
    @dataclass(frozen=True)
    class Options:
        threshold: float = 1.0  # of the goodness, which is the mean square of a layer's activity
        sharpness: float = 10.0  # multiplies goodness less threshold inside the logistic function
        overlay: Overlay = "embedding"
        strength: float = 1.0  # of the overlay, in standard deviations of the input
        negatives: Literal["random", "hard"] = "hard"

    published = {"overlay": "pixels", "negatives": "random"}
    head: Head
    output = "goodness"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.head = Head(dict(list(self.shapes.items())[1:] or self.shapes), self.task.outputs)

    def body(self, number: int, spec: LayerSpec, shape: Shape) -> Body:
        if number > 1:
            return NormalizedBody(spec, shape)
        return LabelledBody(spec, shape, self.task.outputs, self.options.overlay, self.options.strength)

    def readout(self, number: int, shape: Shape) -> Readout:
        return GroupGoodness(1)

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        positive, negative = (self.options.sharpness * (scores.view(-1, 2) - self.options.threshold)).unbind(dim=1)
        return (F.softplus(-positive) + F.softplus(negative)).mean()

    def device_loss(self, on: str) -> Loss:
        return Loss("threshold", on, {"threshold": self.options.threshold, "sharpness": self.options.sharpness})

    def begin(self, x: Tensor, target: Tensor) -> tuple[Signal, Tensor]:
        with torch.no_grad():
            neutral = self.activities(x)
        scores = self.head(neutral)
        # A wrong label, drawn by Gumbel's trick: evenly, or as often as the head would be taken in by it.
        appeal = scores.detach() * (self.options.negatives == "hard") - torch.empty_like(scores).exponential_().log()
        wrong = appeal.scatter(1, target[:, None], -math.inf).argmax(dim=1)
        labels = torch.eye(self.task.outputs, device=x.device)[torch.stack([target, wrong], dim=1)]
        return (x, labels), F.cross_entropy(scores, target)

    def advance(self, number: int, signal: Signal, target: Tensor) -> tuple[Signal, Tensor]:
        activity = self.bodies[number - 1](*signal)
        return (activity,), self.loss(self.readouts[str(number)](activity), target)

    def activities(self, x: Tensor, labels: Tensor | None = None) -> dict[int, Tensor]:
        """Under the neutral label, which weighs all classes alike, unless `labels` are given."""
        classes = self.task.outputs
        activities = {1: self.bodies[0](x, x.new_full((1, 1, classes), 1 / classes) if labels is None else labels)}
        for number, body in enumerate(self.bodies[1:], 2):
            activities[number] = body(activities[number - 1])
        return activities

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        each = torch.eye(self.task.outputs, device=x.device)[None]
        parts = [self.read(self.activities(part, each)) for part in x.split(-(-len(x) // self.task.outputs))]
        goodness = {name: torch.cat([part[name] for part in parts]).view(len(x), -1) for name in parts[0]}
        return goodness | self.head.terms(self.activities(x))

    def plans(self) -> dict[str, Plan]:
        return {
            ONE_PASS: Plan("scores", select=list),
            MULTI_PASS: Plan("goodness", "each"),
            EARLY_EXIT: Plan("goodness", "each"),
        }
