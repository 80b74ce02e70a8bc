"""Sound files for `--task anomaly`. A machine's sound has no start and no silence to cut, so all of it counts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ffruntime.data import wav
from ffruntime.data.samples import ReadOptions
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import SHORTEST_HOP, LogMel

SECONDS, FEWEST_CLIPS = 1.0, 10  # a clip lasts that long, if the recordings give so many side by side
OVERLAP = 4  # in a data set, a clip starts so many times within another


def describe_files(paths: Sequence[Path], options: ReadOptions) -> Preprocessing:
    """Short frames, in which knocks stand out, and a clip that nearly all the files fill."""
    found = wav.describe_files(paths, replace(options, clip=SECONDS, preferred_size=None))
    assert found.sound
    lengths = [seconds for seconds in map(_seconds, paths) if seconds]
    seconds = options.clip or min(SECONDS, np.percentile(lengths, 5), max(sum(lengths) / FEWEST_CLIPS, SECONDS / 4))
    sound = LogMel.covering(seconds, found.sound.rate, found.sound.bands, max(int(seconds / SHORTEST_HOP), 1))
    sound = replace(sound, clip=max(round(seconds * sound.rate), sound.window + sound.hop)).with_loudness()
    return replace(found, shape=sound.shape, sound=sound)


def clip_count(path: Path, sound: LogMel) -> int:
    """At most, in a data set."""
    return int(_seconds(path) * sound.rate / (sound.clip // OVERLAP)) + 2


def read_clips(path: Path, sound: LogMel) -> Iterator[tuple[np.ndarray, bool]]:
    """As in `wav`. Nothing is cut away."""
    return ((clip, True) for _, clip in _clips(path, sound, OVERLAP))


def _clips(path: Path, sound: LogMel, overlap: int) -> Iterator[tuple[int, np.ndarray]]:
    """The number of each clip's first sample, and its features."""
    for start, clip in wav.slide(wav.read_blocks(path, sound.rate), sound.clip, sound.clip // overlap):
        if 2 * len(clip) < sound.clip:
            raise DataError(
                f"{path} lasts {len(clip) / sound.rate:.2f} s, and the model hears {sound.seconds:.2f} s. "
                "Record for longer, or train with a shorter --clip."
            )
        yield start, sound.features(np.pad(clip, (0, sound.clip - len(clip)), "reflect"))


def named_clips(path: Path, sound: LogMel) -> Iterator[tuple[str, np.ndarray]]:
    """Clips side by side, named by the seconds that they span if there are several."""
    alone = wav.seconds_of(path) <= sound.seconds
    for start, clip in _clips(path, sound, overlap=1):
        yield (
            str(path) if alone else f"{path}[{start / sound.rate:.2f}s:{(start + sound.clip) / sound.rate:.2f}s]",
            clip,
        )


def _seconds(path: Path) -> float:
    try:
        return wav.seconds_of(path)
    except DataError:
        return 0.0  # Decoding reports it.
