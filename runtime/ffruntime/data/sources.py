"""From a DATA argument, or from things in memory, to samples."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Optional, Union

import numpy as np

from ffruntime.bundle.foreign import advice_for
from ffruntime.data import arrays, labels
from ffruntime.data.layouts import archives, builtin, folders
from ffruntime.data.samples import Dataset, Raw, ReadOptions, Samples
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, quoted

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".log", ".dat"}
DEFAULTS = ReadOptions()


def load_dataset(source: Union[str, Path], options: ReadOptions = DEFAULTS) -> Dataset:
    """Read data to train on, and choose the model's input and task from it."""
    if _is_table(source):
        from ffruntime.data.csv.dataset import table_dataset

        return table_dataset(Path(source), options)
    train = _read_split(source, "train")
    if train is None:
        raise DataError(f"{source} has only a test split. Training needs a train split too.")
    return _dataset(train, _read_split(source, "test"), options)


def dataset_from(x: Any, y: Any = None, options: ReadOptions = DEFAULTS) -> Dataset:
    """The same for arrays in memory or, without `y`, for a map-style dataset of (sample, label) pairs."""
    return _dataset(_in_memory(x, y), None, options)


def load_samples(
    source: Union[str, Path], preprocessing: Preprocessing, task: Task, split: Literal["train", "test"] = "test"
) -> Samples:
    """Read data for a model that exists. Data that has no test split is taken whole."""
    if _is_table(source):
        from ffruntime.data.csv.dataset import table_samples

        return table_samples(Path(source), preprocessing, task)
    raw = _read_split(source, split) or _read_split(source, "train")
    if raw is None:
        raise DataError(f"{source} has only a test split, and nothing learns from that. Pass data to train on.")
    if split == "train" and raw.unread:
        raise DataError(
            f"{source} has no labels in `y`, but has {quoted(raw.unread)} with one entry per sample. "
            "Save labels as y (y_train beside x_train), or save x alone to learn without them."
        )
    return _samples(raw, preprocessing, task)


def samples_from(frames: Any, labels: Any, preprocessing: Preprocessing, task: Task, color: str = "rgb") -> Samples:
    """The same for raw samples in memory. `labels` may be None."""
    if preprocessing.columns and hasattr(frames, "to_dict"):
        frames = frames.to_dict("records")  # A data frame's columns go by name, not by position.
    return _samples(_in_memory(frames, labels), preprocessing, task, color)


def _is_table(source: Union[str, Path]) -> bool:
    return Path(source).suffix.lower() in TABLE_SUFFIXES and not Path(source).is_dir()


def _read_split(source: Union[str, Path], split: str) -> Optional[Raw]:
    path = Path(source).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        if str(source) == "digits":
            return builtin.read_digits(split)
        if str(source) not in builtin.DOWNLOADS:
            raise DataError(f"There is no {source}. DATA is a folder, an .npz, a CSV, or digits, mnist or cifar10.")
        path = builtin.fetch(str(source))
    if path.suffix.lower() == ".npz":
        return archives.read_npz(path, split)
    if path.suffix.lower() == ".npy":
        return Raw(archives.read_npy(path)) if split == "train" else None
    if not path.is_dir():
        fix = "Pass a folder, an .npz or a CSV (save a spreadsheet as CSV)."
        raise DataError(advice_for(path) or f"{source} is not a data set. {fix}")
    if not os.access(path, os.R_OK | os.X_OK):
        raise DataError(f"Cannot read {source}. Check its permissions.")
    if archives.holds_idx(path):
        return archives.read_idx(path, split)
    if archives.holds_cifar(path):
        return archives.read_cifar(path, split)
    return folders.list_split(path, split)


def _dataset(train: Raw, test: Optional[Raw], options: ReadOptions) -> Dataset:
    if options.predict or options.forecast or options.window or options.inputs:
        raise OptionError("--predict, --forecast, --window and --input are for CSV files. Leave them out.")
    _check_counts(train)
    if train.y is None:
        raise DataError("The data has no labels. Give each class a folder, or put the labels in `y`.")
    task = labels.find_task(train.y, train.names, options.task)
    preprocessing = (folders.describe_files if _are_files(train.x) else arrays.describe)(train.x, options)
    tested = _samples(test, preprocessing, task) if test and test.y is not None else None
    return Dataset(_samples(train, preprocessing, task), tested, preprocessing, task)


def _samples(raw: Raw, preprocessing: Preprocessing, task: Task, color: str = "rgb") -> Samples:
    _check_counts(raw)
    y = None if raw.y is None else labels.encode(raw.y, task, raw.names)
    if not _are_files(raw.x):
        return Samples(arrays.convert(raw.x, preprocessing, color), y)
    x, files = folders.decode_files(raw.x, preprocessing)
    groups = files if raw.groups is None else raw.groups[files]
    return Samples(x, None if y is None else y[files], groups if len(np.unique(groups)) < len(groups) else None)


def _check_counts(raw: Raw) -> None:
    if not len(raw.x):
        raise DataError("The data holds no samples. Give at least one.")
    if raw.y is not None and len(raw.y) != len(raw.x):
        raise DataError(f"There are {len(raw.x)} samples but {len(raw.y)} labels. Give one label per sample.")


def _are_files(x: Any) -> bool:
    return isinstance(x, list) and isinstance(x[0], Path)


class _FirstOfPairs:
    """The samples of a map-style dataset, fetched one at a time."""

    def __init__(self, pairs: Any) -> None:
        self.pairs = pairs

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Any:
        return self.pairs[index][0]


def _in_memory(x: Any, y: Any) -> Raw:
    x, y = _sequence(x, "samples"), None if y is None else _sequence(y, "labels")
    if y is not None or not len(x) or not _is_pair(x[0]):
        return Raw(x, y)
    raw = Raw(_FirstOfPairs(x), [np.asarray(x[index][1]).tolist() for index in range(len(x))])
    names = getattr(x, "classes", ())
    return replace(raw, names=tuple(map(str, names))) if isinstance(raw.y[0], int) else raw


def _is_pair(item: Any) -> bool:
    """A sample with its label, and not a row of two numbers or a window of two rows."""
    if not isinstance(item, (tuple, list)) or len(item) != 2 or np.isscalar(item[0]):
        return False
    return isinstance(item, tuple) or np.isscalar(item[1])


def _sequence(items: Any, what: str) -> Any:
    if hasattr(items, "detach"):
        items = items.detach().cpu()
    if hasattr(items, "__array__"):
        items = np.asanyarray(items)
    if not isinstance(items, (str, bytes, dict)) and getattr(items, "ndim", None) != 0:
        if hasattr(items, "__len__") and hasattr(items, "__getitem__"):
            return items
        if hasattr(items, "__iter__"):
            return list(items)
    raise DataError(f"The {what} must be an array, a list or a dataset with a length, not {type(items).__name__}.")
