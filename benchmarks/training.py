"""Time and activation memory of a training step on the CPU, beside plain PyTorch and backprop.

usage: python benchmarks/training.py
"""

from collections.abc import Callable
from itertools import accumulate, count

import torch
import torch.nn.functional as F
from torch import nn

from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import PRESETS, parse_spec
from fftrain.rules.base import Rule
from fftrain.rules.registry import RULES
from fftrain.training.augment import Augmentation
from fftrain.training.hardware import Hardware
from fftrain.training.optimizer import Optimizer
from fftrain.training.step import Step, add_heads, chunks, learn_locally
from timing import interleaved, print_markdown, processor

BATCH, STEPS_PER_EPOCH = 250, 190
CPU = Hardware(torch.device("cpu"))
PIXELS, LABELS = torch.randint(0, 256, (BATCH, 32, 32, 3), dtype=torch.uint8), torch.randint(0, 10, (BATCH,))


def network(name: str, model: str, chunk_with_heads: int | None) -> Rule:
    data = Preprocessing("image", (32, 32, 3), "uint8"), Task(tuple("0123456789"))
    rule = RULES[name](parse_spec(model), *data, RULES[name].Options())
    if chunk_with_heads:
        add_heads(rule, chunk_with_heads)
    return rule.to(memory_format=torch.channels_last)


def our_step(model: str, heads: bool) -> Callable[[], object]:
    """Augmentation, two-layer chunks and Muon included."""
    rule, steps = network("energy", model, 2 if heads else None), count()
    step = Step(rule, Optimizer(rule, "muon", 0.03, CPU), Augmentation(True, (2, 2)), 2, CPU)
    return lambda: step(PIXELS, LABELS, next(steps))


def plain_step(model: str) -> Callable[[], object]:
    """The same layers as anyone would write them: eager, float32, one readout, AdamW, and no augmentation."""
    layers: list[nn.Module] = []
    channels = 3
    for spec in parse_spec(model):
        pool = nn.MaxPool2d(2) if spec.pool == 2 else nn.Identity()
        layers += [
            nn.Conv2d(channels, spec.width, 3, padding=1, bias=False),
            pool,
            nn.BatchNorm2d(spec.width),
            nn.ReLU(),
        ]
        channels = spec.width
    body, readout = nn.Sequential(*layers), nn.Linear(4 * channels, 10)
    optimizer = torch.optim.AdamW([*body.parameters(), *readout.parameters()])
    images = PIXELS.permute(0, 3, 1, 2).contiguous()

    def step() -> None:
        energy = F.adaptive_avg_pool2d(body((images.float() - 128) / 64).square(), 2)
        F.cross_entropy(readout(energy.flatten(1)), LABELS).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def peak_megabytes(rule_name: str, model: str, chunk: int | None, precision: torch.dtype) -> float:
    """The most that PyTorch's allocator holds during a step, beyond the weights, their gradients and the batch."""
    rule = network(rule_name, model, None)
    x, runs = rule.prepare(PIXELS), chunks(len(rule.bodies), chunk or len(rule.bodies), 0)
    learn_locally(rule, x, LABELS, runs, precision)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        learn_locally(rule, x, LABELS, runs, precision)
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")) / 2**20


def main() -> None:
    print(f"{processor()}, {torch.get_num_threads()} threads, {CPU.precision}, batch {BATCH}\n")
    rows = []
    for model in "nano", "tiny":
        jobs = {"plain": plain_step(model), "ours": our_step(model, False), "heads": our_step(model, True)}
        plain, *ours = (STEPS_PER_EPOCH * time for time in interleaved(jobs, rounds=16).values())
        rows.append([model, f"{plain:.1f}", *(f"{time:.1f} ({plain / time:.2f}x)" for time in ours)])
    print_markdown(["Network", "Plain PyTorch, s per 190 steps", "fftrain", "with heads"], rows)

    rows = []
    for precision in dict.fromkeys([CPU.precision, torch.float32]):
        for extra in 0, 5, 10:
            model = PRESETS["tiny"].replace(",48,", ",48," + "48," * extra)
            local, paired = (peak_megabytes("energy", model, chunk, precision) for chunk in (1, 2))
            whole = peak_megabytes("backprop", model, None, precision)
            name = f"tiny, {5 + extra} layers, {str(precision).removeprefix('torch.')}"
            rows.append([name, f"{whole:.0f}", f"{paired:.0f}", f"{local:.0f}", f"{local / whole:.2f}"])
    print_markdown(["Network", "backprop, MB", "--chunk 2", "--chunk 1", "--chunk 1 / backprop"], rows)


if __name__ == "__main__":
    main()
