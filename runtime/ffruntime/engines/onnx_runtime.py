"""ONNX Runtime, on the CPU."""

from functools import partial

import numpy as np
import onnxruntime

from ffruntime.bundle.files import Bundle
from ffruntime.engines import Session
from ffruntime.engines.onnx_weights import signed_weights_are_exact, with_signed_weights

DTYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}


def open_session(bundle: Bundle, stem: str, threads: int) -> Session:
    content = bundle.read(f"{stem}.onnx")
    content = with_signed_weights(content) if signed_weights_are_exact() else content
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Each segment has its own threads, which would otherwise spin while the next segment runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    open_sides = {"batch": 1, "rows": bundle.manifest.task.outputs}
    inputs, outputs = (
        {t.name: np.zeros([open_sides.get(side, side) for side in t.shape], DTYPES[t.type]) for t in tensors}
        for tensors in (session.get_inputs(), session.get_outputs())
    )
    binding = session.io_binding()
    for bind, tensors in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, tensor in tensors.items():
            bind(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
    return Session(inputs, outputs, partial(session.run_with_iobinding, binding))
