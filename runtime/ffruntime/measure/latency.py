"""Latency, start-up time and memory of a bundle, measured on the machine that runs this."""

import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Optional

import numpy as np

from ffruntime.bundle.files import layer_stem
from ffruntime.engines import open_session
from ffruntime.graph.network import INPUT, LABEL
from ffruntime.graph.probes import probes
from ffruntime.model import Model

SECONDS_EACH, SECONDS_FOR_LAYERS = 3.0, 15.0  # the most that one timing takes, and those of all the layers together
# A new process, as a user's program starts.
FIRST_ANSWER = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy, ffruntime
model = ffruntime.load(sys.argv[2], engine=sys.argv[3], threads=int(sys.argv[4]), state=sys.argv[5])
model.predict(numpy.zeros(model.preprocessing.shape, model.preprocessing.dtype))
from ffruntime.measure.resident import peak_resident_bytes
print(peak_resident_bytes(), flush=True)
"""


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Measurement:
    basis: str
    machine: str
    target: str
    model_id: str
    engine: str
    threads: int
    inputs: str  # "data" or "synthetic"; early exit's latency depends on them
    layers: tuple[Latency, ...]  # each layer's own file, with its readout
    modes: dict[str, Latency]  # `predict`, Python included
    startup_ms: float  # from starting Python to the first answer
    peak_rss_bytes: int


def measure(model: Model, samples: Optional[np.ndarray] = None, runs: int = 1000) -> Measurement:
    bundle, network = model.bundle, model.bundle.network
    x = probes(network) if samples is None else samples
    label = np.full((1, model.task.outputs), 1 / model.task.outputs, np.float32)
    feeds, layers = {INPUT: x[:1], LABEL: label}, []
    for number in range(1, len(network.layers) + 1):
        session = open_session(model.engine, bundle, layer_stem(number), model.threads)
        layers.append(_time(session, [feeds], runs, min(SECONDS_EACH, SECONDS_FOR_LAYERS / len(network.layers))))
        feeds = feeds | session(feeds)
    in_mode = partial(Model, model.state.export, engine=model.engine, threads=model.threads, state=model.state.root)
    modes = {mode: _time(in_mode(mode).predict, list(x), runs) for mode in network.modes}
    arguments = (Path(__file__).parents[2], model.state.export, model.engine, model.threads, model.state.root)
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-B", "-c", FIRST_ANSWER, *map(str, arguments)], stdout=subprocess.PIPE
    ) as child:
        peak = int(child.stdout.readline())  # type: ignore[union-attr]
        startup = 1e3 * (time.perf_counter() - start)
    manifest, inputs = bundle.manifest, "synthetic" if samples is None else "data"
    return Measurement(
        "measured",
        _machine(),
        manifest.target,
        manifest.model_id,
        model.engine,
        model.threads,
        inputs,
        tuple(layers),
        modes,
        startup,
        peak,
    )


def _time(call: Callable[[Any], Any], inputs: Sequence[Any], runs: int, most_seconds: float = SECONDS_EACH) -> Latency:
    call(inputs[0])
    times, deadline = [], time.perf_counter() + most_seconds
    for run in range(runs):
        start = time.perf_counter()
        call(inputs[run % len(inputs)])
        times.append(time.perf_counter() - start)
        if start > deadline:
            break
    median, p99 = 1e3 * np.percentile(times, [50, 99])
    return Latency(float(median), float(p99))


def _machine() -> str:
    board = Path("/proc/device-tree/model")
    return board.read_text().strip("\0") if board.exists() else f"{platform.system()} {platform.machine()}"
