"""Where each array lies in an engine file, so that a device can put new numbers in without a writer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ffruntime.graph.tensors import Arrays

Encoding = Literal["plain", "int64", "pixel", "transposed", "paired", "depthwise", "onnx"]


@dataclass(frozen=True)
class Slot:
    array: str
    encoding: Encoding
    offset: int


def encode(array: np.ndarray, encoding: Encoding) -> np.ndarray:
    """An array as a file holds it. ONNX takes kernels as [out, in, height, width], and int8 plus 128 as uint8."""
    if encoding == "int64":
        return array.astype(np.int64)
    if encoding == "pixel":  # the zero point of a uint8 input
        return array.astype(np.int64) + 128
    if encoding == "transposed":
        return array.T
    if encoding == "paired":
        return _paired(array)
    if encoding == "depthwise":  # TFLite takes these kernels as [1, height, width, out]
        return array.transpose(3, 1, 2, 0) if array.ndim == 4 else array
    if encoding == "onnx":
        array = array.transpose(0, 3, 1, 2) if array.ndim == 4 else array
        return (array.astype(np.int16) + 128).astype(np.uint8) if array.dtype == np.int8 else array
    return array


def _paired(array: np.ndarray) -> np.ndarray:
    """A kernel three columns wide, or its array per channel, for an input whose columns are taken two at a time."""
    if array.ndim == 1:
        return np.tile(array, 2)
    outputs, height, _, channels = array.shape
    wide = np.zeros((2, outputs, height, 4, channels), array.dtype)
    wide[0, :, :, :3] = wide[1, :, :, 1:] = array
    return wide.reshape(2 * outputs, height, 2, 2 * channels)


def patch(content: bytes, slots: Iterable[Slot], arrays: Arrays) -> bytes:
    """A copy of an engine file that holds `arrays`, which have the shapes and types that it was written with."""
    patched = bytearray(content)
    for slot in slots:
        data = encode(arrays[slot.array], slot.encoding).tobytes()
        patched[slot.offset : slot.offset + len(data)] = data
    return bytes(patched)
