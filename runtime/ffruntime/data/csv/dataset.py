"""CSV files as data to train on, to evaluate on, or to predict from."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Optional, Union

import numpy as np

from ffruntime.base import limits
from ffruntime.data.csv import targets, windows
from ffruntime.data.csv.arrays import MOST_PROBLEMS, Table, read_table
from ffruntime.data.csv.codes import find_codes
from ffruntime.data.csv.columns import NO_CODES, Columns, settle
from ffruntime.data.csv.order import pace_of
from ffruntime.data.csv.sheet import open_sheet, refuse_pipe
from ffruntime.data.csv.spellings import distinct_names
from ffruntime.data.disk_array import allocate, chunks
from ffruntime.data.rows import check_log
from ffruntime.data.samples import Dataset, ReadOptions, Samples
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, category_index, quoted, unknown_category
from ffruntime.inputs.schema import Schema

WINDOW, HORIZON = 48, 12
MOST_LEFT_OUT = 0.5
FEWEST_PAUSES = 3

Paths = Union[Path, Sequence[Path]]

log = logging.getLogger("ffedge")


def table_dataset(paths: Paths, options: ReadOptions) -> Dataset:
    if options.input_size:
        raise OptionError("--input-size resizes images. For a log, use --window.")
    if not (options.forecast or options.predict):
        with open_sheet(_listed(paths)[0], []) as sheet:
            fix = "with --predict COLUMN or --forecast COLUMN, or --task anomaly"
            raise OptionError(f"Say what to learn from {sheet.name}, {fix}. Its columns are {quoted(sheet.header)}.")
    window = options.window or (WINDOW if options.forecast else 0)
    table = read_to_train(paths, options, bool(window))
    if options.forecast:
        task = Task(targets=table.columns.numbers[:1], horizon=options.horizon or HORIZON)
        table = _with_pauses(table, window + task.horizon)
    else:
        task, remarks = targets.find_task(table, options.task)
        table = _remarked(table, remarks + _second_labels(table) * task.classifies)
        if not task.classifies and NO_CODES not in options.missing:
            table = _with_codes(table, {name: targets.numbers_in(table, name) for name in task.targets}, bool(window))
    preprocessing = preprocessing_of(table, window, () if task.horizon else task.targets)
    for name in table.columns.texts:
        table = _remarked(table, distinct_names(name, table.counts_in(name))[1])
    samples = _samples(table, preprocessing, task)
    if task.classifies and samples.y is not None and len(absent := np.setdiff1d(range(task.outputs), samples.y)):
        fix = f"lasts {window} rows. Use a shorter --window" if window else "is whole. Fill in their cells"
        log.warning("The model cannot learn %s: none of it %s.", quoted(task.labels[i] for i in absent), fix)
    groups = "" if samples.groups is None else table.account.groups if table.groups is not None else "files"
    layout = "a series" if options.forecast else "a labelled log" if window else "a table"
    return Dataset(samples, None, preprocessing, task, replace(table.account, layout=layout, groups=groups))


def table_samples(paths: Paths, preprocessing: Preprocessing, task: Task) -> Samples:
    names = (task.targets or (preprocessing.label_column,)) if preprocessing.label_column else ()
    table = read_for_model(paths, preprocessing, names, bool(task.horizon))
    if not preprocessing.schema and (pace := pace_of(table.steps, table.values)):
        # Such a model's windows end where time goes back and, unless it forecasts, at gaps.
        table = replace(table, pace=replace(pace, long=np.inf) if task.horizon else pace)
    return _samples(table, preprocessing, task)


def table_inputs(path: Path, preprocessing: Preprocessing, forecasts: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each row, each window of a log, or a forecaster's last window. Bad rows are an error after the good ones."""
    table = read_for_model(path, preprocessing, forecasts=forecasts)
    if preprocessing.kind == "table":
        x, problems = _features(table, preprocessing)
        named = ((f"{path}[{row}]", x[row]) for row in range(len(x)))
    else:
        table, window = windows.with_lost_rows(table) if forecasts else table, preprocessing.shape[1]
        values, problems = (
            windows.bridged(table, to_end=True)[0] if preprocessing.schema else table.values,
            table.problems,
        )
        starts = _window_starts(table, window, forecasts)
        named = ((f"{path}[{start}:{start + window}]", values[None, start : start + window]) for start in starts)
    skipped = 0
    for name, sample in named:
        if np.isnan(sample).any():
            skipped += 1
        else:
            yield name, np.ascontiguousarray(sample)
    if skipped:
        rows = [problem.removeprefix(f"{path}, ") for problem in problems]
        listed = "; ".join(rows[: MOST_PROBLEMS - 1]) + "; and more" * (len(rows) >= MOST_PROBLEMS)
        raise DataError(f"{path}, {listed}.\n{skipped} sample(s) got no answer: fill in or remove such rows.")


