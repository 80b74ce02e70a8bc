"""A CSV file as data to train on, to evaluate on, or to predict from."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.data import labels
from ffruntime.data.csv import windows
from ffruntime.data.csv.arrays import Table, read_table
from ffruntime.data.csv.cells import Ambiguous, is_missing, readings
from ffruntime.data.csv.columns import Columns, choose_columns, time_column
from ffruntime.data.csv.sheet import Sheet, first_rows, open_sheet
from ffruntime.data.disk_array import allocate, chunks, select
from ffruntime.data.samples import Dataset, ReadOptions, Samples
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing, name_key, one_hot, quoted

WINDOW, HORIZON = 48, 12
MOST_LEFT_OUT = 0.5

_CLASS_NAME = re.compile(r"(.*[\W_])?(label|class|category|activity|gesture|digit)([\W_]?id)?")

log = logging.getLogger("ffedge")


def table_dataset(path: Path, options: ReadOptions) -> Dataset:
    if options.input_size:
        raise OptionError("--input-size resizes images. For a log, use --window.")
    window = options.window or (WINDOW if options.forecast else 0)
    targets, columns = _survey(path, options, bool(window))
    if options.forecast:
        table = read_table(path, replace(columns, numbers=(*targets, *columns.numbers)), options.decimal).oldest_first()
        task = Task(targets=targets, horizon=options.horizon or HORIZON)
        names = (*targets, *columns.numbers)
    else:
        names = (*columns.numbers, *columns.texts)
        if not names:
            raise DataError(f"{path} has no columns of numbers to predict {quoted(targets)} from. Add some.")
        table = read_table(path, replace(columns, texts=(*columns.texts, *targets)), options.decimal).oldest_first()
        task = _find_task(table, targets, options.task)
    log.info("Inputs: %s.", quoted(names))
    categories = tuple((name, _spellings(table.names_in(name))) for name in columns.texts)
    features = len(names) + sum(len(values) - 1 for _, values in categories)
    limits.check(features, limits.COLUMNS, "inputs, counting each text value as one", "Choose columns with --input.")
    preprocessing = Preprocessing(
        "series" if window else "table",
        (1, window or 1, features),
        "float32",
        columns=names,
        rate=windows.sample_rate(table),
        categories=categories,
        label_column=None if options.forecast else targets[0],
    )
    samples = _samples(table, preprocessing, task)
    if task.classifies and samples.y is not None and len(absent := np.setdiff1d(range(task.outputs), samples.y)):
        fix = f"lasts {window} rows. Use a shorter --window" if window else "is whole. Fill in their cells"
        log.warning("The model cannot learn %s: none of it %s.", quoted(task.labels[i] for i in absent), fix)
    return Dataset(samples, None, preprocessing, task)


def table_samples(path: Path, preprocessing: Preprocessing, task: Task) -> Samples:
    return _samples(_read_for(path, preprocessing, _targets(preprocessing, task)), preprocessing, task)


def table_inputs(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, np.ndarray]]:
    """Each row, each window of a log, or a forecaster's last window. Bad rows are an error after the good ones."""
    table = _read_for(path, preprocessing, ())
    if preprocessing.kind == "table":
        x, problems = _features(table, preprocessing)
        named = ((f"{path}[{row}]", x[row]) for row in range(len(x)))
    else:
        window, count, problems = preprocessing.shape[1], len(table.values), table.problems
        if count < window:
            raise DataError(f"{path} has {count} rows, and the model reads {window} at a time. Give it more.")
        starts = [*range(0, count - window, window), count - window] if preprocessing.label_column else [count - window]
        named = ((f"{path}[{start}:{start + window}]", table.values[None, start : start + window]) for start in starts)
    skipped = 0
    for name, sample in named:
        if np.isnan(sample).any():
            skipped += 1
        else:
            yield name, np.ascontiguousarray(sample)
    if skipped:
        named_rows = "; ".join(problems[:5]) + "; and more" * (len(problems) > 5)
        raise DataError(f"{path}, {named_rows}.\n{skipped} sample(s) got no answer: fill in or remove such rows.")


