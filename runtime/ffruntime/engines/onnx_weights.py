"""ONNX Runtime's fastest convolutions take int8 weights. The files have uint8 ones, which are right on any processor.

A device has no `onnx` package, so this works on the bytes of the protocol buffers.
"""

import functools
import re

import numpy as np
import onnxruntime

UINT8, INT8, INT32 = 2, 3, 6  # as ONNX numbers its types
# A tensor's record has its type, its name and the length of its data, in that order. A zero point follows its weights.
BEFORE_NAME = bytes([0x10, UINT8, 0x42])
WEIGHT = re.compile(rb"\.weight\x4a([\x80-\xff]*[\x00-\x7f])")
ZERO_POINT = re.compile(rb"\.weight_zero_point\x4a(\x01)")


def with_signed_weights(content: bytes) -> bytes:
    """The file with int8 for each weight whose zero point has its name."""
    signed, done = bytearray(content), 0
    for zero_point in ZERO_POINT.finditer(content):
        *_, weight = WEIGHT.finditer(content, done, zero_point.start())
        for tensor in weight, zero_point:
            size = sum((byte & 127) << 7 * place for place, byte in enumerate(tensor[1]))
            signed[content.rindex(BEFORE_NAME, done, tensor.start()) + 1] = INT8
            np.frombuffer(signed, np.uint8, size, tensor.end())[:] ^= 128
        done = zero_point.end()
    return bytes(signed)


@functools.cache
def signed_weights_are_exact() -> bool:
    """Without VNNI, an x86 adds pairs of products in 16 bits, and saturates. The largest products show that."""

    def field(number: int, *parts: bytes) -> bytes:
        return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)

    def tensor(number: int, name: bytes, kind: int) -> bytes:
        return field(number, field(1, name), field(2, field(1, bytes([0x08, kind]))))

    node = field(1, field(1, b"x"), field(1, b"w"), field(2, b"y"), field(4, b"MatMulInteger"))
    graph = field(7, node, field(2, b"g"), tensor(11, b"x", UINT8), tensor(11, b"w", INT8), tensor(12, b"y", INT32))
    model = b"\x08\x07" + graph + field(8, b"\x10\x0d")  # IR version 7, opset 13
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (sums,) = session.run(None, {"x": np.full((8, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)})
    return bool((sums == 64 * 255 * 127).all())
