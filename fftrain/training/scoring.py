"""What a network's layers make of a set of samples."""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ffruntime.graph.calibrate import batches
from ffruntime.graph.exits import answer_in_mode
from ffruntime.graph.metrics import error_of
from ffruntime.graph.network import INPUT, ONE_PASS, Network
from ffruntime.graph.ops import Labels
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Tensors
from fftrain.models.frozen import Frozen
from fftrain.models.spec import tensor_name
from fftrain.models.torch_ops import runs_in_torch
from fftrain.rules.base import Rule


def prepared_batches(module: Rule | Frozen, x: np.ndarray) -> Iterator[Tensor]:
    device = next(module.parameters()).device
    size = max((2**22 if device.type == "cuda" else 2**18) // math.prod(x.shape[1:]), 16)
    bounds = np.linspace(0, len(x), math.ceil(len(x) / size) + 1).astype(int)
    for start, end in pairwise(bounds):
        yield module.prepare(torch.from_numpy(np.array(x[start:end])).to(device))


@torch.no_grad()
def outputs_of(module: Rule | Frozen, x: np.ndarray) -> dict[str, np.ndarray]:
    """Every readout's tensor, [samples, outputs], in float32."""
    module.eval()
    parts = [module(batch) for batch in prepared_batches(module, x)]
    return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}


def tensors_of(
    network: Network, names: Collection[str], x: np.ndarray, labels: Labels = "neutral"
) -> Iterator[Tensors]:
    """Real values, a batch at a time. PyTorch is many times faster than numpy, but has only the usual operations."""
    graph = network.graph(names, labels)
    if all(map(runs_in_torch, graph.ops)):
        module = Frozen(network)
        for part in prepared_batches(module, x):
            yield {name: values.numpy() for name, values in module.tensors(part, names).items()}
    else:
        for tensors in (execute(graph, {INPUT: part}) for part in batches(graph, x)):
            yield {name: network.real(name, tensors[name]) for name in names}


def one_pass_answers(network: Network, x: np.ndarray) -> np.ndarray:
    """Those of a float or int8 network."""
    mode = network.modes[ONE_PASS]
    outputs = tensors_of(network, mode.exits[-1].terms, x, mode.labels)
    return np.concatenate([answer_in_mode(network, ONE_PASS, each) for each in outputs])


def layer_errors(rule: Rule, outputs: dict[str, np.ndarray], y: np.ndarray) -> tuple[float | None, ...]:
    """The error of each layer's own prediction."""
    gain, offset = rule.targets.deviation.cpu().numpy(), rule.targets.offset.cpu().numpy()
    names = [tensor_name(number, rule.output) for number in rule.shapes]
    return tuple(error_of(outputs[name] * gain + offset, y) if name in outputs else None for name in names)


@torch.no_grad()
def settle_norms(rule: Rule, x: np.ndarray, y: np.ndarray) -> None:
    """Set each BatchNorm's statistics from plain samples. The running ones lag behind a short run's weights."""
    norms = [module for module in rule.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    if not norms:
        return
    rule.train()
    torch.manual_seed(0)
    order, done = np.random.default_rng(0).permutation(len(x)), 0
    for batch in prepared_batches(rule, x[order]):
        target = rule.prepare_target(torch.from_numpy(y[order[done : done + len(batch)]]).to(batch.device))
        done += len(batch)
        for norm in norms:
            norm.momentum = len(batch) / done
        signal, _ = rule.begin(batch, target)
        for number in rule.shapes:
            signal, _ = rule.advance(number, signal, target)
