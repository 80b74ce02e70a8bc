"""From a checkpoint to a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ffboards import Board, load_board
from ffexport.bundle import selfcheck
from ffexport.bundle.linux import model_files, runtime_files
from ffexport.bundle.staging import check_replaceable, staged
from ffexport.profiling import bundle_reports
from ffexport.writers.c import write_library
from ffruntime.bundle.files import Bundle
from ffruntime.data import Samples, load_samples
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.probes import probes
from ffruntime.measure.accuracy import Evaluation, evaluate
from ffruntime.model import Model
from fftrain.checkpoint import read_checkpoint
from fftrain.trained import Trained

DEFAULT_FOLDER = "bundle"


@dataclass(frozen=True)
class Export:
    folder: Path
    board: Board
    network: Network
    checked: tuple[str, ...]  # the engines that agreed
    evaluations: dict[str, Evaluation]  # by precision, if data was given


def export(
    model: str | Path | Trained,
    target: str,
    output: str | Path | None = None,
    *,
    formats: Sequence[str] = (),
    precision: str = "int8",
    data: str | Path | None = None,
    force: bool = False,
) -> Export:
    """Write a bundle for `target`, as `ffexport` does. If anything fails, `output` stays as it was."""
    board = _with_formats(load_board(target), formats)
    if precision not in ("int8", "float"):
        raise OptionError(f"There is no precision {precision!r}. Use int8 or float.")
    folder = Path(output or DEFAULT_FOLDER)
    checkpoint = model.checkpoint if isinstance(model, Trained) else read_checkpoint(model)
    title = "model" if isinstance(model, Trained) else Path(model).name
    check_replaceable(folder, force)
    network = checkpoint.int8() if precision == "int8" else checkpoint.network
    samples = load_samples(data, network.preprocessing, network.task, split="test") if data else None
    model_id = checkpoint.model_id(precision)
    identity = (model_id, checkpoint.summary.settings.rule)

    files = model_files(network, board, *identity)
    checked, evaluation = _try_out(files, samples)
    evaluations = {precision: evaluation} if evaluation else {}
    if samples and precision == "int8":
        evaluations["float"] = _try_out(model_files(checkpoint.network, board, *identity), samples)[1]  # type: ignore[assignment]
    if board.is_microcontroller:
        files = {name: content for name, content in files.items() if name == "model.tflite"}
        if "c" in board.formats:
            files |= write_library(network, board, folder.name if output else Path(title).stem, model_id)
    else:
        files |= runtime_files(network, board)
    with staged(folder) as draft:
        _write(draft, files | bundle_reports(network, board, title))
    return Export(folder, board, network, checked, evaluations)


def _with_formats(board: Board, formats: Sequence[str]) -> Board:
    wanted = [formats] if isinstance(formats, str) else formats
    for name in wanted:
        if name not in board.formats:
            hint = " C is for microcontrollers; see --list-targets." if name == "c" else ""
            raise OptionError(f"The target {board.name} takes {' and '.join(board.formats)}, not {name!r}.{hint}")
    return replace(board, formats=tuple(name for name in board.formats if name in wanted or not wanted))


def _try_out(files: dict[str, bytes], samples: Samples | None) -> tuple[tuple[str, ...], Evaluation | None]:
    with TemporaryDirectory() as scratch:
        _write(Path(scratch), files)
        bundle = Bundle.open(Path(scratch))
        checked = selfcheck.check(bundle, np.asarray(samples.x[:8]) if samples else probes(bundle.network))
        return tuple(checked), evaluate(Model(scratch), samples) if samples else None


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
