"""Hinton's Forward-Forward algorithm: goodness above a threshold with the true label, and below with a wrong one."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.errors import OptionError
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import EARLY_EXIT, LABEL, MULTI_PASS, ONE_PASS, Loss
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.normalize import Normalize
from fftrain.models.blocks import Body, Convolution, NormedBody, PositiveNorm, Shape, as_affine, flatten, normalize
from fftrain.models.draft import Draft
from fftrain.models.readouts import GroupGoodness, Head, Readout
from fftrain.models.spec import LayerSpec
from fftrain.rules.base import Rule, Signal
from fftrain.rules.registry import register

PIXEL_STRENGTH = 10  # in standard deviations of the input


def label_images(overlay: str, shape: Shape, classes: int) -> Tensor:
    """What each label adds to a sample: [classes, height, width, channels]."""
    height, width, channels = shape
    if overlay == "pixels":
        if classes >= math.prod(shape):
            raise OptionError(f"A sample is too small to carry {classes} labels as pixels. Use overlay=embedding.")
        return PIXEL_STRENGTH * torch.eye(classes, math.prod(shape)).reshape(classes, *shape)
    # A wave per class, with its own direction and frequency, so that a kernel sees the label wherever it stands.
    frequency = math.pi * (2 * torch.rand(2, classes, 1, 1, 1) - 1)
    rows, columns = torch.arange(height)[:, None, None], torch.arange(width)[:, None]
    return torch.sin(frequency[0] * rows + frequency[1] * columns + 2 * math.pi * torch.rand(classes, 1, 1, channels))


class LabelledBody(Body):
    """The first layer. It is linear up to the pool, so the sample's and the labels' shares are computed apart."""

    images: Tensor | None
    mask: Tensor | None

    def __init__(self, spec: LayerSpec, shape: Shape, classes: int, options: "Hinton.Options") -> None:
        super().__init__()
        self.conv, self.contrast = Convolution(spec, shape, bias=True), options.contrast
        self.norm = PositiveNorm(spec.width) if options.norm == "batch" else None
        # An embedding is the same at every position, so it can be added after the pool.
        self.embedding = nn.Parameter(torch.randn(classes, spec.width)) if options.overlay == "embedding" else None
        images = label_images(options.overlay, shape, classes) if self.embedding is None else None
        self.register_buffer("images", images)
        # As pixels, the label replaces the sample's first values.
        self.register_buffer("mask", 1 - images.sum(dim=0).sign() if options.overlay == "pixels" else None)  # type: ignore[union-attr]

    def shares(self) -> Tensor:  # [classes, channels, height, width]
        if self.images is not None:
            return self.conv.convolve(self.images.permute(0, 3, 1, 2), None)
        return self.embedding[:, :, None, None].expand(-1, -1, *self.conv.shape[:2])  # type: ignore[index]

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """`labels` is [batch, rows, classes], weights on the classes. The result has batch * rows entries."""
        x = normalize(x) if self.contrast else x
        x = x if self.mask is None else x * self.mask.permute(2, 0, 1)
        sample = (self.conv(x) if self.images is None else self.conv.convolve(x, self.conv.bias)).permute(0, 2, 3, 1)
        y = (sample.flatten(1)[:, None] + labels @ flatten(self.shares())).reshape(-1, *sample.shape[1:])
        y = y.permute(0, 3, 1, 2) if self.images is None else self.conv.max_pool(y.permute(0, 3, 1, 2))
        return (self.norm(y) if self.norm else y).relu()

    def describe(self, draft: Draft, source: str) -> str:
        source = draft.add(Normalize, "normed", source) if self.contrast else source
        if self.mask is not None:
            source = draft.add(Affine, "masked", source, gain=self.mask, offset=0 * self.mask)
        before, after = (self.conv.pool, (1, 1)) if self.images is None else ((1, 1), self.conv.pool)
        folded = as_affine(self.norm) if self.norm else None
        sample = self.conv.describe(
            draft,
            source,
            "sample",
            folded,
            pool=before,
            activation="none",
            keeps_sums=self.contrast and self.mask is None,
        )
        table = flatten(self.shares() * (folded[0][:, None, None] if folded else 1))
        neutral = table.mean(dim=0, keepdim=True)
        return draft.add(AddLabel, "activity", sample, LABEL, table=table, neutral=neutral, pool=after)


class NormalizedBody(Body):
    """A layer that sees only the direction of its input, so that it cannot copy the goodness of the layer before."""

    def __init__(self, spec: LayerSpec, shape: Shape) -> None:
        super().__init__()
        self.conv = Convolution(spec, shape, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(normalize(x)).relu()

    def describe(self, draft: Draft, source: str) -> str:
        return self.conv.describe(draft, draft.add(Normalize, "normed", source), keeps_sums=True)


@register("hinton")
class Hinton(Rule):
    @dataclass(frozen=True)
    class Options:
        threshold: float = 0.5  # of the goodness, which is the mean square of a layer's activity
        sharpness: float = 20.0  # multiplies goodness less threshold inside the logistic function
        overlay: Literal["pixels", "pattern", "embedding"] = "embedding"
        norm: Literal["length", "batch"] = "batch"
        negatives: int = 1  # wrong labels per sample
        contrast: bool = False  # whether the input is normalised to unit length too

    head: Head
    output = "goodness"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if (
            not 0 < self.options.negatives < self.task.outputs
            or min(self.options.threshold, self.options.sharpness) <= 0
        ):
            raise OptionError(f"Give a threshold and a sharpness above 0, and 1 to {self.task.outputs - 1} negatives.")
        self.head = Head(self.shapes, self.task.outputs)

    @classmethod
    def published(cls, specs: tuple[LayerSpec, ...]) -> dict[str, Any]:
        overlay = "pixels" if specs[0].dense else "pattern"  # a convolution would see pixels in one corner only
        return {"overlay": overlay, "norm": "length", "threshold": 1.0, "sharpness": 10.0}

    def body(self, number: int, spec: LayerSpec, shape: Shape) -> Body:
        if number == 1:
            return LabelledBody(spec, shape, self.task.outputs, self.options)
        return NormedBody(spec, shape) if self.options.norm == "batch" else NormalizedBody(spec, shape)

    def readout(self, number: int, shape: Shape) -> Readout:
        return GroupGoodness(1)

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        """`scores` holds each sample's goodness under its true label, then under its wrong ones."""
        margins = self.options.sharpness * (scores.view(-1, 1 + self.options.negatives) - self.options.threshold)
        return F.softplus(-margins[:, 0]).mean() + F.softplus(margins[:, 1:]).mean()

    def device_loss(self, on: str) -> Loss:
        return Loss("threshold", on, {"threshold": self.options.threshold, "sharpness": self.options.sharpness})

    def begin(self, x: Tensor, target: Tensor) -> tuple[Signal, Tensor]:
        self.bodies.eval()  # the norms' statistics belong to the positive and negative passes
        with torch.no_grad():
            neutral = self.activities(x)
        self.bodies.train(self.training)
        scores = self.head(neutral)
        wrong = torch.rand_like(scores).scatter(1, target[:, None], -1).topk(self.options.negatives).indices
        labels = torch.eye(self.task.outputs, device=x.device)[torch.cat([target[:, None], wrong], dim=1)]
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
