"""Image or sound files as samples."""

import logging
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from ffruntime.data import images, machine_sound, wav
from ffruntime.data.arrays import survey
from ffruntime.data.disk_array import allocate, release
from ffruntime.data.progress import shown
from ffruntime.data.samples import ReadOptions
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import Preprocessing, quoted
from ffruntime.inputs.sound import LogMel

SUFFIXES = images.SUFFIXES | wav.SUFFIXES
MOST_UNREADABLE = 0.1

log = logging.getLogger("ffedge")


def describe_files(paths: list[Path], options: ReadOptions) -> Preprocessing:
    if paths[0].suffix.lower() in wav.SUFFIXES:
        return (machine_sound if options.task == "anomaly" else wav).describe_files(paths, options)
    return images.describe_files(survey(paths), options)


def decode_files(paths: list[Path], preprocessing: Preprocessing) -> tuple[np.ndarray, np.ndarray]:
    """The samples, and for each the number of its file. A few damaged files are reported and left out."""
    check_suits(paths[0], preprocessing)
    sound = preprocessing.sound
    capacity = sum(_clip_count(path, preprocessing) for path in paths)
    x = allocate((capacity, *preprocessing.shape), preprocessing.dtype)
    sources: list[int] = []
    failures, cut = [], set()
    frames = images.in_turn(partial(images.read_image, preprocessing=preprocessing), paths)
    for number, path in enumerate(shown(paths, len(paths), "Reading files")):
        try:
            for sample, whole in _reader(sound).read_clips(path, sound) if sound else [(next(frames)(), True)]:
                x[len(sources)] = sample
                sources.append(number)
                release(x)
                if not whole:
                    cut.add(path.name)
        except DataError as error:
            failures.append(error)
            if len(failures) > max(MOST_UNREADABLE * len(paths), 1) or len(failures) == len(paths):
                raise DataError(f"Too many files cannot be read. The first: {failures[0]}") from None
    for failure in failures:
        log.warning("Left out %s", failure)
    if sound and cut:
        message = "Cut %d recording(s) that outlast the model's %.2f s down to their loud parts, such as %s."
        log.warning(message, len(cut), sound.seconds, quoted([min(cut)]))
    return x[: len(sources)], np.array(sources)


def check_suits(path: Path, preprocessing: Preprocessing) -> None:
    kind = "sound" if path.suffix.lower() in wav.SUFFIXES else "image"
    if kind != preprocessing.kind:
        numbers = "numbers, in a CSV, .npy or .npz" if preprocessing.columns else "a .npy or .npz, as in training"
        takes = {"image": "images", "sound": "sound files"}.get(preprocessing.kind, numbers)
        raise DataError(f"{path} cannot be a sample for this model, which takes {takes}.")


def _reader(sound: LogMel) -> ModuleType:
    return machine_sound if sound.keeps_loudness else wav


def _clip_count(path: Path, preprocessing: Preprocessing) -> int:
    try:
        return _reader(sound).clip_count(path, sound) if (sound := preprocessing.sound) else 1
    except DataError:
        return 0  # Decoding reports it.
