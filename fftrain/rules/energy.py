"""Our own rule: each layer predicts from the energy of its activity, and learns from that prediction."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from fftrain.rules.base import Rule
from fftrain.rules.registry import register


@register("energy")
class Energy(Rule):
    @dataclass(frozen=True)
    class Options:
        smoothing: float = 0.1
        growth: float = 1.0  # each layer's loss counts this many times that of the layer before

    chunk = 2
    regresses = True

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        if self.task.classifies:
            return F.cross_entropy(scores, target, label_smoothing=self.options.smoothing)
        return F.mse_loss(scores, target)

    def advance(self, number, signal, target):
        signal, loss = super().advance(number, signal, target)
        return signal, None if loss is None else loss * self.options.growth ** (number - len(self.bodies))
