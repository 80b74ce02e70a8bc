"""Sensor recordings whose labels are not in a column, but come from the layout of their files.

A take is a file, or the rows between its blank lines. A short one is a sample, and a long one is cut into windows.
"""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ffruntime.data import labels
from ffruntime.data.csv import roles, windows
from ffruntime.data.csv.arrays import Table
from ffruntime.data.csv.dataset import preprocessing_of, read_for_model, read_to_train, table_inputs
from ffruntime.data.csv.sheet import open_sheet
from ffruntime.data.disk_array import allocate, chunks
from ffruntime.data.layouts.edge_impulse import counts_milliseconds, write_as_table
from ffruntime.data.layouts.lists import LABEL
from ffruntime.data.samples import Dataset, Raw, ReadOptions, Samples
from ffruntime.errors import DataError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, name_key, quoted

LONGEST_WHOLE_TAKE, WINDOW = 400, 128  # rows
SHORTEST, LONGEST = 0.25, 1.25  # a take of so many windows is brought to the length of one

log = logging.getLogger("ffedge")


def recorded_dataset(raw: Raw, task: Task, options: ReadOptions) -> Dataset:
    options.refuse("for images", "input_size", "depth")
    with as_tables(raw.x) as paths:
        table = read_to_train(paths, options)
        if not options.inputs and (telling := _label_columns(table, labels.encode(raw.y, task))):
            log.warning("Left out %s, which only repeats the label.", quoted(telling))
            table = read_to_train(paths, replace(options, ignore=(*options.ignore, *telling)))
        for name in _rival_labels(table):
            fix = f"pass --predict {shlex.quote(name)}, and the rows of a sample as --window"
            log.warning("Each file is taken to have one label. If the labels are in %s, %s.", quoted([name]), fix)
    starts, stops = _takes(table)
    window, account = options.window or _window_for(stops - starts, task), table.account
    preprocessing = preprocessing_of(table, window)
    whole = np.median(stops - starts) <= LONGEST * window
    preprocessing = replace(preprocessing, takes="whole" if whole else "cut")
    remarks = [f"Recordings are cut into windows of {window} rows. --window sets that; 1 makes each row a sample."]
    remarks *= not whole and not options.window
    if table.pace and not preprocessing.rate and counts_milliseconds(raw.x, table.columns.schema.time):
        preprocessing = replace(preprocessing, rate=float(f"{1000 / table.pace.usual:.4g}"))
        remarks.append("Took the time as milliseconds, as Edge Impulse writes it.")
    samples, groups = _samples(table, raw, preprocessing, task)
    return Dataset(
        samples, None, preprocessing, task, replace(account, groups=groups, remarks=(*account.remarks, *remarks))
    )


def recorded_samples(raw: Raw, preprocessing: Preprocessing, task: Task) -> Samples:
    with as_tables(raw.x) as paths:
        return _samples(read_for_model(paths, preprocessing), raw, preprocessing, task)[0]


def recorded_inputs(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, np.ndarray]]:
    """An answer for each take, if all are samples. Otherwise the file is a log."""
    with as_tables([path]) as paths:
        if preprocessing.takes == "whole":
            table = read_for_model(paths, preprocessing)
            starts, stops = _takes(table)
            if not table.problems and _are_samples(starts, stops, preprocessing).all():
                names = [f"{path}[{start}:{stop}]" for start, stop in zip(starts, stops)] if starts[-1] else [str(path)]
                yield from zip(names, _fitted(table.values, starts, stops, preprocessing.shape[1]))
                return
        forecasts = not (preprocessing.label_column or preprocessing.takes)
        for name, sample in table_inputs(paths[0], preprocessing, forecasts):
            yield f"{path}{name.removeprefix(str(paths[0]))}", sample


@contextmanager
def as_tables(paths: Sequence[Path]) -> Iterator[Sequence[Path]]:
    if paths[0].suffix.lower() != ".json":
        yield paths
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        tables = [Path(folder, f"{number}-{path.stem[:200]}.csv") for number, path in enumerate(paths)]
        for path, table in zip(paths, tables):
            write_as_table(path, table)
        yield tables


def _label_columns(table: Table, y: np.ndarray) -> list[str]:
    """The inputs that have one value for each label, and not the same for all. No device will have them."""
    _, firsts, which = np.unique(y.reshape(len(y), -1)[table.files, 0], return_index=True, return_inverse=True)
    return [
        name
        for name, column in zip(table.columns.numbers, table.values.T)
        if len(firsts) < len(column) and len(np.unique(column[firsts])) > 1 and (column == column[firsts][which]).all()
    ]


