"""The Metamorphic Forward Adaptation Network: each layer encodes the input and the target into one space.

A layer's `activity` is the input's encoding, before any norm or ReLU. Its decoder, `scores`, learns by cross-entropy
or squared error. The paper's decoder reads the activity and cannot change it. Ours is `joint`: it reads the activity
through `Normalize(relu=True)`, and its loss reaches the layer's encoder too. On the device, a layer has
`Loss("cosine", activity, options)`, which stands for the decoder's loss (stopped at the activity if `joint` is 0) plus

    contrast * (-cos(activity, positive) + alpha1 * cos(activity, negative) + alpha2 * cos(positive, negative))

- Classes: row c of the map to `goodness` is the encoding of class c. A negative is that of a wrong class.
- Numbers: the layer's `target_encoder` gives the encodings. A negative is the targets, each moved up or down by an
  amount between the options `nearest` and `farthest`.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ffruntime.errors import OptionError
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import EARLY_EXIT, MULTI_PASS, ONE_PASS, TARGET, Loss
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.normalize import Normalize
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.blocks import Body, Convolution, Shape, flatten, normalize
from fftrain.models.draft import Draft
from fftrain.models.readouts import Readout
from fftrain.models.spec import LayerSpec, tensor_name
from fftrain.rules.base import Rule, Signal
from fftrain.rules.registry import register


def rectify(encoding: Tensor) -> Tensor:
    return normalize(encoding).relu()


def direction(encoding: Tensor) -> Tensor:  # [batch, features], of length one
    return F.normalize(flatten(encoding).float())


def spread_bias(conv: Convolution, bound: float) -> None:
    """Without a bias, a norm would erase the size of a lone number, and leave only its sign."""
    assert conv.bias is not None
    nn.init.uniform_(conv.bias, -bound, bound)


class InputEncoder(Body):
    def __init__(self, spec: LayerSpec, shape: Shape, first: bool) -> None:
        super().__init__()
        self.conv, self.first = Convolution(spec, shape, bias=True), first
        spread_bias(self.conv, 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x if self.first else rectify(x))

    def describe(self, draft: Draft, source: str) -> str:
        source = source if self.first else draft.add(Normalize, "normed", source, relu=True)
        return self.conv.describe(draft, source, activation="none", keeps_sums=not self.first)


class OutputEncoder(nn.Module):
    """The twin of an input encoder. The first is dense, and fills the shape of its twin's activity."""

    def __init__(self, spec: LayerSpec, shape: Shape, first: bool, result: Shape, step_scale: float) -> None:
        super().__init__()
        self.conv = Convolution(LayerSpec(math.prod(result), dense=True) if first else spec, shape, bias=True)
        self.first, self.result, self.step_scale = first, result, step_scale
        spread_bias(self.conv, float(first))
        # Under Adam, smaller weights with a gain after them are the same as a higher rate.
        for parameter in self.parameters():
            parameter.data /= step_scale

    def forward(self, y: Tensor) -> Tensor:
        encoding = self.conv(y if self.first else rectify(y)) * self.step_scale
        return encoding.view(-1, *self.result).permute(0, 3, 1, 2) if self.first else encoding

    def describe(self, draft: Draft) -> None:
        """Its operations serve learning alone, so they are kept apart from the layer's."""
        own, source = len(draft.ops), TARGET
        if not self.first:
            source = draft.add(Normalize, "normed_encoding", draft.layers[-1].target_encoder[-1].output, relu=True)
        gain = torch.full_like(self.conv.weight[:, 0, 0, 0], self.step_scale)
        self.conv.describe(draft, source, "encoding", (gain, 0 * gain), activation="none")
        draft.ops, draft.target_encoder = draft.ops[:own], tuple(draft.ops[own:])


class Decoder(Readout):
    def __init__(self, shape: Shape, outputs: int, rectified: bool, step_scale: float) -> None:
        super().__init__()
        self.rectified, self.step_scale = rectified, step_scale
        self.linear = nn.Linear(math.prod(shape), outputs)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, activity: Tensor) -> Tensor:
        return self.linear(flatten(rectify(activity) if self.rectified else activity)).float() * self.step_scale

    def describe(self, draft: Draft, source: str) -> str:
        source = draft.add(Normalize, "rectified", source, relu=True) if self.rectified else source
        weight, bias = self.linear.weight * self.step_scale, self.linear.bias * self.step_scale
        return draft.add(Linear, "scores", source, weight=weight, bias=bias)


