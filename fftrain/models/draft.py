"""Collects operations and their arrays as PyTorch modules describe themselves."""

from typing import Any

import numpy as np
from torch import Tensor

from ffruntime.graph.network import Layer, Loss, tensor_name
from ffruntime.graph.ops import Op


class Draft:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._ops: list[Op] = []

    def name(self, role: str) -> str:
        """The name of a tensor in the layer that is being described."""
        return tensor_name(len(self.layers) + 1, role)

    def add(self, kind: type[Op], role: str, *inputs: str, **parts: Any) -> str:
        """Append an operation and return its output's name. Tensors in `parts` are its arrays, the rest its fields."""
        output = self.name(role)
        for key in [key for key, part in parts.items() if isinstance(part, Tensor)]:
            self.arrays[f"{output}.{key}"] = parts.pop(key).detach().float().cpu().numpy().copy()
        self._ops.append(kind(output, inputs, **parts))
        return output

    def end_layer(self, loss: Loss | None) -> None:
        self.layers.append(Layer(tuple(self._ops), loss))
        self._ops = []
