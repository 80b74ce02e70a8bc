"""Slide a sound classifier over a long recording, or over PCM as it arrives."""

import io
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Optional, Union

import numpy as np

from ffruntime.base import limits
from ffruntime.data import wav
from ffruntime.errors import DataError, OptionError
from ffruntime.model import Model

WINDOWS_PER_CLIP = 8
SMOOTHING = 3


@dataclass(frozen=True)
class Heard:
    time: float  # seconds from the start of the sound to the start of the window
    end: float
    label: Optional[str]  # None in silence, and below the model's `min_confidence`
    confidence: float  # 0 in silence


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
    hop = sound.seconds / WINDOWS_PER_CLIP if hop is None else hop
    if not 1 / sound.rate <= hop <= sound.seconds:
        raise OptionError(
            f"The hop must be above 0, and at most a clip ({math.floor(1e3 * sound.seconds)} ms) to miss no sound."
        )
    if smoothing is not None and smoothing < 1:
        raise OptionError("Smooth over at least 1 window.")
    if rate is not None and not 1000 <= rate <= limits.SOUND_RATE:
        raise OptionError(f"The rate cannot be {rate} Hz. Use 1,000 to {limits.SOUND_RATE:,} Hz.")
    if isinstance(source, (str, Path)):
        if Path(source).suffix.lower() in (".pcm", ".raw"):
            raise DataError(f"{source} is raw PCM. Pipe it in: `ffrun stream BUNDLE - --rate HZ < FILE`.")
        blocks = wav.read_blocks(Path(source), sound.rate)
    elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise DataError(
            f"Cannot listen to a {type(source).__name__}. Give a path or a binary stream; "
            "for an array of int16, io.BytesIO(array.tobytes())."
        )
    else:
        blocks = wav.resample(_read_pcm(source), rate or sound.rate, sound.rate)
    recent: deque[np.ndarray] = deque(maxlen=smoothing or SMOOTHING)
    for start, window in wav.slide(blocks, sound.clip, round(hop * sound.rate)):
        span = start / sound.rate, (start + len(window)) / sound.rate
        if np.var(window) < 10 ** (sound.quiet_db / 10):
            recent.clear()
            yield Heard(*span, None, 0.0)
            continue
        recent.append(model.predict(sound.features(window)).scores)
        scores = np.mean(recent, axis=0)
        confidence = float(scores.max())
        yield Heard(*span, model.labels[scores.argmax()] if confidence >= model.min_confidence else None, confidence)


def _read_pcm(stream: BinaryIO) -> Iterator[np.ndarray]:
    read = getattr(stream, "read1", stream.read)  # `read` would wait for a whole block
    held = stream.read(4)
    if not held:
        raise DataError("No sound arrived. Pipe in 16-bit mono PCM, as `arecord -t raw -f S16_LE` gives.")
    if held in (b"RIFF", b"fLaC", b"OggS"):
        raise DataError("The stream starts with a file header. Give the file's path, or pipe raw PCM (`-t raw`).")
    while True:
        whole = len(held) // 2 * 2
        yield np.frombuffer(held[:whole], "<i2").astype(np.float32) / 32768
        if not (more := read(2 * wav.BLOCK)):
            return
        held = held[whole:] + more
