"""Muon on the bodies' weights and AdamW on the rest, with warm-up and decay."""

import torch
from torch import Tensor

from fftrain.models.blocks import Body
from fftrain.rules.base import Rule
from fftrain.training.hardware import Hardware

MUON_RATE, MUON_DECAY, MUON_MOMENTUM = 0.03, 0.03, 0.9
ADAM_RATE, ADAM_DECAY = 4e-3, 0.05
RATES = {"muon": MUON_RATE, "adamw": ADAM_RATE}
WARM_UP = 0.05


def schedule(progress: float) -> float:
    """The share of the full rate at a point of the run in (0, 1): a linear rise, then a linear fall to zero."""
    return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


def orthogonalize(matrix: Tensor) -> Tensor:
    """Keep a matrix's singular vectors and bring its singular values near one (Newton-Schulz, as Muon has it)."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    x = matrix / (matrix.norm() + 1e-20)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


class Optimizer:
    """Rates are tensors, so that a step that a CUDA graph has captured still follows the schedule."""

    def __init__(self, rule: Rule, name: str, rate: float, hardware: Hardware) -> None:
        self.precision = hardware.precision
        bodies = [*rule.bodies, *(part for part in rule.training_heads.modules() if isinstance(part, Body))]
        kernels = [conv.weight for body in bodies for conv in body.convolutions if conv.weight.requires_grad]
        self.weights = kernels if name == "muon" else []
        self.momenta = [torch.zeros_like(weight) for weight in self.weights]
        self.peaks = torch.tensor([rate, rate * (ADAM_RATE / MUON_RATE if self.weights else 1)], device=hardware.device)
        self.rates = self.peaks.clone()
        rest = [p for p in rule.parameters() if p.requires_grad and not any(p is weight for weight in self.weights)]
        self.adam = torch.optim.AdamW(
            rest, self.rates[1], weight_decay=ADAM_DECAY, fused=True, capturable=hardware.is_cuda
        )

    def set_progress(self, progress: float) -> None:
        torch.mul(self.peaks, schedule(progress), out=self.rates)

    @torch.no_grad()
    def step(self) -> None:
        for weight, momentum in zip(self.weights, self.momenta, strict=True):
            assert weight.grad is not None
            momentum.mul_(MUON_MOMENTUM).add_(weight.grad)
            nesterov = weight.grad.add(momentum, alpha=MUON_MOMENTUM)
            update = orthogonalize(nesterov.flatten(1).to(self.precision)).reshape(weight.shape)
            weight.addcmul_(update.add(weight, alpha=MUON_DECAY), self.rates[0], value=-1)
        self.adam.step()

    def state(self) -> dict[str, object]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()["state"]}

    def restore(self, state: dict) -> None:
        for momentum, saved in zip(self.momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self.adam.load_state_dict({**self.adam.state_dict(), "state": state["adam"]})
        self.adam.param_groups[0]["lr"] = self.rates[1]  # loading has replaced it by a copy
