"""One training step: a forward and a backward pass per chunk of layers, then the update."""

import torch
from torch import Tensor

from fftrain.models.heads import training_head
from fftrain.rules.base import Rule
from fftrain.training.augment import Augmentation
from fftrain.training.hardware import Hardware
from fftrain.training.optimizer import Optimizer

STEPS_BEFORE_CAPTURE = 4
OWN_SHARE = 0.3  # the weight of a chunk's own losses beside its head's. It keeps the early exits good.


def chunks(layers: int, size: int, step: int) -> list[range]:
    """The runs of layers that share gradients. Pairs shift by one on alternate steps."""
    starts = sorted({1, *range(1 + step % 2 * (size == 2 < layers), layers + 1, size)})
    return [range(start, end) for start, end in zip(starts, [*starts[1:], layers + 1], strict=True)]


def add_heads(rule: Rule, size: int) -> None:
    """Heads take the place of shifting the pairs."""
    for *_, last in chunks(len(rule.bodies), size, 0)[:-1]:
        rule.training_heads[str(last)] = training_head(rule.shapes, last, rule.task.outputs)


def learn_locally(rule: Rule, x: Tensor, target: Tensor, runs: list[range], precision: torch.dtype) -> Tensor:
    """Accumulate gradients and return the total loss. A chunk's activations are freed before the next one runs."""
    autocast = torch.autocast(x.device.type, precision, enabled=precision != torch.float32, cache_enabled=False)
    with autocast:
        signal, loss = rule.begin(x, target)
    losses, total = [loss], torch.zeros((), device=x.device)
    for run in runs:
        with autocast:
            for number in run:
                signal, loss = rule.advance(number, signal, target)
                losses.append(loss)
            loss = torch.stack([loss for loss in losses if loss is not None]).sum()
            if str(run[-1]) in rule.training_heads:
                loss = OWN_SHARE * loss + rule.loss(rule.training_heads[str(run[-1])](signal[0]), target)
        loss.backward()
        signal, losses, total = tuple(part.detach() for part in signal), [], total + loss.detach()
    return total


class Step:
    """Calling it learns from one batch. On CUDA, launching kernels would dominate, so whole steps are replayed."""

    def __init__(self, rule: Rule, optimizer: Optimizer, augment: Augmentation, chunk: int, hardware: Hardware) -> None:
        self.rule, self.optimizer, self.augment, self.hardware = rule, optimizer, augment, hardware
        self.chunk = chunk
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]] = {}
        self._calls = 0

    def __call__(self, samples: Tensor, y: Tensor, step: int) -> Tensor:
        self._calls += 1
        device, parity = self.hardware.device, step % 2
        if not self.hardware.is_cuda or self.hardware.processes > 1 or self._calls <= STEPS_BEFORE_CAPTURE:
            return self._learn(samples.to(device), y.to(device), parity)
        if parity not in self._captured:
            graph, inputs = torch.cuda.CUDAGraph(), (samples.to(device), y.to(device))
            with torch.cuda.graph(graph):
                loss = self._learn(*inputs, parity)
            self._captured[parity] = graph, inputs[0], inputs[1], loss
        graph, held_samples, held_y, loss = self._captured[parity]
        held_samples.copy_(samples.pin_memory(), non_blocking=True)
        held_y.copy_(y.pin_memory(), non_blocking=True)
        graph.replay()
        return loss.clone()

    def _learn(self, samples: Tensor, y: Tensor, parity: int) -> Tensor:
        rule = self.rule
        x = self.augment(rule.prepare(samples).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        runs = chunks(len(rule.bodies), self.chunk, parity if rule.local and not rule.training_heads else 0)
        precision = self.hardware.precision if rule.task.classifies else torch.float32
        loss = learn_locally(rule, x, rule.prepare_target(y), runs, precision)
        self.hardware.average([loss, *(p.grad for p in rule.parameters() if p.grad is not None)])
        self.optimizer.step()
        rule.zero_grad()
        return loss
