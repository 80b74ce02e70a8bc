"""Our own rule: each layer predicts from the energy of its activity, and learns from that prediction."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from fftrain.rules.base import Rule, Signal
from fftrain.rules.registry import register


@register("energy")
class Energy(Rule):
    @dataclass(frozen=True)
    class Options:
        smoothing: float = 0.1
        growth: float = 2.0  # in a chunk, the second layer's loss counts this many times the first's

    chunk = 2
    regresses = True

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        if self.task.classifies:
            return F.cross_entropy(scores, target, label_smoothing=self.options.smoothing)
        return F.mse_loss(scores, target)

    def advance(self, number: int, signal: Signal, target: Tensor) -> tuple[Signal, Tensor | None]:
        signal, loss = super().advance(number, signal, target)
        return signal, None if loss is None else loss * self.options.growth ** (number - len(self.bodies))
