"""Made-up noise, as the front end would measure it. Every array is of powers, [count, frames, bands]."""

import numpy as np
from numpy.random import Generator

from ffruntime.inputs.sound import LogMel

HISS_FRAMES = 1000
SWELLS_A_SECOND = (2, 6, 25)


class Noise:
    """Hiss of any colour, steady, swelling or throbbing, with hums, notes and clatter in it."""

    def __init__(self, sound: LogMel) -> None:
        self.frames, self.bands, self.seconds = sound.frames, sound.bands, sound.seconds
        one, other = np.random.default_rng(0).standard_normal((2, sound.clip + HISS_FRAMES * sound.hop))
        first, second, both = (sound.powers(white).astype(np.float32) + 1e-20 for white in (one, other, one + other))
        self._hiss = first / first.mean(axis=0)
        self._phases = (both - first - second) / (2 * np.sqrt(first * second))

    def __call__(self, count: int, random: Generator) -> np.ndarray:
        """At a mean power of 1."""
        total = self._bed(count, random)
        for kind, share in (self._hum, 0.25), (self._notes, 0.2), (self._clatter, 0.3):
            rows = np.flatnonzero(random.random(count) < share)
            total[rows] += at_unit_power(kind(len(rows), random)) * gains(random, -10, 15, len(rows))
        return at_unit_power(total)

    def hiss(self, count: int, random: Generator) -> np.ndarray:
        """How white noise flickers about 1, from cell to cell."""
        return self._stretches(self._hiss, count, random)

    def added(self, sounds: np.ndarray, noises: np.ndarray, random: Generator) -> np.ndarray:
        """Two waves may cancel or strengthen each other, so their powers add up only on average."""
        interference = 2 * np.sqrt(sounds * noises) * self._stretches(self._phases, len(sounds), random)
        return np.maximum(sounds + noises + interference, 0)

    def colours(self, count: int, random: Generator, bumps_db: float) -> np.ndarray:
        """[count, 1, bands] of decibels: a bumpy spectrum."""
        knots = random.standard_normal((count, 1, 12), np.float32) @ _ramps(12, self.bands)
        return knots * uniform(random, 0, bumps_db, count)

    def _bed(self, count: int, random: Generator) -> np.ndarray:
        heights = np.linspace(0, 1, self.bands, dtype=np.float32)
        beyond = (heights - uniform(random, 0.1, 0.8, count)) * np.sign(uniform(random, -1, 2, count))  # a cut-off
        slope = uniform(random, -30, 20, count) * heights - beyond.clip(0) * uniform(random, -80, 80, count).clip(0)
        turns = uniform(random, 2, 25, count) * np.linspace(0, self.seconds, self.frames, dtype=np.float32)[:, None]
        throb = np.sin(2 * np.pi * (turns + uniform(random, 0, 1, count))) * uniform(random, -30, 12, count).clip(0)
        level = slope + self.colours(count, random, 9) + throb
        for rate in SWELLS_A_SECOND:
            knots = max(round(rate * self.seconds), 1) + 1
            for regions, most_db in (1, 6), (6, 4):  # all bands together, and each region of them by itself
                depth = np.maximum(uniform(random, -most_db, most_db, count), 0)
                swells = random.standard_normal((count, knots, regions), np.float32) * depth
                level += _ramps(knots, self.frames).T @ swells @ _ramps(regions, self.bands)
        return at_unit_power(from_db(level) * self.hiss(count, random))

    def _hum(self, count: int, random: Generator) -> np.ndarray:
        return self._tones((count, 1), random) * self.hiss(count, random) ** 0.25

    def _notes(self, count: int, random: Generator) -> np.ndarray:
        return self._struck(count, random, 0.05, 0.5) @ self._tones((count, self._strokes), random)

    def _clatter(self, count: int, random: Generator) -> np.ndarray:
        slopes = random.uniform(-20, 30, (count, self._strokes, 1)) * np.linspace(0, 1, self.bands)
        spectra = from_db(slopes + self.colours(count, random, 9)).astype(np.float32)
        spectra /= spectra.sum(axis=2, keepdims=True)
        return self._struck(count, random, 0.004, 0.06) @ spectra * self.hiss(count, random)

    @property
    def _strokes(self) -> int:
        return max(round(6 * self.seconds), 2)

    def _struck(self, count: int, random: Generator, shortest: float, longest: float) -> np.ndarray:
        """[count, frames, strokes]: each sets in at once, and dies away within these seconds."""
        shape = (count, 1, self._strokes)
        since = (np.arange(self.frames)[:, None] - random.integers(-2, self.frames, shape)) * self.seconds / self.frames
        decay = np.exp(random.uniform(np.log(shortest), np.log(longest), shape))
        return ((since >= 0) * np.exp(-np.minimum(abs(since) / decay, 30) + random.normal(0, 2, shape))).astype("f4")

    def _tones(self, shape: tuple[int, int], random: Generator) -> np.ndarray:
        """[*shape, bands]: a few lines, each of which falls into two neighbouring bands."""
        places = random.uniform(0, self.bands - 1, (*shape, 4, 1))
        lines = np.maximum(1 - abs(np.arange(self.bands) - places), 0) * from_db(random.normal(0, 7, places.shape))
        return lines.sum(axis=2).astype(np.float32)

    def _stretches(self, frames: np.ndarray, count: int, random: Generator) -> np.ndarray:
        return frames[random.integers(len(frames) - self.frames, size=(count, 1)) + np.arange(self.frames)]


def from_db(decibels: np.ndarray) -> np.ndarray:
    return np.exp(decibels * np.float32(np.log(10) / 10))


def uniform(random: Generator, low: float, high: float, count: int) -> np.ndarray:
    """A number for each clip, [count, 1, 1]."""
    return random.uniform(low, high, (count, 1, 1)).astype(np.float32)


def gains(random: Generator, low_db: float, high_db: float, count: int) -> np.ndarray:
    return from_db(uniform(random, low_db, high_db, count))


def mean_power(powers: np.ndarray) -> np.ndarray:
    return powers.mean(axis=(1, 2), keepdims=True)


def at_unit_power(powers: np.ndarray) -> np.ndarray:
    return powers / (mean_power(powers) + np.float32(1e-30))


def _ramps(knots: int, length: int) -> np.ndarray:
    """[knots, length]: the weights that join so many evenly spaced values by straight lines."""
    return np.maximum(1 - abs(np.linspace(0, knots - 1, length) - np.arange(knots)[:, None]), 0).astype(np.float32)
