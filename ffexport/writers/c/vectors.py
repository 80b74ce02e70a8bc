"""A made-up sample and the Python runtime's answer to it, with which a firmware can check its build."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.network import ANOMALY, INPUT, ONE_PASS, SCORES, Network
from ffruntime.graph.probes import probes
from ffruntime.graph.reference import execute


@dataclass(frozen=True)
class Vector:
    sample: np.ndarray
    scores: np.ndarray
    tolerance: float
    pcm: np.ndarray | None  # for sound, the clip whose features are `sample`
    anomaly: float | None  # of an anomaly model, whose one score says nothing


def make_vector(network: Network) -> Vector:
    preprocessing, random, pcm = network.preprocessing, np.random.default_rng(0), None
    if sound := preprocessing.sound:
        # Short of a clip where the front end pads and centres it, so that those steps show.
        time = np.arange(sound.clip * 3 // 4 if sound.centred else sound.clip) / sound.clip
        chirp = np.sin(np.pi * sound.clip * (0.05 * time + 0.3 * time**2)) * np.hanning(len(time))
        pcm = (8000 * chirp + random.normal(200, 100, len(time))).astype(np.int16)
        sample = preprocessing.sample(pcm)
    else:
        sample = probes(network, 1)[0]
    (graph,) = network.segments(ONE_PASS)
    tensors = execute(graph, {INPUT: sample[None]})
    anomaly = float(tensors[ANOMALY].item()) if network.task.detects_anomalies else None
    # After a float norm an activation may be one step off, and the scores move a little with it.
    tolerance = 0.02 * float(np.max(network.parameters.get("target.gain", 1.0)))
    return Vector(sample, tensors[SCORES][0], tolerance, pcm, anomaly)
