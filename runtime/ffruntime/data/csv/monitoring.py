"""CSV files for `--task anomaly`. Their labels lie in a column, in the layout of the files, or nowhere."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.data import labels
from ffruntime.data.csv import roles, windows
from ffruntime.data.csv.arrays import Table
from ffruntime.data.csv.cells import is_missing
from ffruntime.data.csv.columns import settle
from ffruntime.data.csv.dataset import labelled_rows, preprocessing_of, read_for_model, read_to_train
from ffruntime.data.csv.sheet import open_sheet
from ffruntime.data.csv.survey import survey
from ffruntime.data.layouts.lists import LABEL
from ffruntime.data.normal import are_anomalies, normal_task
from ffruntime.data.recordings import as_tables
from ffruntime.data.samples import Dataset, Raw, ReadOptions, Samples
from ffruntime.errors import OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, name_key, quoted
from ffruntime.inputs.schema import Schema

SECONDS, SHORTEST, LONGEST, MOST_VALUES = 3.0, 12, 8192, 2**15  # of a window: it lasts that long, within these rows
FEWEST_WINDOWS = 24  # that the rows must give, side by side
LAGS, RELATED = 8, 0.2  # rows are a log if most columns correlate so much with their values up to 8 rows before

_VERDICT = re.compile(rf"{LABEL.pattern}|(is[\W_]?)?(anomal(y|ous)|fault(y|[\W_]?type)?|failure|defect|outlier|attack)")
_ANNOTATION = re.compile(rf"{_VERDICT.pattern}|change[\W_]?point")


def monitored_dataset(raw: Raw, options: ReadOptions) -> Dataset:
    options.refuse("for images", "input_size", "depth")
    if len(options.predict) > 1:
        raise OptionError("With --task anomaly, --predict names the one column that says which rows are normal.")
    with as_tables(raw.x) as paths:
        options, notes = _with_label_column(paths, options, raw.y is None)
        is_log = options.window > 1 if options.window else _is_log(paths, options)
        table = read_to_train(paths, options, is_log)
    if table.columns.targets:
        cells = table.counts_in(table.columns.targets[0])
        found = list({name_key(cell): cell for cell in cells if not is_missing(cell)}.values())
        task = normal_task(sorted(found, key=labels.natural_order), options.normal, in_column=True)
    else:
        task = labels.find_normal_task(raw.y, raw.names, options.normal)
    window = (options.window or _window_for(table, _y(table, raw, task)[0])) if is_log else 0
    table = replace(table, columns=replace(table.columns, schema=replace(table.columns.schema, watched=True)))
    preprocessing = replace(preprocessing_of(table, window), takes="cut" if is_log else None)
    samples = _samples(table, raw, preprocessing, task)
    left_out = {f"the column {quoted([name])}": "a note, which no device will have" for name in notes}
    account = replace(
        table.account, left_out=tuple((what, left_out.get(what, why)) for what, why in table.account.left_out)
    )
    remarks = [f"The labels are in {quoted(table.columns.targets)}."] * bool(table.columns.targets)
    if not options.window:
        remarks += [
            f"A sample is {window} rows. --window sets that; 1 judges each row alone."
            if is_log
            else "Each row is judged alone. If the rows are readings in order of time, pass --window, such as 16."
        ]
    groups = "" if samples.groups is None else table.account.groups or "files"
    account = replace(account, layout="a log" if is_log else "a table", groups=groups)
    return Dataset(samples, None, preprocessing, task, replace(account, remarks=(*account.remarks, *remarks)))


def monitored_samples(raw: Raw, preprocessing: Preprocessing, task: Task) -> Samples:
    with as_tables(raw.x) as paths:
        with open_sheet(paths[0], preprocessing.columns) as sheet:
            named = [preprocessing.label_column or "", *_named(sheet.header, _VERDICT, preprocessing.columns)]
            column = next((name for name in named if name and sheet.has(name)), None)
        table = read_for_model(paths, replace(preprocessing, label_column=column), (column,) if column else ())
    return _samples(table, raw, preprocessing, task)


def _named(header: Sequence[str], pattern: "re.Pattern[str]", taken: Sequence[str]) -> list[str]:
    keys = set(map(name_key, taken))
    return [name for name in header if pattern.fullmatch(name_key(name)) and name_key(name) not in keys]


def _with_label_column(paths: Sequence[Path], options: ReadOptions, unlabelled: bool) -> tuple[ReadOptions, list[str]]:
    """No device has what someone noted afterwards, so such columns are the label, or are left out. Also their names."""
    taken = (*options.predict, *options.inputs, *options.ignore, options.group or "")
    columns = survey(paths, [], Schema()).columns
    few = [column for column in columns if column.distinct <= labels.FEW_CLASSES and not column.fractional]
    notes = _named([column.name for column in few], _ANNOTATION, taken)
    label = options.predict or tuple(_named(notes, _VERDICT, ())[:1])
    if options.normal is not None and unlabelled and not label:
        wanted = name_key(options.normal)
        label = tuple(column.name for column in few if wanted in map(name_key, set(column.filled)))
        if len(label) != 1:
            found = f"The columns {quoted(label)} all hold" if label else f"No column of {paths[0]} holds"
            raise OptionError(f"{found} the label {quoted([options.normal])}. Name the labels' column with --predict.")
    ignored = (*options.ignore, *(name for name in notes if name not in label))
    return replace(options, predict=label, ignore=ignored), notes


def _is_log(paths: Sequence[Path], options: ReadOptions) -> bool:
    """Readings beside a clock are one, and so are rows that depend on those before them."""
    columns, account = settle(paths, options, log=False)
    timed = bool(columns.schema.time) or any(why == roles.CLOCK for _, why in account.left_out)
    if not columns.texts and (timed or len(columns.numbers) == 1):
        return True
    found = survey(paths, [], columns.schema)
    related = [_is_serial(found.column(name).values, found.column(name).runs) for name in columns.numbers]
    return 2 * sum(related) > len(related)


def _is_serial(values: np.ndarray, runs: np.ndarray) -> bool:
    centred = np.nan_to_num(values - np.nanmean(values))
    products = [(centred[lag:] * centred[:-lag]) @ (runs[lag:] == runs[:-lag]) for lag in range(1, LAGS + 1)]
    return bool(np.abs(products).max() > max(RELATED, 5 / np.sqrt(len(values))) * (centred @ centred))


def _window_for(table: Table, y: Optional[np.ndarray]) -> int:
    """Longer windows give steadier spectra, but answer later, and need more rows to learn from."""
    normal = np.ones(len(table.lines), bool) if y is None else y == 0
    stretches = np.cumsum(windows.breaks(table) | (normal != np.roll(normal, 1)))[normal]
    usual = np.median(np.bincount(stretches)[stretches])
    rate = windows.sample_rate(table)
    wanted = min(rate * SECONDS if rate else LONGEST, LONGEST, MOST_VALUES / table.values.shape[1])
    rows = 1 << int(np.log2(max(min(wanted, normal.sum() / FEWEST_WINDOWS, usual), 1)))
    return int(max(rows, min(SHORTEST, usual), 2))


def _y(table: Table, raw: Raw, task: Task) -> tuple[Optional[np.ndarray], np.ndarray]:
    """For each row, if there are labels, whether it is an anomaly; and whether it can be used."""
    if table.columns.targets:
        text = table.texts[table.columns.targets[0]]
        present = np.array([not is_missing(cell) for cell in text.cells])[text.codes]
        if present.any():
            return np.array(are_anomalies(text.cells, task), np.intp)[text.codes], present
    y = None if raw.y is None else labels.encode(raw.y, task, raw.names)[table.files]
    return y, np.ones(len(table.lines), bool)


def _samples(table: Table, raw: Raw, preprocessing: Preprocessing, task: Task) -> Samples:
    if table.groups is None and raw.groups is not None and len(np.unique(raw.groups)) < len(raw.groups):
        table = replace(table, groups=raw.groups[table.files])
    if preprocessing.kind == "series":
        return windows.labelled_windows(table, preprocessing.shape[1], *_y(table, raw, task))
    return labelled_rows(table, preprocessing, *_y(table, raw, task))
