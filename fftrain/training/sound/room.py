"""Clips as they might be heard another time: earlier or later, in another voice, with an echo, in noise."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ffruntime.data import Samples
from ffruntime.data.disk_array import allocate
from ffruntime.graph.task import Task
from ffruntime.inputs.sound import LogMel
from fftrain.training.sound.classes import SoundClasses, powers_of
from fftrain.training.sound.noise import Noise, at_unit_power, from_db, gains, mean_power, uniform

NOISY, NOISE_DB = 0.75, (-25, 3)  # the share of brief sounds that get noise, and its level beside theirs
PARTS, ONLY_NOISE = 0.12, 0.05  # the shares of them that are turned into something that is not their class
SPLICED = 0.06  # the share that get the end of another: new words for a class of other words, if there is one
WHOLE, PART = 0.985, (0.15, 0.6)  # the share of a sound that is in the window
TEMPO, PITCH = 0.15, 1 / 32  # the most that they change: as a logarithm, and as a share of the bands
TILT_DB, BUMPS_DB = 16, 6  # the most by which a microphone colours them
ECHOING, ECHO_SECONDS = 0.3, (0.1, 0.8)  # the share of sounds, and the time in which it falls by 60 dB
RECORDED, VOICES = 0.35, 0.1  # the shares of noises that are the user's background, and a murmur of other clips
AUDIBLE_DB = 30  # below a clip's loudest frame


class Room:
    def __init__(self, sound: LogMel, task: Task, train: Samples) -> None:
        classes = SoundClasses.of(train, sound, task)
        self.sound, self.classes, self.noise, self._x = sound, classes, Noise(sound), train.x
        self._y = np.asarray(train.y)
        self._recorded = np.flatnonzero((classes.background & ~classes.brief)[train.y])
        self._brief = np.flatnonzero(classes.brief[train.y])

    def batch(self, x: np.ndarray, y: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray]:
        """To learn from. Where no class is background, what is no class gets any label, so that none stands out."""
        classes, luck = self.classes, random.random(len(y))
        parts = classes.brief[y] & (luck < PARTS)
        noises = classes.brief[y] & (luck > 1 - ONLY_NOISE) & classes.noise_is_nothing
        powers, y = powers_of(x, self.sound), y.copy()
        if classes.for_parts is not None and classes.brief[classes.for_parts]:
            rows = np.flatnonzero(classes.brief[y] & (random.random(len(y)) < SPLICED))
            others = random.choice(self._brief, len(rows))
            powers[rows] = _spliced(powers[rows], powers_of(self._x[others], self.sound), random)
            y[rows] = np.where(y[rows] == self._y[others], y[rows], classes.for_parts)
        powers = self._heard(powers, y, parts, random)
        powers[noises] = self.noises(int(noises.sum()), random)
        for rows, label in (parts, classes.for_parts), (noises, classes.for_noise):
            y = np.where(rows, random.integers(len(classes.brief), size=len(y)) if label is None else label, y)
        return self.sound.from_powers(powers), y

    def varied(self, samples: Samples, seed: int = 0) -> Samples:
        """Other versions of the samples, with the same labels."""
        random = np.random.default_rng(seed)
        y, x = np.asarray(samples.y), allocate(samples.x.shape, np.float32)
        for start in range(0, len(y), 256):
            rows = slice(start, start + 256)
            x[rows] = self.sound.from_powers(
                self._heard(powers_of(samples.x[rows], self.sound), y[rows], np.zeros_like(y[rows], bool), random)
            )
        return replace(samples, x=x)

    def scenes(self, x: np.ndarray, y: np.ndarray, random: Generator) -> np.ndarray:
        """[count, 2 * frames, bands]: each clip in the middle of twice its time, through which a noise goes on."""
        powers, brief = powers_of(x, self.sound), self.classes.brief[y][:, None, None]
        count, frames, _ = powers.shape
        margins = (0, 0), (frames // 2, frames - frames // 2), (0, 0)
        scenes = np.pad(powers, margins, "symmetric")
        around = np.pad(np.zeros((1, frames, 1), bool), margins, constant_values=True)
        hiss = np.pad(self.noise.hiss(count, random), margins, "symmetric")
        scenes = np.where(brief & around, _floor(powers) * hiss, scenes)
        levels = gains(random, *NOISE_DB, count) * brief * (random.random((count, 1, 1)) < NOISY)
        return scenes + np.pad(self.noises(count, random), margins, "symmetric") * levels * mean_power(powers)

    def noises(self, count: int, random: Generator) -> np.ndarray:
        """[count, frames, bands], each at a mean power of 1."""
        noises, luck = self.noise(count, random), random.random(count)
        if len(self._recorded):
            rows = np.flatnonzero(luck < RECORDED)
            noises[rows] = self._some_of(self._recorded, len(rows), random) + 0.01 * noises[rows]
        rows = np.flatnonzero(luck > 1 - VOICES * bool(len(self._brief)))
        noises[rows] = 0.1 * noises[rows] + sum(self._some_of(self._brief, len(rows), random) for _ in range(4))
        return at_unit_power(noises)

    def _some_of(self, rows: np.ndarray, count: int, random: Generator) -> np.ndarray:
        """Clips played backwards from any point, so that none is a word, and through another microphone."""
        powers = powers_of(self._x[random.choice(rows, count)], self.sound)
        order = (random.integers(self.sound.frames, size=(count, 1)) - np.arange(self.sound.frames)) % self.sound.frames
        return at_unit_power(powers[np.arange(count)[:, None], order] * from_db(self.noise.colours(count, random, 3)))

    def _heard(self, powers: np.ndarray, y: np.ndarray, parts: np.ndarray, random: Generator) -> np.ndarray:
        brief, (count, frames, bands) = self.classes.brief[y], powers.shape
        pitch = np.minimum(PITCH * bands, 3 * self.classes.pitch_spread[y])[:, None]
        powers = _read_at(powers.swapaxes(1, 2), np.arange(bands) + pitch * random.uniform(-1, 1, (count, 1)))
        powers = powers.swapaxes(1, 2)
        reach = frames // 8
        later = np.arange(frames) + random.integers(-reach, reach + 1, (int((~brief).sum()), 1))
        powers[~brief] = _read_at(powers[~brief], later)
        powers[brief] = self._in_noise(self._coloured(self._moved(powers[brief], parts[brief], random), random), random)
        return powers

    def _moved(self, powers: np.ndarray, parts: np.ndarray, random: Generator) -> np.ndarray:
        """At another tempo, anywhere in the window; the `parts` lie across one of its ends."""
        count, frames, _ = powers.shape
        tempo = np.exp(random.uniform(-TEMPO, TEMPO, count))
        span = tempo * (frames - 1)  # of the clip's frames that the window holds
        kept = np.where(parts, random.uniform(*PART, count), WHOLE)
        earliest, latest = _frame_at(powers, kept) - span, _frame_at(powers, 1 - kept)  # where the window may start
        place = np.where(parts, random.integers(2, size=count), random.random(count))
        times = (earliest + place * (latest - earliest))[:, None] + tempo[:, None] * np.arange(frames)
        outside = ((times < -0.5) | (times > frames - 0.5))[..., None]
        return np.where(outside, _floor(powers) * self.noise.hiss(count, random), _read_at(powers, times))

    def _coloured(self, powers: np.ndarray, random: Generator) -> np.ndarray:
        """By a microphone and by a room's walls."""
        count, frames, bands = powers.shape
        tilt = uniform(random, -TILT_DB, TILT_DB, count) * np.linspace(-0.5, 0.5, bands, dtype=np.float32)
        powers = powers * from_db(tilt + self.noise.colours(count, random, BUMPS_DB))
        rows = np.flatnonzero(random.random(count) < ECHOING)
        decay = from_db(-60 * self.sound.hop / self.sound.rate / uniform(random, *ECHO_SECONDS, len(rows)))[:, 0]
        echo = np.pad(powers[rows, :-1], ((0, 0), (1, 0), (0, 0)))
        for frame in range(1, frames):
            echo[:, frame] += decay * echo[:, frame - 1]
        echo = at_unit_power(echo * self.noise.hiss(len(rows), random))
        powers[rows] += echo * mean_power(powers[rows]) * gains(random, -15, 0, len(rows))
        return powers

    def _in_noise(self, powers: np.ndarray, random: Generator) -> np.ndarray:
        rows = np.flatnonzero(random.random(len(powers)) < NOISY)
        noises = self.noises(len(rows), random) * mean_power(powers[rows]) * gains(random, *NOISE_DB, len(rows))
        powers[rows] = self.noise.added(powers[rows], noises, random)
        return powers


