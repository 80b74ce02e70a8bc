"""From a DATA argument, or from things in memory, to samples."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Optional, Union

import numpy as np

from ffruntime.bundle.foreign import advice_for
from ffruntime.data import arrays, labels, media
from ffruntime.data.layouts import archives
from ffruntime.data.layouts.files import SUFFIXES, TABLE_SUFFIXES
from ffruntime.data.normal import NORMAL_ONLY
from ffruntime.data.samples import Dataset, Labelling, Raw, ReadOptions, Samples, Wanted
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, quoted

if TYPE_CHECKING:
    from ffruntime.data.layouts.listing import Listing

__all__ = ["TABLE_SUFFIXES", "dataset_from", "load_dataset", "load_samples", "samples_from"]

DEFAULTS = ReadOptions()
TABLE_OPTIONS = ("predict", "forecast", "window", "inputs", "ignore", "group", "missing", "where")
Source = Union[str, Path, Sequence[Union[str, Path]]]  # a path, a name, or several CSV files
Split = Literal["train", "validation", "test"]
Splits = Callable[[str], Optional[Raw]]

log = logging.getLogger("ffedge")


def load_dataset(source: Source, options: ReadOptions = DEFAULTS) -> Dataset:
    """Read data to train on, and choose the model's input and task from it."""
    kind = "table" if options.forecast or options.window else None
    columns = (options.forecast,) if options.forecast else options.predict
    anomalies = options.task == "anomaly"
    found = _find(source, Wanted(kind, columns, options.group, numbers=options.task == "numbers", anomalies=anomalies))
    if not callable(found):
        return _listed_dataset(found, options)
    dataset = _dataset(_training_split(found, source), options)
    if dataset.train.groups is not None:
        dataset = replace(dataset, account=replace(dataset.account, groups="the array `groups`"))
    test = found("test")
    if test is None or test.y is None:
        return dataset
    return replace(dataset, test=_samples(test, dataset.preprocessing, dataset.task))


def dataset_from(x: Any, y: Any = None, options: ReadOptions = DEFAULTS) -> Dataset:
    """The same for arrays in memory or, without `y`, for a map-style dataset of (sample, label) pairs."""
    return _dataset(_in_memory(x, y), options)


def load_samples(
    source: Source, preprocessing: Preprocessing, task: Task, split: Split = "test", labelling: Labelling = "known"
) -> Samples:
    """Read data for a model that exists. Without a test split it takes the validation split, or else all the data."""
    kind = preprocessing.kind if preprocessing.kind in SUFFIXES else "table"
    columns = (preprocessing.label_column,) if preprocessing.label_column else task.targets
    anomalies = task.detects_anomalies
    found = _find(source, Wanted(kind, columns, None, task.labels, not task.classifies, anomalies, labelling))
    if callable(found) and labelling == "none":
        return _samples(_chosen_split(partial(_without_labels, found), source, split), preprocessing, task)
    if callable(found):
        return _samples(_chosen_split(found, source, split), preprocessing, task)
    if found.kind == "table" and not found.layout and (preprocessing.label_column or task.horizon) and not anomalies:
        from ffruntime.data.csv.dataset import table_samples
        from ffruntime.data.layouts.folders import names_known_classes

        samples = table_samples(_chosen_split(found.raw, source, split).x, preprocessing, task)
        if labelling == "none":
            return replace(samples, y=None)
        if samples.y is not None or preprocessing.kind == "table" or not names_known_classes(found):
            return samples
    return _samples(_chosen_split(_labelled(found), source, split), preprocessing, task)


def samples_from(frames: Any, labels: Any, preprocessing: Preprocessing, task: Task, color: str = "rgb") -> Samples:
    """The same for raw samples in memory. `labels` may be None."""
    if preprocessing.columns and hasattr(frames, "to_dict"):
        frames = frames.to_dict("records")  # A data frame's columns go by name, not by position.
    return _samples(_in_memory(frames, labels), preprocessing, task, color)


