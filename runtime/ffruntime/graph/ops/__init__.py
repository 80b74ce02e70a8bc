"""The operations that networks are made of, a file each. A file's name is its operation's `kind`.

An operation holds structure only. It writes one tensor, `output`, and its parameters are named after that:
`OUTPUT.weight`, `OUTPUT.bias`. It owns its shape, cost, result, gradient and quantisation.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import ClassVar, Literal, NamedTuple, Optional

import numpy as np

from ffruntime.graph.tensors import (
    UNBOUNDED,
    Arrays,
    Extent,
    Quantization,
    Quantizations,
    Range,
    Tensors,
    to_real,
    to_stored,
)

Inputs = Sequence[np.ndarray]
Labels = Literal["neutral", "each", "given"]
Rectifier = Literal["none", "relu", "relu6"]

BOUNDS: dict[str, Range] = {"none": UNBOUNDED, "relu": (0.0, np.inf), "relu6": (0.0, 6.0)}
_KINDS: dict[str, type["Operation"]] = {}


class Trace(NamedTuple):
    """A result, and the ways back from its gradient: to that of each input, and to that of each parameter."""

    output: np.ndarray
    to_inputs: Callable[[np.ndarray], Inputs]
    to_parameters: Optional[Callable[[np.ndarray], Tensors]] = None


@dataclass(frozen=True)
class Operation:
    """A subclass gives `apply` and `gradient`, and overrides whatever else differs."""

    output: str
    inputs: tuple[str, ...]

    kind: ClassVar[str]
    integer: ClassVar[bool] = False  # whether its inputs and its output are int8 in an int8 network
    trainable: ClassVar[bool] = False  # whether it has a `weight` and a `bias` that can learn
    averages_places: ClassVar[bool] = False  # whether some places of a map give a fair estimate of its result

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__module__.rpartition(".")[2]
        _KINDS[cls.kind] = cls

    @staticmethod
    def variant(kind: object) -> type["Operation"]:
        """The operation that a file names. Only those in use are imported, which keeps start-up short."""
        if isinstance(kind, str) and kind.isidentifier() and find_spec(f"{__name__}.{kind}"):
            import_module(f"{__name__}.{kind}")
        if not isinstance(kind, str) or kind not in _KINDS:
            raise ValueError(f"this ffedge has no operation {kind!r:.40}")
        return _KINDS[kind]

    def key(self, role: str) -> str:
        return f"{self.output}.{role}"

    def array(self, arrays: Arrays, role: str) -> np.ndarray:
        return arrays[f"{self.output}.{role}"]

    # Shape and cost, given the extent of the first input.

    def extent(self, source: Extent, parameters: Arrays) -> Extent:
        return source

    def extent_from(self, sources: Sequence[Extent], parameters: Arrays) -> Extent:
        """An operation whose shape depends on all its inputs overrides this in place of `extent`."""
        return self.extent(sources[0], parameters)

    def macs(self, source: Extent, parameters: Arrays) -> int:
        """Multiply-accumulates with weights, for one sample."""
        return 0

    # Results. The engines and the C library are held to these.

    def apply(self, inputs: Inputs, parameters: Arrays) -> np.ndarray:
        """On real values, [samples * rows, *shape]."""
        raise NotImplementedError(self.kind)

    def run(self, inputs: Inputs, parameters: Arrays, quantization: Quantizations) -> np.ndarray:
        """On tensors as they are stored. Unless it is overridden, it computes in float between int8 ends."""
        real = [to_real(x, quantization.get(name)) for name, x in zip(self.inputs, inputs)]
        return to_stored(self.apply(real, parameters), quantization.get(self.output))

    # Gradients, on real values.

    def gradient(self, gradient: np.ndarray, inputs: Inputs, output: np.ndarray, parameters: Arrays) -> Inputs:
        """That of each input, given that of the output."""
        raise NotImplementedError(self.kind)

    def trace(self, inputs: Inputs, parameters: Arrays) -> Trace:
        """A trainable operation overrides this in place of `gradient`."""
        output = self.apply(inputs, parameters)
        return Trace(output, lambda gradient: self.gradient(gradient, inputs, output, parameters))

    # Quantisation.

    @property
    def bounds(self) -> Range:
        """What its output never leaves."""
        return UNBOUNDED

    @property
    def domain(self) -> Range:
        """Beyond this, its input makes no further difference, so int8 need not cover more."""
        return UNBOUNDED

    @property
    def rescalable(self) -> bool:
        """Whether the one reader of its output may raise that tensor's scale."""
        return False

    def scales(self, source: Extent, parameters: Arrays, quantization: Quantizations) -> dict[str, Quantization]:
        """Changes to the quantisation that the ranges gave: of its output, or of a `rescalable` input."""
        return {}

    def quantized(self, parameters: Arrays, quantization: Quantizations) -> Tensors:
        """Its parameters for an int8 network. An integer one comes with its unit, `NAME_scale`."""
        return {}


def readers(ops: Iterable[Operation], tensor: str) -> list[Operation]:
    return [op for op in ops if tensor in op.inputs]


def rectify(x: np.ndarray, activation: Rectifier) -> np.ndarray:
    """In place."""
    if activation != "none":
        np.maximum(x, 0, out=x)
    return np.minimum(x, 6, out=x) if activation == "relu6" else x


def through_rectifier(gradient: np.ndarray, output: np.ndarray, activation: Rectifier) -> np.ndarray:
    if activation == "none":
        return gradient
    return gradient * (output > 0 if activation == "relu" else (output > 0) & (output < 6))
