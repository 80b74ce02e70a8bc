"""The numpy engine: slow, exact, and there on every board."""

from collections.abc import Mapping

import numpy as np

from ffruntime.bundle import Bundle
from ffruntime.engines import Session
from ffruntime.graph.reference import execute


def open_session(bundle: Bundle, stem: str, threads: int) -> Session:
    graph = bundle.graphs[stem]

    def run(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = execute(graph, feeds)
        return {name: tensors[name] for name in graph.outputs}

    return run
