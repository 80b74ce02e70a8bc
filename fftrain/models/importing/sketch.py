"""Operations in the making, and how the tensors of an ONNX graph map onto theirs."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ffruntime.graph.network import INPUT
from ffruntime.graph.ops import Operation, readers
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.tensors import Extent, Tensors
from fftrain.models.importing.layout import Shape

PADDED = -1
ROUNDING = 1e-4  # files hold a sixth as 0.16667, or better


class Unsupported(Exception):
    """Why a node cannot be translated."""


@dataclass(frozen=True)
class View:
    """An ONNX tensor: the elements of `tensor * gain + offset`, in another order.

    So reshapes, transposes, pads and arithmetic with constants make no operation until something reads the result.
    """

    tensor: str
    shape: tuple[int, ...]  # of `tensor`, at the size that the source network runs at
    places: np.ndarray  # in the ONNX tensor's shape: each element's index in the flat `tensor`, or PADDED
    gain: np.ndarray = field(default_factory=lambda: np.ones(1))  # as an Affine's
    offset: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @property
    def is_plain(self) -> bool:
        return near(self.gain, 1) and not self.offset.round(12).any()

    def scaled(self, gain: Any, offset: Any = 0.0) -> "View":
        self.check_unpadded()
        return replace(self, gain=self.gain * gain, offset=self.offset * gain + offset)

    def spread(self, constant: np.ndarray) -> np.ndarray:
        """A constant that broadcasts over the ONNX tensor, as one that broadcasts over `tensor`."""
        self.check_unpadded()
        full = np.empty(self.places.size)
        full[self.places] = np.broadcast_to(constant, np.broadcast_shapes(constant.shape, self.places.shape))
        by_channel = full.reshape(-1, self.shape[2])
        return by_channel[0] if (by_channel == by_channel[0]).all() else full.reshape(self.shape)

    def check_unpadded(self) -> None:
        if self.places.size != math.prod(self.shape):
            raise Unsupported("it reads a padded tensor, and only convolutions and pools can")


def numbered(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def near(values: Any, target: float) -> bool:
    return bool(np.abs(values - target).max() < ROUNDING)


class Sketch:
    """Operations in order. Extents are at the data's size, which may differ from the source network's."""

    def __init__(self, shape: Shape) -> None:
        self.makers: dict[str, Operation] = {}
        self.parameters: Tensors = {}
        self.extents = {INPUT: Extent(shape)}

    def add(self, kind: type[Operation], *inputs: str, **parts: Any) -> str:
        """Arrays in `parts` are the operation's parameters, the rest its fields."""
        output = f"{kind.kind}{len(self.extents)}"
        for role in [role for role, part in parts.items() if isinstance(part, np.ndarray)]:
            self.parameters[f"{output}.{role}"] = parts.pop(role).astype(np.float64)
        op = self.makers[output] = kind(output, inputs, **parts)
        self.extents[output] = op.extent(self.extents[inputs[0]], self.parameters)
        if min(self.extents[output].shape) < 1:
            raise Unsupported("the samples are too small for it. Use a larger input size")
        return output

    def affine(self, tensor: str, gain: np.ndarray, offset: np.ndarray) -> str:
        shape = np.broadcast_shapes(gain.shape, offset.shape, self.extents[tensor].shape[2:])
        return self.add(Affine, tensor, gain=np.broadcast_to(gain, shape), offset=np.broadcast_to(offset, shape))

    def settled(self, view: View) -> View:
        """The same values, with no gain or offset pending."""
        tensor = view.tensor
        if not view.is_plain:
            if max(view.gain.ndim, view.offset.ndim) > 1:
                self.check_size(view)
            tensor = self.affine(tensor, view.gain, view.offset)
        return View(tensor, view.shape, view.places)

    def check_size(self, view: View) -> None:
        """For an operation that has weights for each place."""
        if self.extents[view.tensor].shape != view.shape:
            raise Unsupported("it has weights for one size of sample only. Use the size that the network declares")

    def depth(self, tensor: str) -> int:
        """How many operations lie between the input and a tensor, along the branches."""
        count = 0
        while tensor in self.makers:
            count, tensor = count + 1, self.makers[tensor].inputs[-1]
        return count

    def readers(self, tensor: str) -> list[Operation]:
        return readers(self.makers.values(), tensor)

    def keep_only(self, result: str) -> None:
        """Drop the operations that do not lead to `result`."""
        needed = {result}
        for op in reversed(list(self.makers.values())):
            if op.output in needed:
                needed.update(op.inputs)
            else:
                del self.makers[op.output]

    @property
    def last(self) -> Operation | None:
        return next(reversed(self.makers.values()), None)
