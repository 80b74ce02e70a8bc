"""A whole run, from a data set to model.pt."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from ffruntime.base.atomic import replace_file
from ffruntime.data import Dataset, Samples, hold_out
from ffruntime.data.split import with_groups
from ffruntime.errors import OptionError
from ffruntime.measure.accuracy import persistence_error
from fftrain.checkpoint import Checkpoint, CheckpointError, Epoch, read_checkpoint
from fftrain.settings import Request
from fftrain.training.defaults import settle
from fftrain.training.finish import choose, finish
from fftrain.training.hardware import claim_hardware
from fftrain.training.loop import DivergenceError, Trainer, untrained
from fftrain.training.outputs import is_replaceable, replaceable_like
from fftrain.training.progress import Progress
from fftrain.training.scout import with_scout_if_useful
from fftrain.training.turning import with_bearable_turn
from fftrain.training.warm_start import continuing, take_weights

VALIDATION_SHARE, MOST_VALIDATION = 0.15, 2500

log = logging.getLogger("ffedge")


def split_off_validation(dataset: Dataset, seed: int) -> tuple[Dataset, Samples]:
    share = min(VALIDATION_SHARE, max(MOST_VALIDATION, 25 * dataset.task.outputs) / len(dataset.train))
    whole = with_groups(dataset.train, dataset.preprocessing.kind)
    train, validation = hold_out(whole, share, seed)
    return replace(dataset, train=train, whole=whole), validation


def train(
    dataset: Dataset,
    validation: Samples,
    request: Request,
    output: Path | None,
    resume: bool,
    device: str | None,
    earlier: Checkpoint | None = None,
) -> Checkpoint | None:
    """Under `torchrun`, the first process alone writes files and returns the checkpoint."""
    if resume and output is None:
        raise OptionError("A run without an output saves nothing to resume from. Give the output of the first run.")
    with claim_hardware(device) as hardware, torch.random.fork_rng(devices=[]):
        settings = settle(continuing(request, earlier) if earlier else request, dataset)
        leads = hardware.rank == 0
        if settings.batch_size < 2 * hardware.processes:
            raise OptionError("Each process needs two samples a step. Raise --batch-size, or give more data.")
        settings = with_bearable_turn(settings, dataset, validation, hardware)
        rule = untrained(settings, dataset)
        trainer = Trainer(rule, settings, dataset, validation, hardware)
        if earlier:
            take_weights(rule, earlier)
        progress = Progress(output, settings, dataset, validation) if output and (leads or resume) else None
        if progress and resume:
            trainer.restore(progress.load())
        elif progress:
            progress.set_aside()
        if leads:
            log.info(
                f"Training {settings.model} ({rule.parameter_count:,} parameters) with the {settings.rule} rule "
                f"on {hardware.device}: {len(dataset.train):,} samples, and {len(validation):,} to validate on."
            )
        _run_epochs(trainer, progress if leads else None, output)
        choice = choose(trainer) if leads else None
        on_all = _run_on_all(trainer.on_all()) if settings.epochs_on_all else None
        if choice is None:
            return None
        checkpoint = finish(trainer, choice, dataset.test, on_all)
    if output and progress:
        save(checkpoint, output, earlier)
        progress.path.unlink()
    scouted = with_scout_if_useful(checkpoint, dataset, validation, request, hardware.device)
    if output and scouted is not checkpoint:
        scouted.save(output)
    return scouted


def save(checkpoint: Checkpoint, output: Path, earlier: Checkpoint | None) -> None:
    """Going on from a checkpoint may give a worse one, so it is not lost if it is also the output."""
    if earlier and output.is_file() and _identity_of(output) == earlier.identity:
        kept = replaceable_like(output.with_stem(f"{output.stem}.previous"))
        replace_file(kept, output.read_bytes())
        log.info(f"The checkpoint that this run started from is kept as {kept}.")
    checkpoint.save(output)


def check_output(output: Path) -> None:
    check_writable(output)
    if not is_replaceable(output):
        raise OptionError(
            f"{output} is not a checkpoint as fftrain wrote it, so it stays as it is. Choose another name."
        )


def check_writable(path: Path) -> None:
    """Find out before the work, not after it."""
    if path.is_dir():
        raise OptionError(f"{path} is a folder. Give the name of a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _identity_of(path: Path) -> str | None:
    try:
        return read_checkpoint(path).identity
    except CheckpointError:
        return None


def _run_epochs(trainer: Trainer, progress: Progress | None, output: Path | None) -> None:
    epochs, done, leads = trainer.settings.epochs, len(trainer.history), trainer.hardware.rank == 0
    good = trainer.state()
    if leads and trainer.rule.task.horizon:
        log.info(f"Repeating the last value has a validation RMSE of {persistence_error(trainer.validation):.4g}.")
    with trainer.bar() as bar:
        for _ in range(done, epochs):
            try:
                epoch = trainer.run_epoch(bar)
            except DivergenceError as error:
                if not (progress and output and trainer.history):
                    raise
                kept = replaceable_like(output.with_stem(f"{output.stem}.last-good"))
                trainer.restore(good)
                finish(trainer, choose(trainer), None).save(kept)
                raise DivergenceError(f"{error}\nEpoch {len(trainer.history)} is kept as {kept}.") from None
            good = trainer.state()
            if progress:
                progress.save(good)
            if leads:
                with tqdm.external_write_mode():
                    log.info(_epoch_line(epoch, epochs, trainer.rule.task.classifies))


def _run_on_all(trainer: Trainer) -> Trainer:
    if trainer.hardware.rank == 0:
        log.info(
            f"Learning from the validation samples too, for {trainer.settings.epochs} more epoch(s). "
            "The validation errors are those from before."
        )
    trainer.run()
    return trainer


def _epoch_line(epoch: Epoch, epochs: int, classifies: bool) -> str:
    form, name = ("5.1f", "error per layer, %:") if classifies else (".4g", "RMSE per layer:")
    errors = " ".join(f"{error:{form}}" for error in epoch.layer_errors if error is not None)
    return f"epoch {epoch.epoch:{len(str(epochs))}}/{epochs}  loss {epoch.loss:.3f}  validation {name} {errors}"
