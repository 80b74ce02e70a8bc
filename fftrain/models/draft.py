"""Collects operations and their parameters as PyTorch modules describe themselves."""

from typing import Any

import numpy as np
from torch import Tensor

from ffruntime.graph.network import INPUT, Layer, Loss
from ffruntime.graph.ops import Operation
from ffruntime.graph.tensors import Quantization
from fftrain.models.spec import tensor_name


class Draft:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.parameters: dict[str, np.ndarray] = {}
        self.quantization: dict[str, Quantization] = {}
        self._begin_layer()

    def name(self, role: str) -> str:
        """The name of a tensor in the layer that is being described."""
        return tensor_name(len(self.layers) + 1, role)

    def add(self, kind: type[Operation], role: str, *inputs: str, **parts: Any) -> str:
        """Append an operation and return its output's name. Tensors in `parts` are its parameters, the rest fields."""
        output = self.name(role)
        for key in [key for key, part in parts.items() if isinstance(part, Tensor)]:
            self.parameters[f"{output}.{key}"] = parts.pop(key).detach().float().cpu().numpy().copy()
        self.ops.append(kind(output, inputs, **parts))
        return output

    def end_layer(self, output: str, loss: Loss | None) -> None:
        source = self.layers[-1].output if self.layers else INPUT
        self.layers.append(
            Layer(source, output, tuple(self.ops), self.readouts, loss, tuple(self.frozen), self.target_encoder)
        )
        self._begin_layer()

    def _begin_layer(self) -> None:
        self.ops: list[Operation] = []
        self.readouts: dict[str, str] = {}
        self.frozen: list[str] = []
        self.target_encoder: tuple[Operation, ...] = ()
