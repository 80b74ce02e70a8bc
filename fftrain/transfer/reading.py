"""Reading the data as a network that exists takes it."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ffruntime.data import Dataset, ReadOptions, Samples, dataset_from, load_dataset, load_samples, samples_from
from ffruntime.data.arrays import convert
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.metrics import confusion_of, is_clearly_lower, sample_losses
from ffruntime.graph.network import Network
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, quoted
from fftrain.training.defaults import spread
from fftrain.training.scoring import one_pass_answers
from fftrain.transfer.own_classifier import likeliest_order

MOST_COMPARED = 400  # samples whose labels are held against a checkpoint's answers

log = logging.getLogger("ffedge")

DeclaredShape = tuple[int | None, int | None, int | None]


@dataclass(frozen=True)
class Source:
    """A path or name, several paths, arrays, or a torch Dataset of pairs."""

    data: Any
    y: Any = None

    @property
    def is_named(self) -> bool:
        several = self.y is None and isinstance(self.data, list | tuple) and self.data
        return isinstance(self.data[0] if several else self.data, str | Path)

    def dataset(self, options: ReadOptions) -> Dataset:
        if self.is_named:
            return load_dataset(self.data, options)
        return dataset_from(self.data, self.y, options)

    def samples(self, preprocessing: Preprocessing, task: Task, split: Any = "train") -> Samples:
        if self.is_named:
            return load_samples(self.data, preprocessing, task, split)
        return samples_from(self.data, self.y, preprocessing, task)


def read_as_declared(source: Source, options: ReadOptions, declared: DeclaredShape | None) -> Dataset:
    """At the size that an imported network declares, unless the options give one; and in grey or colour, as it is."""
    height, width, channels = declared or (None, None, None)
    if options.predict and height == 1 and width and width > 1:
        options = replace(options, window=options.window or width)
    size = (height, width) if height and width else None
    bands = channels if height == 1 else None
    dataset = source.dataset(replace(options, preferred_size=size, preferred_channels=bands, spectrogram=height != 1))
    found = dataset.preprocessing
    if found.kind != "image" or channels not in (1, 3) or channels == found.shape[2]:
        return dataset
    wanted = replace(found, shape=(*found.shape[:2], channels), grey=channels == 3)
    splits: dict[str, Any] = {name: replace(part, x=convert(part.x, wanted)) for name, part in _splits(dataset).items()}
    return replace(dataset, preprocessing=wanted, **splits)


def read_as_before(source: Source, options: ReadOptions, network: Network) -> Dataset:
    """With the preprocessing of an earlier checkpoint. The task is the data's, in the old order if it is the same."""
    before, old = network.preprocessing, network.task
    size = before.shape[:2] if before.kind == "image" else None
    size = (before.sound.bands, before.sound.frames) if before.sound else size
    window = before.shape[1] if before.kind == "series" and before.columns else None
    fixed = {
        "input-size": (options.size, size),
        "resize": (options.resize, before.resize),
        "clip": (options.clip, None),
        "window": (options.window, window),
        "input": (options.inputs or None, before.columns),
    }
    for option, (given, kept) in fixed.items():
        if given not in (None, kept):
            raise OptionError(f"The checkpoint fixes how the data is read, so --{option} cannot change. Leave it out.")
    options = replace(options, window=window, clip=before.sound.seconds if before.sound else None, resize=before.resize)
    if before.columns:
        options = _for_table(options, before, old)
    elif not options.task and not old.classifies:
        options = replace(options, task="numbers")
    dataset = source.dataset(replace(options, preferred_size=size))
    found, task = dataset.preprocessing, dataset.task
    if found.dtype != before.dtype or bool(found.sound) != bool(before.sound):
        raise DataError(f"The checkpoint takes {before.kind} input, and this is {found.kind} data. Give its own kind.")
    if task.classifies and set(task.labels) in (set(old.labels), set(map(str, range(len(old.labels))))):
        task = old  # by their names or, as everywhere, by their indices
    grey = found.kind == "image" and found.shape[2] < before.shape[2]
    before = replace(before.at_depth(options.depth), grey=before.grey or grey)
    before = replace(before, label_column=found.label_column, pixel_range=before.pixel_range or found.pixel_range)
    before = replace(before, schema=found.schema)  # or --where and the new data's error codes would be dropped
    if (found, dataset.task) != (before, task):
        splits: dict[str, Any] = {name: source.samples(before, task, name) for name in _splits(dataset)}
        dataset = replace(dataset, preprocessing=before, task=task, **splits)
    if task.classifies and task == old:
        _check_order(network, dataset.train)
    elif task.classifies and (lost := [label for label in old.labels if label not in task.labels]):
        log.warning(f"The data has no {quoted(lost)}, so the new model will not know them. Add samples to keep them.")
    return dataset


def _check_order(network: Network, samples: Samples) -> None:
    """Labels that are indices in another order would teach each class under another's name."""
    labels, some = network.task.labels, spread(samples, MOST_COMPARED)
    scores, y = one_pass_answers(network, some.x), np.asarray(some.y)
    order = likeliest_order(confusion_of(scores[::2], y[::2]))  # the other half can then confirm it
    given, reordered = (sample_losses(each, y[1::2]) for each in (scores[1::2], scores[1::2, order]))
    if is_clearly_lower(reordered, given) and reordered.sum() < given.sum() / 2:
        example = next(index for index in y if order[index] != index)
        raise DataError(
            "The labels seem to be in another order than the checkpoint's classes: what the data calls class "
            f"{example}, {labels[example]!r}, it takes for {labels[order[example]]!r}. Its error is "
            f"{given.mean():.0%}, and would be {reordered.mean():.0%} in another order.\n"
            f"Give each sample's class by name, or by its index in: {quoted(labels)}."
        )


def _for_table(options: ReadOptions, before: Preprocessing, task: Task) -> ReadOptions:
    """The same columns, and the same targets unless others are named."""
    if before.schema and not options.missing:
        options = replace(options, missing=before.schema.missing)
    if task.horizon:
        if options.predict or options.forecast not in (None, *task.targets):
            raise OptionError(f"The checkpoint forecasts {task.targets[0]!r}. Leave out --predict and --forecast.")
        horizon = options.horizon or task.horizon
        return replace(options, forecast=task.targets[0], horizon=horizon, inputs=before.columns)
    if options.forecast:
        raise OptionError("The checkpoint is not a forecaster. Leave out --forecast, or --model.")
    if not options.predict and before.label_column:
        kind: Any = options.task or ("classes" if task.classifies else "numbers")
        options = replace(options, predict=task.targets or (before.label_column,), task=kind)
    return replace(options, inputs=before.columns)


def _splits(dataset: Dataset) -> dict[str, Samples]:
    return {name: part for name in ("train", "validation", "test") if (part := getattr(dataset, name))}
