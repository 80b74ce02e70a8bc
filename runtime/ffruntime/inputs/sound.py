"""The log-mel front end: a waveform to a picture of bands by frames."""

import functools
from dataclasses import dataclass

import numpy as np

from ffruntime.base import limits
from ffruntime.errors import DataError

LOWEST_HZ = 50.0


@dataclass(frozen=True)
class LogMel:
    """`rate` is in Hz. `clip`, `window` and `hop` are in samples."""

    rate: int
    clip: int
    window: int
    hop: int
    bands: int = 32
    range_db: float = 40.0
    quiet_db: float = -60.0

    def __post_init__(self) -> None:
        if not (
            0 < self.hop <= self.window <= self.clip <= limits.CLIP_SECONDS * self.rate
            and 2 * LOWEST_HZ < self.rate <= limits.SOUND_RATE
            and 0 < self.bands <= 256
            and self.frames * self.window <= limits.SAMPLE_VALUES
            and self.range_db > 0
        ):
            raise DataError(f"{self} is not a usable front end. A clip lasts at most {limits.CLIP_SECONDS} s.")

    @classmethod
    def covering(cls, seconds: float, rate: int, bands: int = 32, frames: int = 32) -> "LogMel":
        """Half-overlapping frames that span at least `seconds`."""
        hop = max(int(np.ceil(seconds * rate / (frames + 1))), 8)
        return cls(rate, hop * (frames + 1), 2 * hop, hop, bands)

    @property
    def frames(self) -> int:
        return (self.clip - self.window) // self.hop + 1

    @property
    def seconds(self) -> float:
        return self.clip / self.rate

    def features(self, waveform: np.ndarray) -> np.ndarray:
        """[bands, frames, 1] from mono samples in -1 to 1. The loudest cell is 1, and `range_db` below it is 0."""
        if len(waveform) > self.clip:
            raise DataError(
                f"This clip lasts {len(waveform) / self.rate:.2f} s, and the model hears {self.seconds:.2f} s. "
                "Cut it, or slide the model over it with `ffrun stream`."
            )
        frames = np.lib.stride_tricks.sliding_window_view(self._centred(waveform), self.window)[:: self.hop]
        taper, filters = _filter_bank(self.rate, self.window, self.bands)
        power = np.abs(np.fft.rfft(frames * taper, n=2 * (filters.shape[1] - 1))) ** 2  # [frames, bins]
        bands = filters @ power.T
        # Loudness is divided out, but only down to `quiet_db`, so that the hiss of a silent room stays faint.
        bands /= max(bands.max(), 10 ** (self.quiet_db / 10))
        levels = 1 + 10 * np.log10(bands + 10 ** (-self.range_db / 10)) / self.range_db
        return levels.astype(np.float32)[:, :, None]

    def _centred(self, waveform: np.ndarray) -> np.ndarray:
        """Pad to a whole clip, and turn it until the centre of the sound's energy is in the middle."""
        clip = np.zeros(self.clip)
        clip[: len(waveform)] = waveform - waveform.mean()
        energy = clip**2
        if not energy.any():
            return clip
        return np.roll(clip, self.clip // 2 - round(energy @ np.arange(self.clip) / energy.sum()))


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


@functools.lru_cache(maxsize=8)
def _filter_bank(rate: int, window: int, bands: int) -> tuple[np.ndarray, np.ndarray]:
    """A Hann taper, and triangular mel filters [bands, bins] in which a full-scale tone is near 0 dB."""
    size = max(1 << (window - 1).bit_length(), 512)
    hertz = np.fft.rfftfreq(size, 1 / rate)
    edges = np.geomspace(700 + LOWEST_HZ, 700 + rate / 2, bands + 2) - 700
    filters = np.stack([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)])
    taper = np.hanning(window + 1)[:-1]
    return taper, filters * 4 / (size * (taper**2).sum())
