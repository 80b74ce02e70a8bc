"""What every learning rule is: a stack of layers, each with a body, a readout and a loss of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ffruntime.data import Dataset
from ffruntime.errors import OptionError
from ffruntime.graph.exits import Plan, usual_plans
from ffruntime.graph.network import Loss, Network
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.blocks import Body, Inputs, InvertedResidual, NormedBody, Shape, Standardize
from fftrain.models.draft import Draft
from fftrain.models.readouts import GridEnergy, Head, Readout, Straight
from fftrain.models.spec import LayerSpec, tensor_name

Signal = tuple[Tensor, ...]  # what one layer hands to the next in training; the first entry is its activity


class Rule(nn.Module):
    """A network and the way it learns. A subclass gives `loss`, and overrides whatever else differs."""

    @dataclass(frozen=True)
    class Options:
        """What `--rule-option` reaches. Values are numbers, booleans or text."""

    chunk: ClassVar[int] = 1
    local: ClassVar[bool] = True
    regresses: ClassVar[bool] = False
    output: ClassVar[str] = "scores"  # the kind of readout that `readout` makes

    def __init__(self, specs: tuple[LayerSpec, ...], preprocessing: Preprocessing, task: Task, options: Any) -> None:
        super().__init__()
        if not (task.classifies or self.regresses):
            raise OptionError("This rule predicts classes, and the data holds numbers. Use --rule energy or mfan.")
        self.preprocessing, self.task, self.options = preprocessing, task, options
        self.inputs = Standardize(preprocessing.shape[2], pixels=preprocessing.dtype == "uint8")
        self.targets = Standardize(task.outputs)
        self.head: Head | None = None
        self.training_heads = nn.ModuleDict()  # by the layer that ends a chunk. They go when training ends.
        self.bodies: Any = nn.ModuleList()
        self.shapes: dict[int, Shape] = {}  # of each layer's activity; layers count from 1
        for number, spec in enumerate(specs, 1):
            body = self.body(number, spec, self.shapes.get(number - 1, preprocessing.shape))
            self.bodies.append(body)
            self.shapes[number] = body.shape
        readouts = {str(number): self.readout(number, shape) for number, shape in self.shapes.items()}
        self.readouts: Any = nn.ModuleDict({key: readout for key, readout in readouts.items() if readout is not None})

    @property
    def parameter_count(self) -> int:
        kept = set(self.parameters()) - set(self.training_heads.parameters())
        return sum(parameter.numel() for parameter in kept if parameter.requires_grad)

    def is_dense(self, number: int) -> bool:
        convolutions = self.bodies[number - 1].convolutions
        return convolutions[-1].dense if convolutions else self.shapes[number][:2] == (1, 1)

    # What a rule chooses.

    @classmethod
    def suggest_model(cls, preprocessing: Preprocessing, task: Task) -> str | None:
        """A SPEC that suits this rule better than the usual one for such data."""
        return None

    @classmethod
    def wants_heads(cls, options: Any, dataset: Dataset) -> bool:
        """Whether each chunk but the last also learns through a head that stands in for the later layers."""
        return False

    @classmethod
    def published(cls, specs: tuple[LayerSpec, ...]) -> Mapping[str, Any]:
        """The options that `--recipe paper` sets for this network."""
        return {}

    def body(self, number: int, spec: LayerSpec, shape: Shape) -> Body:
        if not spec.width:
            return Inputs(shape)
        return InvertedResidual(spec, shape) if spec.expansion else NormedBody(spec, shape)

    def readout(self, number: int, shape: Shape) -> Readout | None:
        kind = Straight if isinstance(self.bodies[number - 1], Inputs) else GridEnergy
        return kind(shape, self.task.outputs)

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        """One layer's loss, from its readout's [batch, outputs] and class indices or standardised values."""
        raise NotImplementedError

    def device_loss(self, on: str) -> Loss | None:
        """The loss with which a layer goes on learning on the device."""
        return Loss("cross-entropy" if self.task.classifies else "squared-error", on)

    def plans(self) -> dict[str, Plan]:
        return usual_plans(self.task, self.output)

    # Training. `x` is standardised, [batch, channels, height, width].

    def begin(self, x: Tensor, target: Tensor) -> tuple[Signal, Tensor | None]:
        """The first layer's input, and any loss that belongs to no layer."""
        return (x,), None

    def advance(self, number: int, signal: Signal, target: Tensor) -> tuple[Signal, Tensor | None]:
        """Run one layer: what it passes on, and its loss."""
        activity = self.bodies[number - 1](signal[0])
        loss = self.loss(self.readouts[str(number)](activity), target) if str(number) in self.readouts else None
        return (activity,), loss

    # Inference.

    def fit_scales(self, x: np.ndarray, y: np.ndarray) -> None:
        self.inputs.fit(x)
        if not self.task.classifies:
            self.targets.fit(y)

    def prepare(self, samples: Tensor) -> Tensor:
        """Raw samples, [batch, height, width, channels], as the layers take them."""
        return self.inputs(samples).permute(0, 3, 1, 2)

    def prepare_target(self, y: Tensor) -> Tensor:
        return y if self.task.classifies else self.targets(y)

    def activities(self, x: Tensor) -> dict[int, Tensor]:
        activities = {}
        for number, body in enumerate(self.bodies, 1):
            activities[number] = x = body(x)
        return activities

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Every `scores` and `goodness` tensor, [batch, outputs], by its name in the graph."""
        activities = self.activities(x)
        return self.read(activities) | (self.head.terms(activities) if self.head else {})

    def read(self, activities: dict[int, Tensor]) -> dict[str, Tensor]:
        return {tensor_name(int(n), self.output): readout(activities[int(n)]) for n, readout in self.readouts.items()}

    # Export.

    def describe_readouts(self, draft: Draft, number: int, activity: str) -> Loss | None:
        if self.head and number in self.head.layers:
            draft.readouts["scores"] = self.head.describe(draft, activity, number)
        if str(number) not in self.readouts:
            return None
        draft.readouts[self.output] = self.readouts[str(number)].describe(draft, activity)
        return self.device_loss(draft.readouts[self.output])

    @torch.no_grad()
    def network(self) -> Network:
        """The float network, without modes."""
        draft = Draft()
        source = self.inputs.describe(draft)
        for number, body in enumerate(self.bodies, 1):
            source = body.describe(draft, source)
            draft.end_layer(source, self.describe_readouts(draft, number, source))
        if not self.task.classifies:
            draft.parameters["target.gain"] = self.targets.deviation.cpu().numpy().copy()
            draft.parameters["target.offset"] = self.targets.offset.cpu().numpy().copy()
        return Network(self.preprocessing, self.task, tuple(draft.layers), {}, draft.parameters, draft.quantization)