def _open(path: Path, columns: Sequence[str]) -> AbstractContextManager[Sheet]:
    if path.is_fifo():
        raise DataError(f"{path} is a pipe, and a table is read more than once. Save it to a file first.")
    return open_sheet(path, columns)


def _survey(path: Path, options: ReadOptions, windowed: bool) -> tuple[tuple[str, ...], Columns]:
    """The targets as the header spells them, and the columns to predict them from."""
    wanted = (options.forecast,) if options.forecast else options.predict
    with _open(path, [*wanted, *options.inputs]) as sheet:
        if not wanted:
            raise OptionError(f"Say what to learn from {path}, with --predict COLUMN or --forecast COLUMN.")
        targets, given = (
            [sheet.header[sheet.position(n)].strip() for n in names] for names in (wanted, options.inputs)
        )
        survey = first_rows(path, [*wanted, *options.inputs])
        if not survey:
            read_table(path, Columns((), tuple(targets)))
            raise DataError(
                f"No row of {path} has the {len(sheet.header)} cells of its header. Quote cells with commas."
            )
        columns = choose_columns(sheet, survey, targets, given, texts=not windowed)
    return tuple(dict.fromkeys(targets)), columns if windowed else replace(columns, time=None)


def _read_for(path: Path, preprocessing: Preprocessing, targets: tuple[str, ...]) -> Table:
    """The columns that a model reads, and its targets if the file has them."""
    if not preprocessing.columns:
        raise DataError(f"This model was not trained on a CSV, so it cannot read {path}. Pass data of its own kind.")
    texts = [name for name, _ in preprocessing.categories]
    with _open(path, preprocessing.columns) as sheet:
        if any(map(sheet.has, targets)):
            texts += targets
        time = None
        if preprocessing.kind == "series":
            survey = first_rows(path, preprocessing.columns)
            time = time_column(sheet, survey, [*preprocessing.columns, *texts])
    numbers = tuple(name for name in preprocessing.columns if name not in texts)
    return read_table(path, Columns(numbers, tuple(texts), time)).oldest_first()


def _targets(preprocessing: Preprocessing, task: Task) -> tuple[str, ...]:
    """The columns that hold `y`. A forecaster's is one of its inputs."""
    return (task.targets or (preprocessing.label_column,)) if preprocessing.label_column else ()


def _samples(table: Table, preprocessing: Preprocessing, task: Task) -> Samples:
    if task.horizon:
        return windows.forecast_windows(table, preprocessing.shape[1], task.horizon)
    targets = _targets(preprocessing, task)
    y, labelled = None, np.ones(len(table.lines), bool)
    if targets and targets[0] in table.texts and not all(map(is_missing, table.names_in(targets[0]))):
        y, labelled = _read_y(table, targets, task)
    if preprocessing.kind == "series":
        return windows.labelled_windows(table, preprocessing.shape[1], y, labelled)
    x, problems = _features(table, preprocessing)
    kept = labelled & np.concatenate([~np.isnan(x[part]).any(axis=(1, 2, 3)) for part in chunks(x)])
    if kept.all():
        return Samples(x, y)
    cause = problems[0] if problems else f"line {table.lines[~kept][0]}: {quoted(targets)} has no usable value"
    if kept.mean() < MOST_LEFT_OUT:
        raise DataError(f"{table.path}, {cause}. Most rows have such a fault: fill them in, or remove the column.")
    log.warning("Left out %d row(s) of %s, such as %s.", (~kept).sum(), table.path, cause)
    return Samples(select(x, np.flatnonzero(kept)), None if y is None else y[kept])