def read_to_train(paths: Paths, options: ReadOptions, windowed: bool = True) -> Table:
    """Settle one schema over the files, and read them by it."""
    columns, account = settle(_listed(paths), options, windowed)
    if not columns.numbers and not columns.texts:
        reasons = "".join(f" Left out {what}: {why}." for what, why in account.left_out[:5])
        raise DataError(
            f"{_listed(paths)[0]} has no columns of numbers to learn from.{reasons} Add some, or use --input."
        )
    table = replace(read_table(_listed(paths), columns, True, options.decimal), account=account)
    if NO_CODES not in options.missing:
        table = _with_codes(table, dict(zip(columns.numbers, table.values.T)), windowed)
    if windowed:
        table = table.in_order().paced()
    schema = replace(table.columns.schema, day_first=table.day_first, pace=table.pace)
    return replace(table, columns=replace(columns, schema=schema))


def read_for_model(
    paths: Paths, preprocessing: Preprocessing, names: tuple[str, ...] = (), forecasts: bool = False
) -> Table:
    """The columns that a model reads, and the targets with these `names` if the files have them."""
    paths, schema, windowed = _listed(paths), preprocessing.schema, preprocessing.kind == "series"
    if not preprocessing.columns:
        raise DataError(
            f"This model was not trained on a CSV, so it cannot read {paths[0]}. Pass data of its own kind."
        )
    for path in paths:
        refuse_pipe(path)
    with open_sheet(paths[0], preprocessing.columns) as sheet:
        names = names if any(map(sheet.has, names)) else ()
    if schema and windowed:
        for path in paths if forecasts else paths[:1]:
            check_log(path, preprocessing.columns, schema, forecasts)
    texts = tuple(name for name, _ in preprocessing.categories)
    numbers = tuple(name for name in preprocessing.columns if name not in texts)
    table = read_table(paths, Columns(numbers, texts, names, schema or Schema()), windowed)
    if not windowed:
        return table
    table = table.in_order().paced() if schema else table.in_order()
    rate = windows.sample_rate(table) if schema else None
    if rate and preprocessing.rate and not 1 / 1.25 < rate / preprocessing.rate < 1.25:
        message = "%s has a row every %.3g s, and the model was trained on one every %.3g s. Expect worse answers."
        log.warning(message, table.name, 1 / rate, 1 / preprocessing.rate)
    return table


def preprocessing_of(table: Table, window: int, measured: Sequence[str] = ()) -> Preprocessing:
    """With no `window`, a sample is one row. `measured` are the targets that are numbers."""
    columns = table.columns
    numbers = [*zip(columns.numbers, table.values.T), *((name, targets.numbers_in(table, name)) for name in measured)]
    ranges = [(name, float(np.nanmin(column)), float(np.nanmax(column))) for name, column in numbers]
    categories = tuple((name, distinct_names(name, table.counts_in(name))[0]) for name in columns.texts)
    features = len(columns.numbers) + sum(len(values) for _, values in categories)
    limits.check(features, limits.COLUMNS, "inputs, counting each text value as one", "Choose columns with --input.")
    return Preprocessing(
        "series" if window else "table",
        (1, window or 1, features),
        "float32",
        columns=(*columns.numbers, *columns.texts),
        rate=windows.sample_rate(table),
        categories=categories,
        label_column=next(iter(columns.targets), None),
        schema=replace(columns.schema, ranges=tuple(sorted(ranges))),
    )


def _listed(paths: Paths) -> Sequence[Path]:
    return [paths] if isinstance(paths, Path) else paths


def _remarked(table: Table, remarks: list[str]) -> Table:
    return replace(table, account=replace(table.account, remarks=(*table.account.remarks, *remarks)))


def _with_codes(table: Table, columns: dict[str, np.ndarray], windowed: bool) -> Table:
    """Find each column's error codes, and blank them."""
    schema, remarks, doubts, problems = table.columns.schema, [], [], []
    for name, column in columns.items():
        codes, doubtful = find_codes(column, windowed)
        doubts += [
            f"{quoted([name])} is often just {v:g}. If that is an error code, pass --missing {v:g}." for v in doubtful
        ]
        for code in codes:
            rows = np.flatnonzero(column == column.dtype.type(code))
            problems.append(f"{table.place(rows[0])}: {quoted([name])} is {code:g}, an error code")
            column[rows] = np.nan
            schema = replace(schema, codes=(*schema.codes, (name, code)))
        if codes:
            listed = ", ".join(f"{code:g} ({count} rows)" for code, count in codes.items())
            remarks.append(f"In {quoted([name])}, took these error codes as missing values: {listed}.")
    remarks += [f"If they are readings, pass --missing {NO_CODES}."] * bool(remarks)
    problems = [*table.problems, *problems][:MOST_PROBLEMS]
    return _remarked(replace(table, columns=replace(table.columns, schema=schema), problems=problems), remarks + doubts)


