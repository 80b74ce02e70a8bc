"""Running a model that has taught classes."""

import threading

import numpy as np

from ffruntime.bundle.files import FEATURES, Bundle
from ffruntime.engines import open_session
from ffruntime.engines.cascade import Answer, Cascade, open_segments
from ffruntime.graph.network import ANOMALY, INPUT, ONE_PASS, SCORES
from ffruntime.graph.taught import TaughtReadout


def open_taught(engine: str, bundle: Bundle, mode: str, threads: int) -> Cascade:
    """Nothing exits early, since only the late layers know a taught class."""
    assert bundle.taught is not None
    session, readout = open_session(engine, bundle, FEATURES, threads), TaughtReadout(bundle.network, bundle.taught)
    stop, one_pass = (bundle.manifest.modes[name].exits[-1] for name in (mode, ONE_PASS))
    own = None if stop.terms == one_pass.terms else open_segments(engine, bundle, mode, threads)
    source, tensors, lock = session.inputs[INPUT][0], session.outputs, threading.Lock()

    def run(x: np.ndarray) -> Answer:
        with lock:
            source[...] = x
            session.invoke()
            scores, anomaly = readout(own(x)[0] if own else tensors[SCORES][0], tensors[ANOMALY].item(), tensors)
        index = int(scores.argmax())
        return scores, index, scores.item(index), stop.layer, anomaly

    return run
