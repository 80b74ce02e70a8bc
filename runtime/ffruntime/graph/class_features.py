"""The pooled activity of each layer that has a readout, and the class statistics that a network keeps of it."""

from dataclasses import fields, replace
from typing import Optional

import numpy as np

from ffruntime.graph.gaussians import Gaussians
from ffruntime.graph.network import Network
from ffruntime.graph.ops.energy import Energy

CHIP_RANK = 32


def kept_rank(features: int) -> int:
    """How many directions of their covariance are kept. A chip takes only the first."""
    return max(features // 8, CHIP_RANK)


def readout_features(network: Network) -> dict[int, str]:
    """By the layer's number: the tensor that its scores are made from or, if it has only goodness, its output."""
    return {
        number: layer.maker(layer.readouts["scores"]).inputs[0] if "scores" in layer.readouts else layer.output
        for number, layer in enumerate(network.layers, 1)
        if layer.readouts
    }


def pooled(network: Network, tensor: str, stored: np.ndarray) -> np.ndarray:
    """[samples, features]. Energies give their roots, which are nearer to normal; so a map gives each channel's."""
    values = network.real(tensor, stored)
    if values.ndim == 4 and values.shape[1:3] != (1, 1):
        return np.sqrt(np.square(values).mean(axis=(1, 2)))
    return (np.sqrt(values) if is_energy(network, tensor) else values).reshape(len(values), -1)


def is_energy(network: Network, tensor: str) -> bool:
    return any(isinstance(op, Energy) and op.output == tensor for op in network.ops)


def gaussians_of(network: Network, tensor: str) -> Optional[Gaussians]:
    """Of the tensor's `pooled` values. An older checkpoint has none."""
    keys = _keys(tensor).values()
    return Gaussians(*(network.statistics[key] for key in keys)) if network.statistics.keys() >= set(keys) else None


def with_gaussians(network: Network, tensor: str, gaussians: Gaussians) -> Network:
    arrays = {key: getattr(gaussians, name) for name, key in _keys(tensor).items()}
    return replace(network, statistics={**network.statistics, **arrays})


def _keys(tensor: str) -> dict[str, str]:
    return {field.name: f"{tensor}.class_{field.name}" for field in fields(Gaussians)}
