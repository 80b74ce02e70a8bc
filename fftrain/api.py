"""Training from Python."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from ffruntime.base import units
from ffruntime.data import ReadOptions, Samples, dataset_from, load_dataset, load_samples, samples_from
from ffruntime.errors import DataError, OptionError
from fftrain.models.sequential import spec_of
from fftrain.settings import Request
from fftrain.trained import Trained
from fftrain.training.run import check_writable, split_off_validation, train

FROM_TEXT: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("predict", "inputs"), lambda column: (column,)),
    **dict.fromkeys(("max_flash", "max_ram"), lambda size: units.parse(size, units.BYTES)),
    "max_macs": lambda count: units.parse(count, units.COUNTS),
}


def fit(
    data: Any,
    y: Any = None,
    *,
    validation: Any = None,
    output: str | Path | None = None,
    report: str | Path | None = None,
    resume: bool = False,
    device: str | None = None,
    **options: Any,
) -> Trained | None:
    """Train on a path or name as `fftrain` does, on arrays `data` and `y`, or on a torch Dataset of pairs.

    `validation` is a path, a tuple of two arrays or a Dataset. `options` are the command's, with underscores; `model`
    may be an `nn.Sequential`. Under `torchrun`, every process but the first gets None.
    """
    if isinstance(options.get("model"), torch.nn.Module):
        options["model"] = spec_of(options["model"])
    for name, read in FROM_TEXT.items():
        if isinstance(options.get(name), str):
            options[name] = read(options[name])
    reading, request = ReadOptions(**_take(options, ReadOptions)), Request(**_take(options, Request))
    if options:
        known = ", ".join(field.name for kind in (Request, ReadOptions) for field in fields(kind))
        raise OptionError(f"There is no option {next(iter(options))!r}. The options are {known}.")
    if report:
        if Path(report).suffix.lower() not in (".html", ".htm") or Path(report) == Path(output or ""):
            raise OptionError(f"The report is a page, and would replace {report}. Give it a name such as report.html.")
        check_writable(Path(report))
    data, validation = (part.dataset if isinstance(part, DataLoader) else part for part in (data, validation))
    dataset = load_dataset(data, reading) if isinstance(data, str | Path) else dataset_from(data, y, reading)
    held: Samples
    if validation is None:
        dataset, held = split_off_validation(dataset, request.seed)
    elif isinstance(validation, str | Path):
        held = load_samples(validation, dataset.preprocessing, dataset.task, split="train")
    else:
        x, labels = validation if isinstance(validation, tuple) else (validation, None)
        held = samples_from(x, labels, dataset.preprocessing, dataset.task)
    if held.y is None:
        raise DataError("The validation data has no labels. Give labelled data, or leave it out.")
    checkpoint = train(dataset, held, request, Path(output) if output else None, resume, device)
    if checkpoint is None:
        return None
    trained = Trained(checkpoint)
    if report:
        from fftrain.report.page import write_report

        write_report(Path(report), trained, dataset.train, held)
    return trained


def _take(options: dict[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}
