"""What kind of sound each class is, as its clips show. That decides what may be done to them."""

from dataclasses import dataclass

import numpy as np

from ffruntime.data import Samples
from ffruntime.graph.task import Task
from ffruntime.inputs.sound import LogMel
from fftrain.training.sound.noise import at_unit_power, from_db

MOST_CLIPS = 100  # of a class


@dataclass(frozen=True, eq=False)
class SoundClasses:
    """A brief sound, such as a word or a knock, has quiet around it in its clips. Noise leaves it what it is, and a
    part of it is not it. A lasting one, such as a machine or a room, may differ from the next only by a noise.
    """

    brief: np.ndarray  # bool, by class
    background: np.ndarray
    pitch_spread: np.ndarray  # in bands, among its clips. Voices differ; a beep is known by its pitch
    for_parts: int | None  # the class that a part of a brief sound has. None where no class is background
    for_noise: int | None

    @classmethod
    def of(cls, samples: Samples, sound: LogMel, task: Task) -> "SoundClasses":
        brief, (variety, spread) = np.zeros(len(task.labels), bool), np.zeros((2, len(task.labels)))
        for label in np.unique(np.asarray(samples.y)):
            rows = np.flatnonzero(samples.y == label)
            powers = at_unit_power(powers_of(samples.x[rows[:: -(-len(rows) // MOST_CLIPS)]], sound))
            edge = max(sound.frames // 8, 1)
            brief[label] = min(powers[:, :edge].mean(), powers[:, -edge:].mean()) < 0.5 * powers.mean()
            variety[label] = np.log(powers.mean(axis=1) + 1e-5).var(axis=0).sum()
            spread[label] = (powers.mean(axis=1) @ np.arange(sound.bands) / sound.bands).std()
        named = task.events.background if task.events else ()
        background = np.array([label in named for label in task.labels])
        # Of several that could have it, a made-up sound goes to the one that is the most mixed already.
        others = np.flatnonzero(background).tolist()
        for_parts = max(others, key=lambda label: (brief[label], variety[label]), default=None)
        for_noise = max(others, key=lambda label: (not brief[label], variety[label]), default=None)
        return cls(brief, background, spread, for_parts, for_noise)

    @property
    def noise_is_nothing(self) -> bool:
        """Whether no class that gives events could be taken for a noise."""
        return bool(self.brief.any() and (self.brief | self.background).all())

    @property
    def mostly_brief(self) -> bool:
        return 2 * int((self.brief & ~self.background).sum()) >= max(int((~self.background).sum()), 1)


def powers_of(x: np.ndarray, sound: LogMel) -> np.ndarray:
    """[count, frames, bands] from features. A clip's loudest cell is 1, unless it was too faint to be brought to 1."""
    levels = np.swapaxes(sound.spectrogram(np.asarray(x))[..., 0], 1, 2)
    faint = levels.max(axis=(1, 2), keepdims=True) < 1
    return from_db((levels - 1) * np.float32(sound.range_db) + faint * np.float32(sound.quiet_db)) * (levels > 0)
