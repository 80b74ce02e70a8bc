"""Folders of image or sound files, with a subfolder for each class."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data import images, wav
from ffruntime.data.arrays import survey
from ffruntime.data.disk_array import allocate, release
from ffruntime.data.labels import natural_order
from ffruntime.data.progress import shown
from ffruntime.data.samples import Raw, ReadOptions
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import Preprocessing, quoted

SPLITS = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}
MEDIA = images.SUFFIXES | wav.SUFFIXES
UNSUPPORTED = {".heic", ".heif", ".dng", ".cr2", ".nef", ".m4a", ".mp3", ".aac"}
JUNK_FOLDERS = {"__MACOSX", "@eaDir", "__pycache__"}
MOST_UNREADABLE = 0.1

log = logging.getLogger("ffedge")


def find_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """The files of these types at any depth, in natural order, without hidden ones."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = os.path.realpath(parent)
        folders[:] = [] if place in visited else sorted(filter(_is_visible, folders), key=natural_order)
        if place not in visited:
            paths = (Path(parent, name) for name in sorted(filter(_is_visible, names), key=natural_order))
            found += [path for path in paths if path.suffix.lower() in suffixes]
        visited.add(place)
    return found


def list_split(folder: Path, split: str) -> Optional[Raw]:
    """The files of one split, with their classes and groups. A folder without subfolders is unlabelled."""
    root = _split_folder(folder, split)
    if root is None:
        return None
    paths = _of_one_kind(find_files(root, MEDIA | UNSUPPORTED), root)
    places = [path.relative_to(root).parts for path in paths]
    loose = [path for path, parts in zip(paths, places) if len(parts) == 1]
    if len(loose) == len(paths):
        return Raw(paths)
    if loose:
        log.warning("Left out %d file(s) that lie in no class folder, such as %s.", len(loose), quoted([loose[0].name]))
    places = [parts for parts in places if len(parts) > 1]
    numbers: dict[object, int] = {}
    # A subfolder's name is its group in every class, since one speaker records all the words.
    groups = [numbers.setdefault(parts[1] if len(parts) > 2 else parts, len(numbers)) for parts in places]
    return Raw([root.joinpath(*parts) for parts in places], [parts[0] for parts in places], groups=np.array(groups))


def describe_files(paths: list[Path], options: ReadOptions) -> Preprocessing:
    if paths[0].suffix.lower() in wav.SUFFIXES:
        return wav.describe_files(paths, options)
    return images.describe_files(survey(paths), options)


def decode_files(paths: list[Path], preprocessing: Preprocessing) -> tuple[np.ndarray, np.ndarray]:
    """The samples, and for each the number of its file. A few damaged files are reported and left out."""
    check_suits(paths[0], preprocessing)
    sound = preprocessing.sound
    capacity = sum(_clip_count(path, preprocessing) for path in paths)
    x = allocate((capacity, *preprocessing.shape), preprocessing.dtype)
    sources: list[int] = []
    failures, cut = [], set()
    for number, path in enumerate(shown(paths, len(paths), "Reading files")):
        try:
            for sample, whole in wav.read_clips(path, sound) if sound else _one_image(path, preprocessing):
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
        takes = {"image": "images", "sound": "WAV files"}.get(preprocessing.kind, "numbers, in a CSV, .npy or .npz")
        raise DataError(f"{path} cannot be a sample for this model, which takes {takes}.")


def _one_image(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[np.ndarray, bool]]:
    yield images.read_image(path, preprocessing), True


def _clip_count(path: Path, preprocessing: Preprocessing) -> int:
    try:
        return wav.clip_count(path, preprocessing.sound) if preprocessing.sound else 1
    except DataError:
        return 0  # Decoding reports it.


def _split_folder(folder: Path, split: str) -> Optional[Path]:
    children = {child.name.lower(): child for child in folder.iterdir() if child.is_dir() and _is_visible(child.name)}
    splits = {key: [children[name] for name in names if name in children] for key, names in SPLITS.items()}
    # Beside other classes, a lone train/ holds pictures of trains.
    if all(splits.values()) or len(children) == sum(map(len, splits.values())) > 0:
        return next(iter(splits[split]), None)
    return folder if split == "train" else None


def _of_one_kind(paths: list[Path], root: Path) -> list[Path]:
    """The images or the sounds, whichever there are more of."""
    pictures, sounds, unsupported = (
        [path for path in paths if path.suffix.lower() in suffixes]
        for suffixes in (images.SUFFIXES, wav.SUFFIXES, UNSUPPORTED)
    )
    if unsupported:
        log.warning(
            "Left out %d file(s) such as %s. Convert them to JPEG or WAV.",
            len(unsupported),
            quoted([unsupported[0].name]),
        )
    if not pictures and not sounds:
        raise DataError(f"{root} holds no images, WAV files, IDX files or CIFAR batches. Pass a folder that does.")
    return max(pictures, sounds, key=len)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in JUNK_FOLDERS