def _find(source: Source, wanted: Wanted) -> Union["Listing", Splits]:
    """The files that are samples, or else what reads the splits of a set that is stored whole."""
    from ffruntime.data.layouts import arrange, builtin

    names = _names(source)
    paths = [Path(name).expanduser() for name in names]
    # Path.is_dir and Path.exists raise on a name that is too long.
    tables = [path.suffix.lower() in SUFFIXES["table"] and not os.path.isdir(path) for path in paths]  # noqa: PTH112
    if paths and all(tables):
        return arrange.list_files(paths, "table", wanted)
    if paths and wanted.anomalies and all(path.suffix.lower() in SUFFIXES["sound"] for path in paths):
        return arrange.list_files(paths, "sound", wanted)
    if len(paths) != 1:
        raise DataError("DATA is one folder, one file, or several CSV files. Put anything else into one folder.")
    path = paths[0]
    if not os.path.exists(path):  # noqa: PTH110
        if str(names[0]) == "digits":
            return lambda split: None if split == "validation" else builtin.read_digits(split)
        if str(names[0]) not in builtin.DOWNLOADS:
            raise DataError(f"There is no {names[0]}. DATA is a folder, an .npz, a CSV, or digits, mnist or cifar10.")
        path = builtin.fetch(str(names[0]))
    if path.suffix.lower() == ".npz":
        return partial(archives.read_npz, path)
    if path.suffix.lower() == ".npy":
        return lambda split: Raw(archives.read_npy(path)) if split == "train" else None
    if not path.is_dir():
        fix = "Pass a folder, an .npz or a CSV (save a spreadsheet as CSV)."
        raise DataError(advice_for(path) or f"{path} is not a data set. {fix}")
    if not os.access(path, os.R_OK | os.X_OK):
        raise DataError(f"Cannot read {path}. Check its permissions.")
    if archives.holds_idx(path):
        return partial(archives.read_idx, path)
    if archives.holds_cifar(path):
        return partial(archives.read_cifar, path)
    return arrange.list_folder(path, wanted)


def _names(source: Source) -> list[Union[str, Path]]:
    return [source] if isinstance(source, (str, os.PathLike)) else list(source)


def _shown(source: Source) -> str:
    return ", ".join(map(str, _names(source)))


def _labelled(listing: "Listing", normal: Optional[str] = None) -> Splits:
    from ffruntime.data.layouts import arrange

    if normal is not None:
        listing.wanted = replace(listing.wanted, labels=(normal,))
    if listing.wanted.labelling == "none":
        arrange.group_by_folder(listing)
    else:
        arrange.find_labels(listing)
        arrange.find_groups(listing)
    return listing.raw


def _without_labels(read: Splits, split: str) -> Optional[Raw]:
    raw = read(split)
    return raw and replace(raw, y=None, unread=())


def _training_split(read: Splits, source: Source) -> Raw:
    raw = read("train")
    if raw is None:
        raise DataError(f"{_shown(source)} has only a test split, and nothing learns from that. Pass data to train on.")
    return raw


def _chosen_split(read: Splits, source: Source, split: Split) -> Raw:
    if split != "train":
        held = [raw for name in dict.fromkeys((split, "validation")) if (raw := read(name))]
        if held:
            return next((raw for raw in held if raw.y is not None), held[0])
    raw = _training_split(read, source)
    if split == "train" and raw.unread:
        raise DataError(
            f"{_shown(source)} has no labels in `y`, but has {quoted(raw.unread)} with one entry per sample. "
            "Save labels as y (y_train beside x_train), or save x alone to learn without them."
        )
    return raw


def _listed_dataset(listing: "Listing", options: ReadOptions) -> Dataset:
    from ffruntime.data.layouts.arrange import find_named_group

    if find_named_group(listing):
        options = replace(options, group=None)
    logged = listing.kind == "table" and not listing.layout and (listing.wanted.columns or len(listing.entries) == 1)
    if logged and not listing.wanted.anomalies:
        return _logged_dataset(listing, options)
    read = listing.raw if logged else _labelled(listing, options.normal)
    train = _training_split(read, listing.root)
    if train.y is None and not listing.wanted.anomalies:
        fix = "Name their column with --predict" if listing.kind == "table" else "List them in a labels.csv"
        raise DataError(
            f"The files in {listing.root} have no labels. {fix}, give each class a folder, or begin each name with "
            f"its label, as in cat.1{listing.entries[0].path.suffix}. {NORMAL_ONLY}"
        )
    if options.group and listing.kind != "table" and not listing.column:
        fix = "Give one group's folder, or the word that its files' names begin or end with."
        raise OptionError(f"--group {quoted([options.group])} names no group in {listing.root}. {fix}")
    if listing.column:  # The columns that the options name were a list's.
        options = replace(options, predict=(), group=None)
    dataset = _dataset(train, options, listing.column)
    held = {split: raw for split in ("validation", "test") if (raw := read(split))}
    for split in [split for split, raw in held.items() if raw.y is None and not listing.wanted.anomalies]:
        log.warning("Left out the %d file(s) of the %s split, which have no labels.", len(held.pop(split).x), split)
    samples: dict[str, Any] = {split: _samples(raw, dataset.preprocessing, dataset.task) for split, raw in held.items()}
    groups = dataset.account.groups or " and ".join(listing.groups) or "recordings" * bool(dataset.preprocessing.sound)
    return replace(dataset, account=replace(dataset.account, layout=listing.layout, groups=groups), **samples)


