"""Random changes that leave a sample's class as it is, whatever the classes are. So nothing is ever mirrored."""

from collections.abc import Callable
from typing import Optional

import numpy as np
from numpy.random import Generator

from ffruntime.graph.network import Network

Augmentation = Callable[[np.ndarray, Generator], np.ndarray]

SMALLEST_MOVED = 16  # the side of an image that can spare a pixel
STRETCH = 0.25
TILT, LEVEL = 0.06, 0.04  # deviations, as shares of the front end's range in decibels
FLOOR = 0.02  # cells below this hold silence


def augmentation_for(network: Network) -> Optional[Augmentation]:
    kind, sides = network.preprocessing.kind, network.preprocessing.shape[:2]
    if not network.task.classifies or max(sides) < SMALLEST_MOVED:
        return None
    if sound := network.preprocessing.sound:
        return lambda levels, random: sound.spectrogram(_vary_sound(sound.spectrogram(levels), random))
    return _vary_image if kind == "image" else None


def _vary_image(image: np.ndarray, random: Generator) -> np.ndarray:
    return _moved(image, [side // SMALLEST_MOVED for side in image.shape[:2]], random)


def _vary_sound(levels: np.ndarray, random: Generator) -> np.ndarray:  # [bands, frames, 1]
    """Said a little earlier, higher or faster, through another microphone, with some bands and frames hidden."""
    bands, frames, _ = levels.shape
    middle, tempo = (frames - 1) / 2, np.exp(random.uniform(-STRETCH, STRETCH))
    levels = _moved(levels, [bands // 32, frames // 8], random)
    levels = levels.take(np.rint((np.arange(frames) - middle) * tempo + middle).astype(int), 1, mode="clip")
    response = random.normal(0, TILT) * np.linspace(-1, 1, bands) + random.normal(0, LEVEL)
    levels = np.maximum(levels + (levels > FLOOR) * response.astype(np.float32)[:, None, None], 0)
    for lines in levels, levels.swapaxes(0, 1):
        start = random.integers(len(lines) - len(lines) // 8)
        lines[start : start + random.integers(len(lines) // 8 + 1)] = levels.mean()
    return levels


def _moved(sample: np.ndarray, reach: list[int], random: Generator) -> np.ndarray:
    """By up to so many rows and columns. The edge is repeated."""
    for axis, most in enumerate(reach):
        sample = sample.take(np.arange(sample.shape[axis]) + random.integers(-most, most + 1), axis, mode="clip")
    return sample
