"""The numpy engine: slow, exact, and there on every board."""

import numpy as np

from ffruntime.bundle.files import Bundle
from ffruntime.engines import Session
from ffruntime.graph.network import INPUT
from ffruntime.graph.reference import execute


def open_session(bundle: Bundle, stem: str, threads: int) -> Session:
    graph = bundle.graph(stem)

    def blank(name: str) -> np.ndarray:
        dtype = (
            bundle.manifest.preprocessing.dtype
            if name == INPUT
            else np.int8
            if graph.is_quantized(name)
            else np.float32
        )
        return np.zeros((graph.extents[name].rows, *graph.extents[name].shape), dtype)

    inputs, outputs = ({name: blank(name) for name in names} for names in (graph.inputs, graph.outputs))

    def invoke() -> None:
        tensors = execute(graph, inputs)
        for name, tensor in outputs.items():
            tensor[...] = tensors[name]

    return Session(inputs, outputs, invoke)
