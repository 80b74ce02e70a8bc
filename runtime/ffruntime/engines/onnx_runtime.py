"""ONNX Runtime, on the CPU."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from ffruntime.bundle import Bundle
from ffruntime.engines import Session


def open_session(bundle: Bundle, stem: str, threads: int) -> Session:
    content = bundle.read(f"{stem}.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Each segment has its own threads, which would otherwise spin while the next segment runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    inputs = [tensor.name for tensor in session.get_inputs()]
    outputs = [tensor.name for tensor in session.get_outputs()]

    def run(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(outputs, session.run(outputs, {name: feeds[name] for name in inputs})))

    return run