def _with_pauses(table: Table, length: int) -> Table:
    """Gaps that come oftener than once in a sample, such as a market's nights, are part of the series' pace."""
    gaps = np.flatnonzero(table.steps > table.pace.gap) if table.pace else np.zeros(0, int)
    if not table.pace or len(gaps) * length < len(table.lines) or len(gaps) < FEWEST_PAUSES:
        return table
    pace = replace(table.pace, long=float(np.median(table.steps[gaps])))
    columns = replace(table.columns, schema=replace(table.columns.schema, pace=pace))
    remark = f"Time pauses every {len(table.lines) // len(gaps)} rows or so, and windows run on across such pauses."
    return _remarked(replace(table, pace=pace, columns=columns), [remark])


def _second_labels(table: Table) -> list[str]:
    """A flag or two among measurements may be what someone noted afterwards, which no device will know."""
    columns = zip(table.columns.numbers, table.values.T)
    flags = [name for name, column in columns if np.isin(column, (0, 1)).all() and column.min() < column.max()]
    return [
        f"The input {quoted([name])} is only 0 or 1. If it is a second label, pass --ignore {shlex.quote(name)}."
        for name in (flags if len(flags) <= min(2, len(table.columns.numbers) // 2) else [])
    ]


def _window_starts(table: Table, window: int, forecasts: bool) -> list[int]:
    """Windows that cover each stretch of a log, or the last one of each series."""
    count, breaks = len(table.lines), windows.breaks(table)
    if count < window:
        raise DataError(f"{table.name} has {count} rows, and the model reads {window} at a time. Give it more.")
    firsts = np.flatnonzero(breaks).tolist()
    stretches = list(zip(firsts, [*firsts[1:], count]))
    if forecasts:
        ends = {*np.flatnonzero(table.starts).tolist(), count}
        stretches = [(first, end) for first, end in stretches if end in ends]
    short = [(first, end) for first, end in stretches if end - first < window]
    if short:
        first, end = short[-1]
        cause = f"{table.place(first)}: jumps in time leave {end - first} rows here, and the model reads {window}"
        if len(short) == len(stretches):
            raise DataError(f"{cause}. Give it more.")
        log.warning("%s. %d such stretch(es) got no answer.", cause, len(short))
    whole = [(first, end - window) for first, end in stretches if end - first >= window]
    return [start for first, last in whole for start in (*range(last if forecasts else first, last, window), last)]


def _samples(table: Table, preprocessing: Preprocessing, task: Task) -> Samples:
    if task.horizon:
        return windows.forecast_windows(table, preprocessing.shape[1], task.horizon)
    y, labelled = targets.read_y(table, task)
    if preprocessing.kind == "series":
        return windows.labelled_windows(table, preprocessing.shape[1], y, labelled)
    return labelled_rows(table, preprocessing, y, labelled)


def labelled_rows(table: Table, preprocessing: Preprocessing, y: Optional[np.ndarray], labelled: np.ndarray) -> Samples:
    x, problems = _features(table, preprocessing)
    groups: Optional[np.ndarray] = table.files if table.groups is None and len(table.paths) > 1 else table.groups
    kept = labelled & np.concatenate([~np.isnan(x[part]).any(axis=(1, 2, 3)) for part in chunks(x)])
    spans = table.moments()
    if kept.all():
        return Samples(x, y, groups, spans)
    unlabelled = f"{table.place(int(np.argmin(kept)))}: {quoted(table.columns.targets)} has no usable value"
    cause = problems[0] if problems else unlabelled
    if kept.mean() < MOST_LEFT_OUT:
        raise DataError(f"{cause}. Most rows have such a fault: fill them in, or leave the column out.")
    log.warning("Left out %d row(s), such as %s.", (~kept).sum(), cause)
    return Samples(x, y, groups, spans).take(kept)


def _features(table: Table, preprocessing: Preprocessing) -> tuple[np.ndarray, list[str]]:
    """[rows, 1, 1, features], with NaN for what cannot be read, and the first such problems."""
    if not preprocessing.categories:
        return table.values[:, None, None], table.problems
    x, problems = allocate((len(table.lines), preprocessing.shape[2]), np.float32), list(table.problems)
    filled = table.values.shape[1]
    x[:, :filled] = table.values
    for name, categories in preprocessing.categories:
        text = table.texts[name]
        indices = np.array([category_index(cell, categories) for cell in text.cells])[text.codes]
        for part in chunks(x):
            flags = indices[part, None] == np.arange(len(categories))
            x[part, filled : filled + len(categories)] = np.where(indices[part, None] < 0, np.nan, flags)
        for row in np.flatnonzero(indices < 0)[:MOST_PROBLEMS]:
            problems.append(f"{table.place(row)}: {unknown_category(name, text.cells[text.codes[row]], categories)}")
        filled += len(categories)
    return x[:, None, None], problems
