"""Slide a sound classifier over a long recording, or over PCM as it arrives."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Optional, Union

import numpy as np

from ffruntime.data import wav
from ffruntime.errors import OptionError
from ffruntime.events.windows import SlidingFeatures
from ffruntime.graph.event_settings import WINDOWS_PER_CLIP, whole_frames
from ffruntime.model import Model

SMOOTHING = 3


@dataclass(frozen=True)
class Heard:
    time: float  # seconds from the start of the sound to the start of the window
    end: float
    label: Optional[str]  # None in silence, for an unknown sound, and below the model's `min_confidence`
    confidence: float  # 0 in silence
    anomaly: Optional[float] = None  # of this window alone, as in a `Result`
    unknown: bool = False


def listen(
    model: Model,
    source: Union[str, Path, BinaryIO],
    hop: Optional[float] = None,
    smoothing: Optional[int] = None,
    rate: Optional[int] = None,
) -> Iterator[Heard]:
    """An answer every `hop` seconds (an eighth of a clip), from the mean probabilities of `smoothing` windows (3).

    `source` is a sound file, or a stream of 16-bit little-endian mono PCM at `rate` Hz (the model's).
    """
    sound = model.preprocessing.sound
    if sound is None or not model.task.classifies:
        raise OptionError("This model does not classify sound. Train one on a folder per class of WAV files.")
    if hop is not None:
        wav.check_hop(hop, sound)
    if smoothing is not None and smoothing < 1:
        raise OptionError("Smooth over at least 1 window.")
    step = round(hop * sound.rate) if hop else whole_frames(sound.clip / WINDOWS_PER_CLIP, sound)
    recent: deque[np.ndarray] = deque(maxlen=smoothing or SMOOTHING)
    features = SlidingFeatures(sound)
    for start, window in wav.slide(wav.blocks_of(source, sound.rate, rate), sound.clip, step):
        span, sample = (start / sound.rate, (start + len(window)) / sound.rate), features(start, window)
        if sample is None:
            recent.clear()
            yield Heard(*span, None, 0.0)
            continue
        result = model.predict(sample)
        recent.append(result.scores)
        scores = np.mean(recent, axis=0)
        confidence = float(scores.max())
        named = confidence >= model.min_confidence and (model.label_unknown or not result.unknown)
        yield Heard(*span, model.labels[scores.argmax()] if named else None, confidence, result.anomaly, result.unknown)
