"""From a checkpoint to a bundle."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ffboards import Board, load_board
from ffexport.bundle import selfcheck
from ffexport.bundle.linux import model_files, runtime_files
from ffexport.bundle.staging import check_replaceable, staged
from ffexport.precision import network_at
from ffexport.profile.estimate import profile_network, with_errors
from ffexport.profile.files import bundle_reports
from ffexport.profile.record import Profile
from ffexport.writers.c import write_library
from ffmicro.layout.load import Load
from ffruntime.bundle.files import Bundle
from ffruntime.data import load_samples
from ffruntime.errors import OptionError
from ffruntime.graph.exits import with_exits_for
from ffruntime.graph.network import Network
from ffruntime.graph.probes import probes
from ffruntime.measure.accuracy import Evaluation, evaluate
from ffruntime.model import Model
from fftrain.checkpoint import CONVERT, Checkpoint, read_checkpoint
from fftrain.trained import Trained

DEFAULT_FOLDER = "bundle"
MOST_SPARE_CLASSES = 256

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Export:
    folder: Path
    board: Board
    network: Network
    checked: tuple[str, ...]  # the engines that agreed
    evaluations: dict[str, Evaluation]  # by precision, if data was given
    profile: Profile  # what the bundle's report shows


def export(
    model: str | Path | Trained,
    target: str,
    output: str | Path | None = None,
    *,
    formats: Sequence[str] = (),
    precision: str = "int8",
    data: str | Path | None = None,
    force: bool = False,
    spare_classes: int | None = None,
    exit_loss: float | None = None,
) -> Export:
    """Write a bundle for `target`, as `ffexport` does. If anything fails, `output` stays as it was."""
    board = _with_formats(load_board(target), formats)
    board = board if spare_classes is None else _with_spare_classes(board, spare_classes)
    folder = Path(output or DEFAULT_FOLDER)
    if not isinstance(model, str | PathLike | Trained):
        raise OptionError(f"The model is a {type(model).__name__}. Give a checkpoint's path, or a Trained.\n{CONVERT}")
    checkpoint = model.checkpoint if isinstance(model, Trained) else read_checkpoint(model)
    title = "model" if isinstance(model, Trained) else Path(model).name
    check_replaceable(folder, force)
    network = with_exits_for(network_at(precision, checkpoint, [board]), board.is_microcontroller, exit_loss)
    if precision == "int8":
        _heed_int8_check(checkpoint)
    samples = load_samples(data, network.preprocessing, network.task, split="test") if data else None
    model_id = checkpoint.model_id(precision, exit_loss)
    identity = (model_id, checkpoint.summary.settings.rule)

    files = model_files(network, board, *identity, one_pass_only=board.is_microcontroller)
    with _unpacked(files) as scratch:
        checked = selfcheck.check(Bundle.open(scratch), np.asarray(samples.x[:8]) if samples else probes(network))
        evaluations = {precision: evaluate(Model(scratch), samples)} if samples else {}
    if samples and precision == "int8":
        with _unpacked(model_files(checkpoint.network, board, *identity, one_pass_only=True)) as scratch:
            evaluations["float"] = evaluate(Model(scratch), samples)
    if board.is_microcontroller:
        files = {name: content for name, content in files.items() if name == "model.tflite"}
        if "c" in board.formats:
            name = (folder.name or folder.resolve().name) if output else Path(title).stem  # `.` has no name
            files |= write_library(network, board, name, model_id)
    else:
        files |= runtime_files(network, board)
    if notice := checkpoint.summary.settings.notice:
        files["NOTICE"] = notice.encode()
    profile = with_errors(profile_network(network, [board], title), checkpoint.summary, evaluations.get(precision))
    _heed_load(network, board, profile.targets[board.name].load)
    with staged(folder) as draft:
        _write(draft, files | bundle_reports(profile))
    return Export(folder, board, network, tuple(checked), evaluations, profile)


def _heed_int8_check(checkpoint: Checkpoint) -> None:
    check = checkpoint.summary.int8
    if check and (warning := check.warning(checkpoint.network.task.classifies)):
        if check.is_ruinous:
            raise OptionError(f"int8 ruins this model, so no bundle was written.\n{warning}")
        log.warning(warning)


def _heed_load(network: Network, board: Board, load: Load | None) -> None:
    """A model that was trained to listen for events must keep up. Any other may be meant for a sample now and then."""
    if load and not load.keeps_up:
        problem = f"The model {load.shortfall(board)}.\nTrain it with --target {board.name}, or use a faster target."
        if network.task.events and network.preprocessing.sound:
            raise OptionError(problem)
        log.warning(f"It can answer now and then, but cannot be always on. {problem}")


def _with_formats(board: Board, formats: Sequence[str]) -> Board:
    wanted = [formats] if isinstance(formats, str) else formats
    for name in wanted:
        if name not in board.formats:
            hint = " C is for microcontrollers; see --list-targets." if name == "c" else ""
            raise OptionError(f"The target {board.name} takes {' and '.join(board.formats)}, not {name!r}.{hint}")
    return replace(board, formats=tuple(name for name in board.formats if name in wanted or not wanted))


def _with_spare_classes(board: Board, count: int) -> Board:
    if "c" not in board.formats:
        raise OptionError("Only the C library needs room for new classes. Leave out --spare-classes.")
    if not isinstance(count, int) or not 0 <= count <= MOST_SPARE_CLASSES:
        raise OptionError(f"--spare-classes cannot be {count!r}. Give a whole number from 0 to {MOST_SPARE_CLASSES}.")
    return replace(board, spare_classes=count)


@contextmanager
def _unpacked(files: dict[str, bytes]) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        _write(Path(scratch), files)
        yield Path(scratch)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