@register("mfan")
class Mfan(Rule):
    @dataclass(frozen=True)
    class Options:
        alpha1: float = 0.6  # pushes the input's encoding from the negative's
        alpha2: float = 1.0  # pushes the target's encoding from the negative's
        negatives: Literal["random", "hard"] = "hard"  # a wrong class: any, or the closest
        nearest: float = 0.03  # a wrong number is this far off or more, in standard deviations,
        farthest: float = 0.1  # and this far at most
        decoder: Literal["detached", "joint"] = "joint"  # whether its loss trains the layer's encoder too
        contrast: float = 0.3  # the weight of the cosine loss beside the decoder's
        selector: Literal["run", "best", "deeper"] = "run"
        top: int = 1  # how many layers `best` and `deeper` average
        output_pace: float = 1.0  # multiplies the rate of the output encoders,
        decoder_pace: float = 1.0  # and that of the decoders

    regresses = True

    def __init__(self, specs: tuple[LayerSpec, ...], preprocessing: Preprocessing, task: Task, options: Any) -> None:
        if min(options.top, options.output_pace, options.decoder_pace) <= 0:
            raise OptionError("The rule options top, output_pace and decoder_pace must be above 0.")
        if not 0 <= options.nearest <= options.farthest:
            raise OptionError("The rule option nearest must lie between 0 and farthest.")
        if options.top > 1 and options.selector == "run":
            raise OptionError("The rule option top counts layers for selector=best or selector=deeper. Add one.")
        super().__init__(specs, preprocessing, task, options)
        shapes = {0: (1, 1, task.outputs), **self.shapes}
        self.encoders: Any = nn.ModuleList(
            OutputEncoder(spec, shapes[n - 1], n == 1, shapes[n], options.output_pace)
            for n, spec in enumerate(specs, 1)
        )

    @classmethod
    def suggest_model(cls, preprocessing: Preprocessing, task: Task) -> str | None:
        return "d64,d32,d16" if task.horizon else None

    @classmethod
    def published(cls, specs: tuple[LayerSpec, ...]) -> dict[str, Any]:
        return {"negatives": "random", "decoder": "detached", "contrast": 1.0, "selector": "best"}

    def body(self, number: int, spec: LayerSpec, shape: Shape) -> Body:
        return InputEncoder(spec, shape, first=number == 1)

    def readout(self, number: int, shape: Shape) -> Readout:
        return Decoder(shape, self.task.outputs, self.options.decoder == "joint", self.options.decoder_pace)

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(scores, target) if self.task.classifies else F.mse_loss(scores, target)

    def device_loss(self, on: str) -> Loss:
        names = ("alpha1", "alpha2", "nearest", "farthest", "contrast")
        options = {name: getattr(self.options, name) for name in names}
        return Loss("cosine", on, options | {"joint": float(self.options.decoder == "joint")})

    def plans(self) -> dict[str, Plan]:
        select = None if self.options.selector == "run" else self._select
        plans = {ONE_PASS: Plan("scores", select=select)}
        if self.task.classifies:
            plans |= {MULTI_PASS: Plan("goodness", select=select), EARLY_EXIT: Plan("scores")}
        return plans

    def _select(self, losses: dict[int, float]) -> list[int]:
        best = sorted(losses, key=losses.__getitem__)[: self.options.top]
        return list({min(layer + (self.options.selector == "deeper"), max(losses)) for layer in best})

    def begin(self, x: Tensor, target: Tensor) -> tuple[Signal, None]:
        """The output encoders get each class once, or the batch's targets and then their negatives."""
        if self.task.classifies:
            return (x, self._classes()), None
        offset = torch.empty_like(target).uniform_(self.options.nearest, self.options.farthest)
        negative = target + offset * torch.randn_like(target).sign()
        return (x, torch.cat([target, negative])[:, :, None, None]), None

    def advance(self, number: int, signal: Signal, target: Tensor) -> tuple[Signal, Tensor]:
        activity, encodings = self.bodies[number - 1](signal[0]), self.encoders[number - 1](signal[1])
        own, options = direction(activity), self.options
        positive, negative = self._pairs(own, direction(encodings), target)
        cosines = -own * positive + options.alpha1 * own * negative + options.alpha2 * positive * negative
        scores = self.readouts[str(number)](activity if options.decoder == "joint" else activity.detach())
        return (activity, encodings), options.contrast * cosines.sum(dim=1).mean() + self.loss(scores, target)

    def _pairs(self, own: Tensor, encodings: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """Each sample's positive and negative."""
        if not self.task.classifies:
            return encodings.chunk(2)
        appeal = own.detach() @ encodings.detach().T
        appeal = appeal if self.options.negatives == "hard" else torch.rand_like(appeal)
        return encodings[target], encodings[appeal.scatter(1, target[:, None], -math.inf).argmax(dim=1)]

    def _classes(self) -> Tensor:
        return torch.eye(self.task.outputs, device=self.inputs.offset.device)[:, :, None, None]

    def class_directions(self) -> dict[int, Tensor]:  # by layer, [classes, features]
        encodings, directions = self._classes(), {}
        for number, encoder in enumerate(self.encoders, 1):
            encodings = encoder(encodings)
            directions[number] = direction(encodings)
        return directions

    def read(self, activities: dict[int, Tensor]) -> dict[str, Tensor]:
        classes = self.class_directions() if self.task.classifies else {}
        cosines = {tensor_name(n, "goodness"): direction(activities[n]) @ rows.T for n, rows in classes.items()}
        return super().read(activities) | cosines

    def describe_readouts(self, draft: Draft, number: int, activity: str) -> Loss:
        super().describe_readouts(draft, number, activity)
        if self.task.classifies:
            rows = self.class_directions()[number]
            unit = draft.add(Normalize, "unit", activity)  # of length sqrt(features)
            goodness = draft.add(Linear, "goodness", unit, weight=rows / rows.shape[1] ** 0.5, bias=0 * rows[:, 0])
            draft.readouts["goodness"] = goodness
            draft.frozen.append(goodness)
        else:
            self.encoders[number - 1].describe(draft)
        return self.device_loss(activity)
