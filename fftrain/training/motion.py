"""A sensor's windows as another time might give them: begun on any row, at another pace, with the sensor askew."""

import re
from collections.abc import Sequence

import numpy as np

from ffruntime.data import Samples
from ffruntime.errors import OptionError
from ffruntime.inputs.preprocess import Preprocessing, name_key, quoted

Vectors = tuple[tuple[int, int, int], ...]  # the channels of each vector's x, y and z

NO_VECTORS = "none"
TURNS = 30.0, 10.0, 3.0  # degrees, to choose from. Gain and pace vary in proportion
SCALE, PACE = 0.1, 0.15  # the deviations of the logarithms of a vector's gain, and of a movement's speed
# Angles about the axes share the letters, but do not turn as a vector does. Nor do a quaternion's parts.
NOT_VECTORS = re.compile(r"angle|euler|quat|orient|^q\W*$")


def vectors_of(preprocessing: Preprocessing, named: Sequence[str] = ()) -> Vectors:
    """Those that `--vector` names, or else the columns whose names differ only in x, y and z."""
    if named and preprocessing.kind != "series":
        raise OptionError("--vector names columns of a sensor log that is read in windows. Leave it out.")
    if preprocessing.kind != "series" or NO_VECTORS in named:
        return ()
    channels = {name_key(name): index for index, name in enumerate(preprocessing.columns)}
    if named:
        return tuple(_named_vector(text, channels, preprocessing) for text in named)
    places = ((name[: x.start()], name[x.end() :]) for name in channels for x in re.finditer("x", name))
    found = [
        [channels.get(before + axis + after) for axis in "xyz"]
        for before, after in places
        if not NOT_VECTORS.search(before + after)
    ]
    return tuple((x, y, z) for x, y, z in found if x is not None and y is not None and z is not None)


def _named_vector(text: str, channels: dict[str, int], preprocessing: Preprocessing) -> tuple[int, int, int]:
    found = [channels.get(name_key(name), -1) for name in text.split(",")]
    if len(found) != 3 or len(set(found) - {-1}) != 3:
        raise OptionError(
            f"--vector cannot be {text!r}. Give the x, y and z columns with commas between, or {NO_VECTORS}. "
            f"The inputs are {quoted(preprocessing.columns)}."
        )
    return found[0], found[1], found[2]


def rotations(turns: np.ndarray) -> np.ndarray:
    """[n, 3, 3], from [n, 3] vectors along the axis, as long as the angle in radians (Rodrigues' formula)."""
    angle = np.linalg.norm(turns, axis=1)[:, None, None]
    cross = np.cross(np.eye(3), turns[:, None])
    return np.eye(3) + np.sinc(angle / np.pi) * cross + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * cross @ cross


def turned(x: np.ndarray, vectors: Vectors, degrees: float, random: np.random.Generator) -> np.ndarray:
    """A window's vectors all turn as one, by `degrees` on average, and each gets a gain of its own."""
    if not (vectors and degrees):
        return x
    rotation = rotations(random.normal(0, np.radians(degrees) / np.sqrt(3), (len(x), 3)))
    spread = SCALE * degrees / max(TURNS)
    mixing = np.tile(np.eye(x.shape[3], dtype=np.float32), (len(x), 1, 1, 1))
    for channels in vectors:
        mixing[:, 0, np.c_[list(channels)], channels] = rotation * random.lognormal(0, spread, (len(x), 1, 1))
    return x @ mixing


class Motion:
    """Where a window overlaps the next one of its class, every window between the two is a sample as well."""

    def __init__(self, samples: Samples, vectors: Vectors, degrees: float) -> None:
        self._x, self._vectors, self._degrees = samples.x, vectors, degrees
        self._steps = np.zeros(len(samples), int)  # the rows by which the next window is later
        if samples.spans is not None:
            starts, stops = samples.spans.T
            whole = stops - starts == samples.x.shape[2]
            joined = whole[:-1] & whole[1:] & (starts[:-1] < starts[1:]) & (starts[1:] < stops[:-1])
            self._steps[:-1] = np.diff(starts) * (joined & (np.diff(np.asarray(samples.y)) == 0))

    def batch(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        steps, width = self._steps[rows, None], self._x.shape[2]
        both = np.concatenate([self._x[rows], self._x[rows + (steps[:, 0] > 0)]], axis=2)[:, 0]
        pace = random.lognormal(0, PACE * self._degrees / max(TURNS), steps.shape)
        length = np.minimum(pace * (width - 1), width - 1 + steps)
        times = np.rint(random.random(steps.shape) * (width - 1 + steps - length) + np.linspace(0, 1, width) * length)
        places = np.where(times < width, times, times + width - steps).astype(int)
        return turned(both[np.arange(len(rows))[:, None], places][:, None], self._vectors, self._degrees, random)
