"""Windows of a motion sensor as they would be with the sensor askew."""

import re
from collections.abc import Sequence

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.inputs.preprocess import Preprocessing, name_key, quoted

Vectors = tuple[tuple[int, int, int], ...]  # the channels of each vector's x, y and z

NO_VECTORS = "none"
SCALE = 0.1  # the deviation of the logarithm of a vector's gain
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
    mixing = np.tile(np.eye(x.shape[3], dtype=np.float32), (len(x), 1, 1, 1))
    for channels in vectors:
        mixing[:, 0, np.c_[list(channels)], channels] = rotation * random.lognormal(0, SCALE, (len(x), 1, 1))
    return x @ mixing