def _rival_labels(table: Table) -> list[str]:
    """The columns that may be what was meant to be learned: text, and inputs with a name like `label`."""
    with open_sheet(table.paths[0], []) as sheet:
        texts = [
            name for name in sheet.header if (f"the column {quoted([name])}", roles.TEXT) in table.account.left_out
        ]
    return texts + [name for name in table.columns.numbers if LABEL.fullmatch(name_key(name))]


def _window_for(lengths: np.ndarray, task: Task) -> int:
    """Many short takes are samples, and the window holds all but the outliers."""
    if np.median(lengths) > LONGEST_WHOLE_TAKE or len(lengths) < 2 * task.outputs:
        return min(WINDOW, max(int(np.median(lengths)) // 4, 1))
    usual = min(np.percentile(lengths, 95), 3 * np.median(lengths))
    return int(lengths[lengths <= LONGEST * usual].max())


def _takes(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each take's first row, and the row after its last. A blank line after every row only spaces the text."""
    starts = np.flatnonzero(np.diff(table.paragraphs, prepend=-1))
    if 2 * len(starts) > len(table.files):
        starts = np.flatnonzero(np.diff(table.files, prepend=-1))
    return starts, np.append(starts[1:], len(table.files))


def _are_samples(starts: np.ndarray, stops: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    lengths = (stops - starts) / preprocessing.shape[1]
    return (lengths >= (SHORTEST if preprocessing.takes == "whole" else 1)) & (lengths <= LONGEST)


def _samples(table: Table, raw: Raw, preprocessing: Preprocessing, task: Task) -> tuple[Samples, str]:
    """The samples, and where their groups came from."""
    window, (firsts, ends) = preprocessing.shape[1], _takes(table)
    take_of = np.repeat(np.arange(len(firsts)), ends - firsts)
    values, whole = windows.bridged(table)
    single = _are_samples(firsts, ends, preprocessing) & np.logical_and.reduceat(whole, firsts)
    spans = np.stack([firsts, ends], axis=1)[single]
    long = (ends - firsts > LONGEST * window)[take_of]
    if long.any():
        cut = windows.labelled_windows(replace(table, problems=[]), window, None, long & whole, take_of)
        spans = np.sort(np.concatenate([spans, np.asarray(cut.spans)]), axis=0)
    starts, stops = spans.T
    if len(lost := firsts[np.setdiff1d(take_of, take_of[starts])]):
        cause = f"too short for a window of {window} rows, or incomplete, such as that at {table.place(lost[0])}"
        if not len(starts):
            raise DataError(f"All the recordings are {cause}. Record longer ones, or train with a shorter --window.")
        log.warning("Left out %d recording(s) that are %s.", len(lost), cause)
    if len(empty := np.setdiff1d(range(len(raw.x)), table.files)):
        log.warning("Left out %d file(s) that have no rows, such as %s.", len(empty), raw.x[empty[0]])
    y = None if raw.y is None else labels.encode(raw.y, task)[table.files[starts]]
    groups, source = _groups(table, raw, take_of)
    shared = len(np.unique(groups[starts])) < len(starts)
    x = _fitted(values, starts, stops, window)
    return Samples(x, y, groups[starts] if shared else None, spans if long.any() else None), source


def _groups(table: Table, raw: Raw, takes: np.ndarray) -> tuple[np.ndarray, str]:
    """For each row: that of a column, or else of the layout, or else its file. Where a class is one file, its take."""
    if table.groups is not None:
        return table.groups, table.account.groups
    if raw.groups is not None and len(np.unique(raw.groups)) < len(raw.groups):
        return raw.groups[table.files], ""
    if raw.y is None or np.unique(raw.y, return_counts=True)[1].min() == 1:
        return takes, "recordings"
    return table.files, "files"


def _fitted(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, window: int) -> np.ndarray:
    """[takes, 1, window, channels]: the middle of a longer take, and a shorter one with its ends held still."""
    x = allocate((len(starts), 1, window, values.shape[1]), np.float32)
    for part in chunks(x):
        first, last = starts[part, None], stops[part, None] - 1
        x[part, 0] = values[np.clip((first + last + 1 - window) // 2 + np.arange(window), first, last)]
    return x
