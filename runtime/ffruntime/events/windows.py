"""What cuts a stream into a model's samples: one class for sound, one for rows, and one for frames."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Optional

import numpy as np

from ffruntime.data.wav import Resampler
from ffruntime.errors import DataError
from ffruntime.graph.event_settings import EventSettings
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import LogMel, to_waveform

CELL = 4  # the side of the squares in which frames are compared. Their mean is steadier than a pixel
CHANGE = 0.1  # of a frame's contrast, in any one of them


class Window(NamedTuple):
    start: float  # seconds
    end: float
    sample: Optional[np.ndarray]  # None in silence. The very same array as before, if nothing has changed


class SlidingFeatures:
    """The features of clips that overlap. A frame that the clip before had too is not computed again."""

    def __init__(self, sound: LogMel) -> None:
        self.sound, self._start, self._powers = sound, 0, np.zeros((0, sound.bands))

    def __call__(self, start: int, clip: np.ndarray) -> Optional[np.ndarray]:
        """`start` numbers the clip's first sample. None for silence."""
        sound = self.sound
        if sound.centred:
            return None if np.var(clip) < 10 ** (sound.quiet_db / 10) else sound.features(clip)
        passed, between = divmod(start - self._start, sound.hop)
        known = self._powers[:0] if between else self._powers[passed:]
        rest = (clip if len(clip) == sound.clip else sound.whole_clip(clip))[len(known) * sound.hop :]
        self._start, self._powers = start, np.concatenate([known, sound.powers(rest)])
        return None if sound.is_silent(self._powers) else sound.from_powers(self._powers)


class SoundWindows:
    def __init__(self, sound: LogMel, settings: EventSettings, rate: Optional[float]) -> None:
        self._sound, self._settings, self._features = sound, settings, SlidingFeatures(sound)
        self._resampler = Resampler(round(rate or sound.rate), sound.rate)
        self._held, self._start, self._heard = np.zeros(0, np.float32), 0, 0

    def add(self, block: Any, time: Optional[float]) -> Iterator[Window]:
        if time is not None:
            raise DataError("Sound keeps its own time. Leave out `time`.")
        if isinstance(block, (bytes, bytearray)):
            if len(block) % 2:
                raise DataError("A block of 16-bit PCM cannot have an odd number of bytes. Give whole samples.")
            block = np.frombuffer(block, "<i2")
        if not np.size(block):
            return iter(())
        waveform = to_waveform(np.asarray(block))
        if not np.isfinite(waveform).all():
            raise DataError("The block of sound holds NaN or infinity. Check the microphone.")
        return self._windows(self._resampler.add(waveform))

    def finish(self) -> Iterator[Window]:
        """Silence follows: enough to fill the last window and, after a word, for it to be smoothed."""
        yield from self._windows(self._resampler.finish())
        settings, clip = self._settings, self._sound.clip
        lacking = max(clip - self._heard, 0) if self._heard else -clip
        after = 0 if settings.lasting else settings.smoothing * settings.hop
        yield from self._windows(np.zeros(max(lacking + after, 0), np.float32), real=False)

    def _windows(self, waveform: np.ndarray, real: bool = True) -> Iterator[Window]:
        sound, hop = self._sound, self._settings.hop
        self._held, self._heard = np.concatenate([self._held, waveform]), self._heard + real * len(waveform)
        while len(self._held) >= sound.clip:
            start, clip = self._start, self._held[: sound.clip]
            self._start, self._held = start + hop, self._held[hop:]
            first, end = (min(sample, self._heard) / sound.rate for sample in (start, start + sound.clip))
            yield Window(first, end, self._features(start, clip))


class _Counted:
    """Without a time of its own, a row or frame comes `1 / rate` seconds after the one before."""

    def __init__(self, settings: EventSettings, rate: Optional[float]) -> None:
        self._hop, self._period, self._count = settings.hop, 1 / (rate or 1), 0
        self._lasts = 1 / rate if rate else 0

    def _span(self, time: Optional[float]) -> tuple[float, float]:
        self._count += 1
        if time is None:
            return (self._count - 1) * self._period, self._count * self._period
        return time, time + self._lasts

    def finish(self) -> Iterator[Window]:
        return iter(())


class RowWindows(_Counted):
    def __init__(self, preprocessing: Preprocessing, settings: EventSettings, rate: Optional[float]) -> None:
        super().__init__(settings, rate or preprocessing.rate)
        _, length, columns = preprocessing.shape
        self._one_row = replace(preprocessing, shape=(1, 1, columns))
        self._rows: deque[np.ndarray] = deque(maxlen=length)
        self._starts: deque[float] = deque(maxlen=length)

    def add(self, row: Any, time: Optional[float]) -> Iterator[Window]:
        self._rows.append(self._one_row.sample(row).copy())
        start, end = self._span(time)
        self._starts.append(start)
        if len(self._rows) == self._rows.maxlen and (self._count - len(self._rows)) % self._hop == 0:
            yield Window(self._starts[0], end, np.concatenate(self._rows, axis=1))


class FrameWindows(_Counted):
    """A frame is compared with the last one that the network saw, so a slow drift adds up until it counts."""

    def __init__(
        self, preprocessing: Preprocessing, settings: EventSettings, rate: Optional[float], color: str
    ) -> None:
        super().__init__(settings, rate)
        self._preprocessing, self._color = preprocessing, color
        self._seen: Optional[tuple[np.ndarray, np.ndarray]] = None  # the sample, and its cells

    def add(self, frame: Any, time: Optional[float]) -> Iterator[Window]:
        sample = self._preprocessing.sample(frame, self._color) if self._count % self._hop == 0 else None
        span = self._span(time)
        if sample is not None and self._preprocessing.kind != "image":
            yield Window(*span, sample.copy())
        elif sample is not None:
            cells = _cells(sample)
            if self._seen is None or np.abs(cells - self._seen[1]).max() > CHANGE * cells.std(axis=(0, 1)).max():
                self._seen = sample.copy(), cells  # a camera may use its buffer again
            yield Window(*span, self._seen[0])


def _cells(image: np.ndarray) -> np.ndarray:
    """The mean of each square. The last of a row or column takes in the pixels that are left over."""
    cells: np.ndarray = image.astype(np.float32)
    for _ in range(2):
        starts = np.arange(0, max(len(cells) - CELL + 1, 1), CELL)
        sizes = np.diff(starts, append=len(cells)).astype(np.float32)
        cells = (np.add.reduceat(cells, starts) / sizes[:, None, None]).swapaxes(0, 1)
    return cells