def _features(table: Table, preprocessing: Preprocessing) -> tuple[np.ndarray, list[str]]:
    """[rows, 1, 1, features], with NaN for what cannot be read, and the first such problems."""
    if not preprocessing.categories:
        return table.values[:, None, None], table.problems
    x, problems = allocate((len(table.lines), preprocessing.shape[2]), np.float32), list(table.problems)
    filled = table.values.shape[1]
    x[:, :filled] = table.values
    for name, categories in preprocessing.categories:
        text = table.texts[name]
        flags = np.full((len(text.cells), len(categories)), np.nan, np.float32)
        for code, cell in enumerate(text.cells):
            try:
                flags[code] = one_hot(name, cell, categories)
            except DataError as error:
                problems.append(f"line {table.lines[text.codes == code][0]}: {str(error).rstrip('.')}")
        x[:, filled : filled + len(categories)] = flags[text.codes]
        filled += len(categories)
    return x[:, None, None], problems


def _find_task(table: Table, targets: tuple[str, ...], kind: Optional[str]) -> Task:
    """A column is classes if it is text, has a few whole numbers, or has whole numbers and a name like `label`."""
    for name in targets:
        text = table.texts[name]
        cells = [cell for cell in table.names_in(name) if not is_missing(cell)]
        if not cells:
            raise DataError(f"The column {quoted([name])} of {table.path} is empty. Fill it in.")
        values = _as_numbers(table, name)
        figures = np.isfinite(values).sum()
        if figures < len(cells) and (kind == "classes" or figures <= (0 if kind else labels.FEW_CLASSES)):
            if len(targets) > 1 or kind == "numbers":
                raise DataError(f"{quoted([name])} holds text, so it is classes. Give it to --predict alone.")
            return labels.classes(_spellings(cells))
    if len(targets) > 1 or kind == "numbers":
        return Task(targets=targets)
    y = values[text.codes][np.isfinite(values)[text.codes]]
    named_so = _CLASS_NAME.fullmatch(name_key(name)) and not (y % 1).any()
    task = labels.find_task(y, kind="classes" if named_so else kind)
    if task.classifies and not named_so and not kind and task.outputs > 2:
        log.warning("Took %s as %d classes. If it is a quantity, pass --task numbers.", quoted([name]), task.outputs)
    return task if task.classifies else Task(targets=targets)


def _read_y(table: Table, targets: tuple[str, ...], task: Task) -> tuple[np.ndarray, np.ndarray]:
    """`y` for every row, and which rows have one."""
    if not task.classifies:
        y = np.stack([_as_numbers(table, name)[table.texts[name].codes] for name in targets], axis=1)
        return y.astype(np.float32), np.isfinite(y).all(axis=1)
    text = table.texts[targets[0]]
    names = set(table.names_in(targets[0]))
    present = np.array([cell in names and not is_missing(cell) for cell in text.cells])
    by_number = all(map(readings, task.labels)) and np.isfinite(values := _as_numbers(table, targets[0])[present]).all()
    indices = np.full(len(text.cells), -1)
    indices[present] = labels.encode(values if by_number else np.array(text.cells)[present], task)
    return indices[text.codes], present[text.codes]


def _as_numbers(table: Table, name: str) -> np.ndarray:
    """The value of each distinct cell of a text column, or NaN."""
    text = table.texts[name]
    for cell in text.cells:
        table.numbers.learn(cell)
    values = np.full(len(text.cells), np.nan)
    for code, cell in enumerate(text.cells):
        try:
            values[code] = table.numbers.read(cell)
        except Ambiguous as error:
            raise DataError(f"{table.path}, line {table.lines[text.codes == code][0]}: {name!r} {error}.") from None
        except ValueError:
            continue
    return values


def _spellings(cells: list[str]) -> tuple[str, ...]:
    """The distinct names, whatever their letter case, each as it first appears."""
    first = {name_key(cell): cell for cell in reversed(cells)}
    return tuple(first[key] for key in sorted(first, key=labels.natural_order))
