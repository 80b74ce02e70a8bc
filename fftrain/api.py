"""Training from Python."""

import inspect
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from ffruntime.base import units
from ffruntime.data import Dataset, ReadOptions, Samples
from ffruntime.data.split import warn_of_leaks
from ffruntime.errors import DataError, OptionError
from fftrain.checkpoint import Checkpoint
from fftrain.settings import Request
from fftrain.trained import Trained
from fftrain.training.account import account_of
from fftrain.training.events import with_events
from fftrain.training.hardware import claim_hardware
from fftrain.training.run import check_output, check_writable, save, split_off_validation, train
from fftrain.training.scout import ONLY_ENERGY, NoScoutError, with_scout
from fftrain.transfer.photos import read_for_preset
from fftrain.transfer.reading import Source, read_as_before, read_as_declared
from fftrain.transfer.start import Foreign, PerChannel, Pretrained, Start, frozen_of, start_of

FROM_TEXT: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("max_flash", "max_ram"), lambda size: units.parse(size, units.BYTES)),
    "max_macs": lambda count: units.parse(count, units.COUNTS),
}

log = logging.getLogger("ffedge")


def fit(
    data: Any,
    y: Any = None,
    *,
    model: Any = None,
    pretrained: bool = False,
    mean: PerChannel = None,
    deviation: PerChannel = None,
    weights: str | Path | None = None,
    background: str | Sequence[str] = (),
    validation: Any = None,
    output: str | Path | None = None,
    report: str | Path | None = None,
    resume: bool = False,
    device: str | None = None,
    **options: Any,
) -> Trained | None:
    """Train on what `fftrain` takes as DATA, on arrays `data` and `y`, or on a torch Dataset of pairs.

    `validation` is a path, a tuple of two arrays or a Dataset. `options` are the command's, with underscores. `model`
    may also be a `Trained` to go on from, an `nn.Sequential` to train anew or, with `pretrained`, any module whose
    weights are to stay. Under `torchrun`, every process but the first gets None.
    """
    start = start_of(model, pretrained, mean, deviation, weights)
    options["model"] = start if isinstance(start, str) else None
    for name, read in FROM_TEXT.items():
        if isinstance(options.get(name), str):
            options[name] = read(options[name])
    reading, request = ReadOptions(**_take(options, ReadOptions)), Request(**_take(options, Request))
    if options:
        own = (name for name, each in inspect.signature(fit).parameters.items() if each.kind is each.KEYWORD_ONLY)
        known = ", ".join(
            dict.fromkeys([*own, *(each.name for kind in (Request, ReadOptions) for each in fields(kind))])
        )
        raise OptionError(f"There is no option {next(iter(options))!r}. The options are {known}.")
    if report:
        if Path(report).suffix.lower() not in (".html", ".htm") or Path(report) == Path(output or ""):
            raise OptionError(f"The report is a page, and would replace {report}. Give it a name such as report.html.")
        from fftrain.report.saving import check_page

        check_writable(Path(report))
        check_page(Path(report))
    output = Path(output) if output else None
    if output:
        check_output(output)
    earlier = start if isinstance(start, Checkpoint) else None
    if earlier and earlier.network.task.detects_anomalies:
        raise OptionError("An anomaly model has nothing to go on from. Leave out --model, or use `ffrun finetune`.")
    if frozen_of(start):  # importing needs ONNX, which would add half a second to every other run
        from fftrain.transfer.fitting import refuse_training_options

        refuse_training_options(request, resume)
    data, validation = (part.dataset if isinstance(part, DataLoader) else part for part in (data, validation))
    if reading.task == "anomaly":
        from fftrain.anomaly.run import train_on_normal

        if resume or background:
            raise OptionError(f"--{'resume' if resume else 'background'} is not for --task anomaly. Leave it out.")
        sources = Source(data, y), None if validation is None else _source_of(validation)
        return train_on_normal(sources, reading, request, start, device, output, Path(report) if report else None)
    if start is None or isinstance(start, Pretrained):
        dataset, start = read_for_preset(Source(data, y), reading, start, request, resume, device)
    else:
        dataset = _read(Source(data, y), reading, start)
    dataset, frozen = with_events(dataset, background, earlier), frozen_of(start)
    dataset, held = _with_validation(dataset, validation, request.seed, fits_all=frozen is not None)
    if frozen or (earlier and request.scout):
        checkpoint = _with_weights_kept(frozen or earlier, dataset, held, request, device)
        if checkpoint and output:
            save(checkpoint, output, earlier)
    else:
        checkpoint = train(dataset, held, request, output, resume, device, earlier)
    if checkpoint is None:
        return None
    trained = Trained(checkpoint)
    if report:
        from fftrain.report.page import write_report

        write_report(Path(report), trained, dataset, held)
    return trained


def _with_weights_kept(
    start: Any, dataset: Dataset, validation: Samples, request: Request, device: str | None
) -> Checkpoint | None:
    """A pretrained network gets readouts, and a checkpoint a scout. Under `torchrun`, the first process does that."""
    with claim_hardware(device) as hardware:
        if hardware.rank:
            return None
    if not request.scout:
        from fftrain.transfer.fitting import fit_pretrained

        return fit_pretrained(start, dataset, validation, request, hardware.device)
    if not isinstance(start, Checkpoint):
        raise NoScoutError(ONLY_ENERGY)
    return with_scout(start, dataset, validation, request, hardware.device)


def _read(source: Source, reading: ReadOptions, start: Start) -> Dataset:
    if isinstance(start, Foreign):
        from fftrain.models.importing import declared_shape

        return read_as_declared(source, reading, declared_shape(start.source))
    return read_as_before(source, reading, start.network) if isinstance(start, Checkpoint) else source.dataset(reading)


def _with_validation(dataset: Dataset, validation: Any, seed: int, fits_all: bool) -> tuple[Dataset, Samples]:
    """The caller's validation data, or else the data's own, or else a share of its training samples."""
    given = dataset.validation
    if validation is not None:
        given = _source_of(validation).samples(dataset.preprocessing, dataset.task)
        if given.y is None:
            raise DataError("The validation data has no labels. Give labelled data, or leave it out.")
        dataset = replace(dataset, test=dataset.test or dataset.validation)
    dataset, held = split_off_validation(dataset, seed) if given is None else (dataset, given)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks
        log.info(account_of(dataset, held, held_out=given is None, fits_all=fits_all))
        for name, samples in ("validation", given), ("test", dataset.test):
            if samples is not None:
                warn_of_leaks(dataset.train, samples, dataset.preprocessing.kind, name)
    return dataset, held


def _source_of(data: Any) -> Source:
    return Source(*data) if isinstance(data, tuple) else Source(data)


def _take(options: dict[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}
