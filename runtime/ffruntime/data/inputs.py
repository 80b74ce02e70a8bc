"""The files that `ffrun predict` is given, as named samples."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Union

import numpy as np

from ffruntime.data import arrays, images, machine_sound, media, wav
from ffruntime.data.layouts import archives, files
from ffruntime.data.samples import Wanted
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import Preprocessing


def read_inputs(path: Union[str, Path], preprocessing: Preprocessing) -> Iterator[tuple[str, np.ndarray]]:
    """Samples that are ready for the network, named `file` or `file[index]`.

    Bad files in a folder, and bad rows in a CSV, raise one DataError after all the good ones have been given.
    """
    path = Path(path)
    if "\0" in str(path):
        raise DataError("That is a file's content, not its name. Give paths, one a line.")
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise DataError(f"There is no {path}. Check the path.")
    suffix = path.suffix.lower()
    if path.is_dir():
        yield from _from_folder(path, preprocessing)
    elif suffix in (".npy", ".npz"):
        yield from _from_arrays(path, preprocessing)
    elif preprocessing.columns and suffix not in media.SUFFIXES:
        if preprocessing.takes or suffix == ".json":
            from ffruntime.data.recordings import recorded_inputs

            yield from recorded_inputs(path, preprocessing)
        else:
            from ffruntime.data.csv.dataset import table_inputs

            yield from table_inputs(path, preprocessing, forecasts=not preprocessing.label_column)
    elif preprocessing.sound and suffix not in images.SUFFIXES:
        if preprocessing.sound.keeps_loudness:
            yield from machine_sound.named_clips(path, preprocessing.sound)
        else:
            yield str(path), wav.read_clip(path, preprocessing.sound)
    else:
        media.check_suits(path, preprocessing)
        yield str(path), images.read_image(path, preprocessing)


def _from_folder(folder: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, np.ndarray]]:
    found, kind = files.find_files(folder), preprocessing.kind
    if kind in ("image", "sound"):
        paths = files.having(files.SUFFIXES[kind] | files.UNSUPPORTED[kind], found)
    else:
        paths = files.having({".npy", ".npz"}, found) + (_tables_among(found, folder) if preprocessing.columns else [])
    if not paths:
        raise DataError(f"{folder} holds no {kind} files. Pass a folder that does.")
    failures = []
    for path in paths:
        try:
            yield from read_inputs(path, preprocessing)
        except DataError as error:
            failures.append(error)
    if failures:
        raise DataError(f"{len(failures)} of {len(paths)} files got no answer. The first: {failures[0]}")


def _tables_among(paths: list[Path], folder: Path) -> list[Path]:
    from ffruntime.data.layouts.arrange import list_samples

    tables = files.of_kind("table", paths)
    return [entry.path for entry in list_samples(folder, "table", paths, Wanted())[0].entries] if tables else []


def _from_arrays(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, np.ndarray]]:
    if path.suffix.lower() == ".npy":
        x = archives.read_npy(path)
    else:
        raw = archives.read_npz(path, "test") or archives.read_npz(path, "train")
        x = raw.x if raw else np.zeros(0)
    single = _is_one_sample(x, preprocessing)
    with archives.reading(path, "array"):
        samples = [preprocessing.sample(x)] if single else arrays.convert(x, preprocessing)
    for index, sample in enumerate(samples):
        yield str(path) if single else f"{path}[{index}]", np.ascontiguousarray(sample)


def _is_one_sample(x: np.ndarray, preprocessing: Preprocessing) -> bool:
    if not x.size:
        return True
    if preprocessing.kind == "image":
        colour_first = len(x) == 3 and preprocessing.shape[2] == 3
        return x.ndim < 3 or (x.ndim == 3 and (x.shape[2] <= 4 or colour_first))
    if preprocessing.kind == "sound":
        return x.ndim == 1 or x.shape == preprocessing.shape or (x.ndim == 2 and x.shape[1] <= 8)
    return x[0].size != np.prod(preprocessing.shape)
