"""Our own rule: each layer predicts from the energy of its activity, and learns from that prediction."""

from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from ffruntime.data import Dataset
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.rules.base import Rule, Signal
from fftrain.rules.registry import register

MANY_IMAGES = 10_000  # with fewer, it is the data and not the rule that limits a network


@register("energy")
class Energy(Rule):
    @dataclass(frozen=True)
    class Options:
        smoothing: float = 0.1
        feedback: float = 2.0  # in a chunk of two, the first layer weighs the second's loss this many times its own
        heads: Literal["auto", "yes", "no"] = "auto"

    chunk = 2
    regresses = True

    @classmethod
    def suggest_model(cls, preprocessing: Preprocessing, task: Task) -> str | None:
        is_row = preprocessing.shape[:2] == (1, 1) and preprocessing.kind != "image"
        return "in,d128,d64" if is_row and cls.local else None

    @classmethod
    def wants_heads(cls, options: Options, dataset: Dataset) -> bool:
        pay = dataset.preprocessing.kind == "image" and dataset.task.classifies and len(dataset.train) >= MANY_IMAGES
        return cls.local and {"auto": pay, "yes": True, "no": False}[options.heads]

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        if self.task.classifies:
            return F.cross_entropy(scores, target, label_smoothing=self.options.smoothing)
        return F.mse_loss(scores, target)

    def advance(self, number: int, signal: Signal, target: Tensor) -> tuple[Signal, Tensor | None]:
        x = signal[0]
        if self.local and x.requires_grad:
            x = x.view_as(x)
            x.register_hook(lambda gradient: gradient * self.options.feedback)
        return super().advance(number, (x,), target)