def _spliced(first: np.ndarray, second: np.ndarray, random: Generator) -> np.ndarray:
    """About the first half of one sound, and then the second half of another."""
    ends, starts = (_frame_at(each, random.uniform(0.35, 0.65, len(each)))[:, None] for each in (first, second))
    frames = np.arange(first.shape[1])
    return np.where((frames < ends)[..., None], first, _read_at(second, frames - ends + starts))


def _frame_at(powers: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """By which each clip has given this share of its sound, counted in decibels above what is barely audible."""
    loudness = powers.sum(axis=2)  # [count, frames]
    least = np.maximum(loudness.max(axis=1) * 10 ** (-AUDIBLE_DB / 10), 3 * _floor(powers).sum(axis=(1, 2))) + 1e-30
    passed = np.cumsum(np.log(np.maximum(loudness / least[:, None], 1)) + 1e-6, axis=1)
    return (passed < shares[:, None] * passed[:, -1:]).sum(axis=1)


def _floor(powers: np.ndarray) -> np.ndarray:
    """[count, 1, bands]: the mean of a clip's quietest frames."""
    quietest = np.argsort(powers.sum(axis=2))[:, : max(powers.shape[1] // 10, 1), None]
    return np.take_along_axis(powers, quietest, 1).mean(axis=1, keepdims=True)


def _read_at(powers: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each clip's rows at `places`, [count, rows]. Between two rows it is their geometric mean; the ends repeat."""
    places = places.clip(0, powers.shape[1] - 1)
    before, clips = places.astype(int), np.arange(len(powers))[:, None]
    logs, share = np.log(powers + np.float32(1e-14)), (places - before).astype(np.float32)[..., None]
    return np.exp(logs[clips, before] * (1 - share) + logs[clips, np.ceil(places).astype(int)] * share)
