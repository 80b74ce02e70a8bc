"""LiteRT, or tflite-runtime on boards that have only that."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ffruntime.bundle.files import Bundle
from ffruntime.engines import Session

try:
    from ai_edge_litert.interpreter import Interpreter
except ModuleNotFoundError:
    from tflite_runtime.interpreter import Interpreter  # type: ignore[no-redef, unused-ignore]

_greeted = threading.Lock()


def open_session(bundle: Bundle, stem: str, threads: int) -> Session:
    content = bundle.read(f"{stem}.tflite")
    with _without_greeting():
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    inputs, outputs = (
        {tensor["name"]: interpreter.tensor(tensor["index"])() for tensor in side}
        for side in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    # `invoke` refuses to run while views of its tensors exist, in case a tensor is resized and moves. Ours have
    # fixed shapes, and the views save a twentieth of a small model's time.
    return Session(inputs, outputs, interpreter._interpreter.Invoke, owner=interpreter)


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
