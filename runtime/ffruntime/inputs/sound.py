"""The log-mel front end: a waveform to the levels of its bands, frame by frame."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.errors import DataError

LOWEST_HZ, FLOOR_DB = 50.0, -200.0
BANDS, SHORTEST_WINDOW = 32, 16
STEPS_PER_DB = 256  # levels are whole steps, so that a chip can keep them in 16 bits and reach the same features
FRAMES, SHORTEST_HOP, LONGEST_HOP = 50, 0.01, 0.08  # a clip has so many frames, if their hop is within these seconds


@dataclass(frozen=True)
class LogMel:
    """`rate` is in Hz. `clip`, `window` and `hop` are in samples. The defaults are those of format version 1."""

    rate: int
    clip: int
    window: int
    hop: int
    bands: int = 32
    range_db: float = 40.0
    quiet_db: float = -60.0
    centred: bool = True  # each clip is turned to centre its energy, so no frame can serve two clips
    bands_as_channels: bool = False  # for a 1-D network
    keeps_loudness: bool = False

    def __post_init__(self) -> None:
        if not (
            0 < self.hop <= self.window <= self.clip <= limits.CLIP_SECONDS * self.rate + self.window
            and 2 * LOWEST_HZ < self.rate <= limits.SOUND_RATE
            and 0 < self.bands <= 256
            and self.frames * self.window <= limits.SAMPLE_VALUES
            and self.range_db > 0
            and (self.centred or self.window == _power_of_two(max(self.window, self.rate / LOWEST_HZ, SHORTEST_WINDOW)))
        ):
            raise DataError(f"{self} is not a usable front end. A clip lasts at most {limits.CLIP_SECONDS} s.")

    @classmethod
    def covering(cls, seconds: float, rate: int, bands: int = BANDS, frames: Optional[int] = None) -> "LogMel":
        """Overlapping frames that span at least `seconds`. A second at 16 kHz is 50 frames, of 512 samples every 320.

        A window is a power of two, and holds a wave of `LOWEST_HZ`. A constant offset then reaches no band.
        """
        samples = math.ceil(seconds * rate)
        hop = math.ceil(samples / (frames or FRAMES))
        if not frames:
            hop = round(min(max(hop, SHORTEST_HOP * rate), LONGEST_HOP * rate))
        window = _power_of_two(max(1.5 * hop, rate / LOWEST_HZ, 4 * bands, SHORTEST_WINDOW))
        clip = window + hop * (frames - 1 if frames else max(math.ceil((samples - window) / hop), 0))
        return cls(rate, clip, window, hop, bands, range_db=50.0, quiet_db=-55.0, centred=False, bands_as_channels=True)

    def with_loudness(self) -> "LogMel":
        """For machines, where louder or quieter is news: full scale is 1, and 120 dB below it is 0."""
        return replace(self, range_db=120.0, keeps_loudness=True)

    @property
    def frames(self) -> int:
        return (self.clip - self.window) // self.hop + 1

    @property
    def seconds(self) -> float:
        return self.clip / self.rate

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, self.frames, self.bands) if self.bands_as_channels else (self.bands, self.frames, 1)

    @property
    def points(self) -> int:
        """Of a frame's Fourier transform."""
        return _power_of_two(max(self.window, 512)) if self.centred else self.window

    @property
    def edges(self) -> np.ndarray:
        """In Hz, evenly spaced in mel. Band b is a triangle from edge b to edge b + 2."""
        return np.geomspace(700 + LOWEST_HZ, 700 + self.rate / 2, self.bands + 2) - 700

    @property
    def bin_places(self) -> np.ndarray:
        """Where each bin lies among the edges."""
        return np.interp(np.fft.rfftfreq(self.points, 1 / self.rate), self.edges, np.arange(self.bands + 2))

    @property
    def power_gain(self) -> float:
        """With it a full-scale tone is near 0 dB."""
        return float(4 / (self.points * (self._taper**2).sum()))

    @functools.cached_property
    def _taper(self) -> np.ndarray:
        return np.hanning(self.window + 1)[:-1]

    @functools.cached_property
    def _filters(self) -> np.ndarray:  # [bands, bins]
        return self.power_gain * np.maximum(1 - np.abs(self.bin_places - np.arange(1, self.bands + 1)[:, None]), 0)

    def features(self, waveform: np.ndarray) -> np.ndarray:
        """An array of `shape`, from up to a clip of mono samples in -1 to 1."""
        return self.from_powers(self.powers(self.whole_clip(waveform)))

    def whole_clip(self, waveform: np.ndarray) -> np.ndarray:
        """Without its offset, and with silence on both sides if it is short."""
        if len(waveform) > self.clip:
            raise DataError(
                f"This clip lasts {len(waveform) / self.rate:.2f} s, and the model hears {self.seconds:.2f} s. "
                "Cut it, or slide the model over it with `ffrun stream`."
            )
        clip = np.zeros(self.clip)
        start = 0 if self.centred else (self.clip - len(waveform)) // 2
        clip[start : start + len(waveform)] = waveform - waveform.mean()
        if not self.centred or not (energy := clip**2).any():
            return clip
        return np.roll(clip, self.clip // 2 - round(energy @ np.arange(self.clip) / energy.sum()))

    def powers(self, waveform: np.ndarray) -> np.ndarray:
        """[..., frames, bands] from [..., samples]: one frame for every hop, of at least a window of samples."""
        frames = np.lib.stride_tricks.sliding_window_view(waveform, self.window, axis=-1)[..., :: self.hop, :]
        power = np.abs(np.fft.rfft(frames * self._taper, n=self.points)) ** 2  # [..., frames, bins]
        return np.swapaxes(self._filters @ np.swapaxes(power, -1, -2), -1, -2)

    def from_powers(self, powers: np.ndarray) -> np.ndarray:
        """[..., *shape] from a clip's [..., frames, bands]. The loudest cell is 1, and `range_db` below it is 0."""
        # Loudness is divided out, but only down to `quiet_db`, so that the hiss of a silent room stays faint.
        loudest = np.maximum(powers.max(axis=(-2, -1), keepdims=True), 10 ** (self.quiet_db / 10))
        if self.centred:
            levels = 1 + 10 * np.log10(powers / loudest + 10 ** (-self.range_db / 10)) / self.range_db
        else:
            below = _steps(powers) - (0 if self.keeps_loudness else _steps(loudest))
            levels = np.maximum(1 + below / (self.range_db * STEPS_PER_DB), 0)
        levels = levels[..., None, :, :] if self.bands_as_channels else np.swapaxes(levels, -1, -2)[..., None]
        return np.ascontiguousarray(levels, np.float32)

    def is_silent(self, powers: np.ndarray) -> bool:
        """Whether no cell of a clip is above `quiet_db`. Where loudness is kept, silence is a sound like any other."""
        return not self.keeps_loudness and bool(_steps(powers.max()) <= round(self.quiet_db * STEPS_PER_DB))

    def spectrogram(self, features: np.ndarray) -> np.ndarray:
        """A view of [..., *shape] as [..., bands, frames, 1]."""
        return np.swapaxes(features, -1, -3) if self.bands_as_channels else features


def to_waveform(samples: np.ndarray) -> np.ndarray:
    """Mono float32 in -1 to 1, from PCM integers or floats, with channels on either axis."""
    if samples.ndim == 2 and samples.size and min(samples.shape) <= 8:
        channels = samples if len(samples) < samples.shape[1] else samples.T
    elif samples.ndim == 1 and samples.size:
        channels = samples[None]
    else:
        raise DataError(f"An array of shape {samples.shape} is not a waveform. Pass one clip's samples.")
    waveform = channels.mean(axis=0, dtype=np.float32)
    if samples.dtype == np.uint8:
        return waveform / 128 - 1
    peak = np.abs(waveform).max()
    if samples.dtype.kind == "i":
        bits = 8 if samples.dtype == np.int8 else 16 if peak <= 32768 else 32
        return waveform / np.float32(2 ** (bits - 1))
    if samples.dtype.kind != "f":
        raise DataError(f"A waveform cannot be {samples.dtype}. Pass int16, or floats in -1 to 1.")
    return waveform / 32768 if peak > 16 else waveform


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()


def _steps(powers: np.ndarray) -> np.ndarray:
    return np.rint(10 * STEPS_PER_DB * np.log10(np.maximum(powers, 10 ** (FLOOR_DB / 10))))