def _logged_dataset(listing: "Listing", options: ReadOptions) -> Dataset:
    """Tables that hold their own labels."""
    from ffruntime.data.csv.dataset import table_dataset, table_samples
    from ffruntime.data.layouts.names import read_groups

    read_groups(listing)
    train = _training_split(listing.raw, listing.root)
    dataset = table_dataset(train.x, options)
    if listing.groups and train.groups is not None and dataset.account.groups == "files":
        grouped = replace(dataset.train, groups=train.groups[dataset.train.groups])
        dataset = replace(dataset, train=grouped, account=replace(dataset.account, groups=listing.groups[0]))
    for split in "validation", "test":
        if raw := listing.raw(split):
            samples: Any = table_samples(raw.x, dataset.preprocessing, dataset.task)
            if samples.y is None:
                log.warning("Left out the %s split, such as %s, which has no labels.", split, listing.name(raw.x[0]))
            else:
                dataset = replace(dataset, **{split: samples})
    return dataset


def _dataset(train: Raw, options: ReadOptions, target: Optional[str] = None) -> Dataset:
    _check_counts(train)
    if not _are_tables(train.x):
        options.refuse("for CSV files", *TABLE_OPTIONS)
    if options.task == "anomaly":
        if _are_tables(train.x):
            from ffruntime.data.csv.monitoring import monitored_dataset

            return monitored_dataset(train, options)
        task = labels.find_normal_task(train.y, train.names, options.normal)
    elif train.y is None:
        raise DataError(f"The data has no labels. Give each class a folder, or put the labels in `y`. {NORMAL_ONLY}")
    else:
        task = labels.find_task(train.y, train.names, options.task)
    if target and not task.classifies:
        task = Task(targets=(target,))
    if _are_tables(train.x):
        from ffruntime.data.recordings import recorded_dataset

        return recorded_dataset(train, task, options)
    preprocessing = (media.describe_files if _are_files(train.x) else arrays.describe)(train.x, options)
    return Dataset(_samples(train, preprocessing, task), None, preprocessing, task)


def _samples(raw: Raw, preprocessing: Preprocessing, task: Task, color: str = "rgb") -> Samples:
    _check_counts(raw)
    if _are_tables(raw.x):
        from ffruntime.data.csv.monitoring import monitored_samples
        from ffruntime.data.recordings import recorded_samples

        return (monitored_samples if task.detects_anomalies else recorded_samples)(raw, preprocessing, task)
    y = None if raw.y is None else labels.encode(raw.y, task, raw.names)
    if not _are_files(raw.x):
        return Samples(arrays.convert(raw.x, preprocessing, color), y, raw.groups)
    x, files = media.decode_files(raw.x, preprocessing)
    groups = files if raw.groups is None else raw.groups[files]
    shared = groups if len(np.unique(groups)) < len(groups) else None
    return Samples(x, None if y is None else y[files], shared, files=np.array(raw.x, object)[files])


def _check_counts(raw: Raw) -> None:
    if not len(raw.x):
        raise DataError("The data holds no samples. Give at least one.")
    if raw.y is not None and len(raw.y) != len(raw.x):
        raise DataError(f"There are {len(raw.x)} samples but {len(raw.y)} labels. Give one label per sample.")


def _are_files(x: Any) -> bool:
    return isinstance(x, list) and isinstance(x[0], Path)


def _are_tables(x: Any) -> bool:
    return _are_files(x) and x[0].suffix.lower() in SUFFIXES["table"]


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
