"""What training understood of the data, in a few lines."""

import numpy as np

from ffruntime.base.console import harmless
from ffruntime.data import Dataset, Samples
from ffruntime.inputs.preprocess import Preprocessing, quoted

MOST_CLASSES_SHOWN = 20


def account_of(dataset: Dataset, validation: Samples | None, held_out: bool, fits_all: bool = False) -> str:
    """`held_out` says that `validation` was taken from the training data, and `fits_all` that it is fitted on too."""
    account, task = dataset.account, dataset.task
    shares = [f"{len(dataset.train):,} to train on"]
    shares += [f"{len(validation):,} {'held out ' * held_out}to validate on"] if validation else []
    if validation and held_out and fits_all:
        shares = [f"{len(dataset.train) + len(validation):,} to train and validate on"]
    shares += [f"{len(dataset.test):,} to test on"] if dataset.test else []
    parts = [dataset.train, validation] if held_out and validation else [dataset.train]
    groups = [part.groups for part in parts if part.groups is not None]
    rows = [
        ("Layout", account.layout),
        ("Classes", _classes(task.labels, [dataset.train, validation]) if task.labels[1:] and validation else ""),
        ("Normal", quoted(task.labels) * task.detects_anomalies),
        (
            "Targets",
            "" if task.classifies else quoted(task.targets) + f", {task.horizon} rows ahead" * bool(task.horizon),
        ),
        ("Samples", ", ".join(shares)),
        (
            "Groups",
            groups and f"{len(np.unique(np.concatenate(groups))):,}, from {account.groups or 'near-duplicates'}",
        ),
        ("Inputs", _inputs(dataset.preprocessing)),
        ("Time", _time(dataset.preprocessing)),
        *(("Left out", f"{what}: {why}") for what, why in account.left_out),
    ]
    return "\n".join(map(harmless, [*(f"{name:<10}{text}" for name, text in rows if text), *account.remarks]))


def _classes(labels: tuple[str, ...], parts: list[Samples]) -> str:
    counts = np.bincount(np.concatenate([np.asarray(part.y) for part in parts]), minlength=len(labels))
    shown = [f"{quoted([label])} {count:,}" for label, count in zip(labels[:MOST_CLASSES_SHOWN], counts, strict=False)]
    rest = counts[MOST_CLASSES_SHOWN:]
    return ", ".join(shown + ([f"and {len(rest):,} more with {rest.min():,} to {rest.max():,}"] if len(rest) else []))


def _inputs(sample: Preprocessing) -> str:
    height, width, channels = sample.shape
    if sample.sound:
        return f"sound, {sample.sound.seconds:.2f} s at {sample.sound.rate:,} Hz"
    if sample.kind == "image":
        depth = ", with pixels from {:g} to {:g}".format(*sample.pixel_range) if sample.pixel_range else ""
        return f"{'colour' if channels > 1 else 'grey'} images of {height} x {width}{depth}"
    values = quoted(sample.columns) or f"{channels} value(s)"
    if sample.kind == "array":
        return f"grids of {height} x {width} x {channels}"
    return f"{width} row(s) of {values}" if sample.kind == "series" else values


def _time(sample: Preprocessing) -> str:
    if not sample.schema or not sample.schema.time:
        return ""
    column, rate = quoted([sample.schema.time]), sample.rate
    if not rate:
        return f"{column}, in an unknown unit" if sample.kind == "series" else column
    seconds = float(f"{1 / rate:.3g}")
    return f"{column}, at {float(f'{rate:.4g}'):,g} Hz" if rate >= 1 else f"{column}, every {seconds:,g} s"
