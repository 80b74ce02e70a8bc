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
    content = bundle.read(f"{stem}.tflite")
    with _without_greeting():
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    inputs, outputs = (
        [(tensor["name"], interpreter.tensor(tensor["index"])()) for tensor in side]
        for side in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    # `invoke` refuses to run while views of its tensors exist, in case a tensor is resized and moves. Ours have
    # fixed shapes, and the views save a twentieth of a small model's time.
    invoke = interpreter._interpreter.Invoke
    lock = threading.Lock()  # an interpreter has one set of tensors

    def run(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = {}
        with lock:
            for name, view in inputs:
                view[...] = feeds[name]
            invoke()
            for name, view in outputs:
                results[name] = view.copy()
        return results

    run.interpreter = interpreter  # type: ignore[attr-defined]  # it owns the file's bytes, which the engine reads in place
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
