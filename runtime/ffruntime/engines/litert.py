"""LiteRT, or tflite-runtime on boards that have only that."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ffruntime.bundle import Bundle
from ffruntime.engines import Session

try:
    from ai_edge_litert.interpreter import Interpreter
except ModuleNotFoundError:
    from tflite_runtime.interpreter import Interpreter

_greeted = threading.Lock()


def open_session(bundle: Bundle, stem: str, threads: int) -> Session:
    return session_from(bundle.read(f"{stem}.tflite"), threads)


def session_from(content: bytes, threads: int = 1) -> Session:
    with _without_greeting():
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    inputs = [(tensor["name"], tensor["index"]) for tensor in interpreter.get_input_details()]
    outputs = [(tensor["name"], tensor["index"]) for tensor in interpreter.get_output_details()]
    put, invoke, get = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor
    lock = threading.Lock()  # an interpreter has one set of tensors

    def run(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = {}
        with lock:
            for name, index in inputs:
                put(index, feeds[name])
            invoke()
            for name, index in outputs:
                results[name] = get(index)
        return results

    return run


@contextmanager
def _without_greeting() -> Iterator[None]:
    """The first interpreter of a process announces XNNPACK on stderr, from C, and no setting turns that off."""
    if not _greeted.acquire(blocking=False):
        yield
        return
    stderr = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
