"""A made-up sample and the Python runtime's answer to it, with which a firmware can check its build."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.network import INPUT, ONE_PASS, SCORES, Network
from ffruntime.graph.ops import Affine
from ffruntime.graph.reference import execute


@dataclass(frozen=True)
class Vector:
    sample: np.ndarray
    scores: np.ndarray
    tolerance: float
    pcm: np.ndarray | None  # for sound, the clip whose features are `sample`


def make_vector(network: Network) -> Vector:
    preprocessing, random, pcm = network.preprocessing, np.random.default_rng(0), None
    if sound := preprocessing.sound:
        time = np.arange(sound.clip * 3 // 4) / sound.clip  # short of a clip, so that padding and centring show
        chirp = np.sin(np.pi * sound.clip * (0.05 * time + 0.3 * time**2)) * np.hanning(len(time))
        pcm = (8000 * chirp + random.normal(200, 100, len(time))).astype(np.int16)
        sample = preprocessing.sample(pcm)
    elif preprocessing.dtype == "uint8":
        sample = random.integers(64, 192, preprocessing.shape, np.uint8)
    else:
        sample = _in_sensor_units(network, random.normal(size=preprocessing.shape)).astype(np.float32)
    (graph,) = network.segments(ONE_PASS)
    scores = execute(graph, {INPUT: sample[None]})[SCORES][0]
    # After a float norm an activation may be one step off, and the scores move a little with it.
    return Vector(sample, scores, 0.02 * float(np.max(network.arrays.get("target.gain", 1.0))), pcm)


def _in_sensor_units(network: Network, standard: np.ndarray) -> np.ndarray:
    first = network.ops[0]
    if not isinstance(first, Affine):
        return standard
    gain, offset = first.array(network.arrays, "gain"), first.array(network.arrays, "offset")
    return (standard - offset) / np.where(gain == 0, 1, gain)
