"""A mode's segments, run one after another until an exit is sure."""

import threading
from collections.abc import Callable
from typing import Optional

import numpy as np

from ffruntime.bundle.files import Bundle
from ffruntime.engines import open_session
from ffruntime.graph.network import ANOMALY, INPUT, SCORES

# From a prepared sample to its scores, the index and value of the highest, the last layer that ran, and its anomaly.
Answer = tuple[np.ndarray, int, float, int, Optional[float]]
Cascade = Callable[[np.ndarray], Answer]


def open_cascade(engine: str, bundle: Bundle, mode: str, threads: int) -> Cascade:
    if not bundle.taught:
        return open_segments(engine, bundle, mode, threads)
    from ffruntime.engines.taught import open_taught

    return open_taught(engine, bundle, mode, threads)


def open_segments(engine: str, bundle: Bundle, mode: str, threads: int) -> Cascade:
    """A small model runs in microseconds, so whatever can be looked up once is, and tensors move as plain bytes."""
    stages, made = [], dict[str, np.ndarray]()
    for index, stop in enumerate(bundle.manifest.modes[mode].exits):
        session = open_session(engine, bundle, bundle.stem(mode, index), threads)
        moves = [(tensor.data.cast("B"), made[name].data.cast("B")) for name, tensor in session.inputs.items() if index]
        # An anomaly model's one score is 1, but an engine's is NaN where the distance overflows.
        scores = np.ones(1, np.float32) if bundle.manifest.task.detects_anomalies else session.outputs[SCORES][0]
        stages.append((moves, session.invoke, scores, stop.threshold, stop.layer, session))
        made |= session.outputs
    source, lock = stages[0][-1].inputs[INPUT][0], threading.Lock()
    anomaly = made[ANOMALY].reshape(1).data if ANOMALY in made else [None]

    def run(x: np.ndarray) -> Answer:
        with lock:  # a session has one set of tensors
            source[...] = x
            for moves, invoke, scores, threshold, layer, _ in stages:  # noqa: B007 (the layer is used after the loop)
                for destination, origin in moves:
                    destination[:] = origin
                invoke()
                index = int(scores.argmax())
                highest = scores.item(index)
                if highest >= threshold:
                    break
            return scores.copy(), index, highest, layer, anomaly[0]

    return run
