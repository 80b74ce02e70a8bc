"""model.pt: tensors and plain values, enough to export without the data or the rule's code."""

import hashlib
import io
import json
import pickle
import zipfile
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ffruntime.anomaly.figures import Detection
from ffruntime.base.atomic import replace_file
from ffruntime.base.records import from_plain, to_plain
from ffruntime.bundle.foreign import advice_for
from ffruntime.errors import FFError
from ffruntime.graph import version1
from ffruntime.graph.network import Layer, Mode, Network
from ffruntime.graph.ops import Operation
from ffruntime.graph.quantize import quantize
from ffruntime.graph.stored import Index, stored_arrays, with_arrays
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Arrays
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.frozen import Frozen
from fftrain.rules.base import Rule
from fftrain.rules.registry import build_rule
from fftrain.settings import Settings

CHECKPOINT, PROGRESS, VERSION = "ffedge-checkpoint", "ffedge-progress", 2
CONVERT = "To use a PyTorch network, pass it to fftrain.fit(data, model=network, pretrained=True)."
NOTABLE_POINTS, RUINOUS_POINTS = 1.0, 10.0  # lost as int8


class CheckpointError(FFError):
    """A checkpoint that is missing, damaged or foreign."""


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float
    layer_errors: tuple[float | None, ...]  # on validation data; None for a layer without a readout


@dataclass(frozen=True)
class Int8Check:
    """The one-pass mode as int8 beside itself in float, on the same validation samples."""

    samples: int
    float_error: float
    int8_error: float
    points_lost: float  # of error; for numbers, of the RMSE as a percentage of the targets' deviation
    is_clear: bool  # whether the loss is more than chance

    @property
    def is_ruinous(self) -> bool:
        return self.is_clear and self.points_lost >= RUINOUS_POINTS

    def warning(self, classifies: bool) -> str | None:
        if self.points_lost < NOTABLE_POINTS or not self.is_clear:
            return None
        metric, form = ("error", "{:.1f}%") if classifies else ("RMSE", "{:.4g}")
        return (
            f"As int8, the {metric} on {self.samples:,} validation samples goes from {form.format(self.float_error)} "
            f"to {form.format(self.int8_error)}. On a Linux board, export with --precision float to avoid that."
        )


@dataclass(frozen=True)
class Summary:
    """Errors are percentages, or RMSE. MACs are those of the one-pass mode."""

    parameters: int
    macs: int
    train_errors: dict[str, float]  # by mode, on up to 5,000 of the samples
    validation_errors: dict[str, float]
    test_errors: dict[str, float]
    layer_errors: tuple[float | None, ...]
    settings: Settings
    history: tuple[Epoch, ...]
    own_classifier: bool = False  # whether the last readout is the one that a pretrained network came with
    int8: Int8Check | None = None  # a checkpoint of format version 1 has none, nor any of the following
    labels: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # the names of the input columns
    samples: dict[str, int] = field(default_factory=dict)  # how many are in `train`, `validation` and `test`
    persistence_errors: dict[str, float] = field(default_factory=dict)  # of repeating the last value, by split
    detections: dict[str, Detection] = field(default_factory=dict)  # of an anomaly model, by split


@dataclass(frozen=True)
class Record:
    """All of a checkpoint but its tensors."""

    summary: Summary
    preprocessing: Preprocessing
    task: Task
    layers: tuple[Layer, ...]
    modes: dict[str, Mode]
    ranges: dict[str, tuple[float, float]]
    index: Index  # of the arrays
    detector: tuple[Operation, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    summary: Summary
    network: Network  # float, with the norms folded in
    ranges: dict[str, tuple[float, float]]
    state: dict[str, Tensor]  # of the rule's PyTorch modules; a pretrained network has none
    for_int8: Arrays = field(default_factory=dict)  # float parameters that suit the int8 network better
    # Never saved. Readouts' scores for the validation samples, then any other folds, from when they were left out.
    held_out: Arrays = field(default_factory=dict, compare=False, repr=False)

    def module(self) -> Rule | Frozen:
        settings, network = self.summary.settings, self.network
        if settings.is_pretrained:
            return Frozen(network).eval()
        with torch.random.fork_rng(devices=[]):
            rule = build_rule(settings, network.preprocessing, network.task)
        rule.load_state_dict(self.state)
        return rule.eval()

    def int8(self) -> Network:
        return quantize(replace(self.network, parameters={**self.network.parameters, **self.for_int8}), self.ranges)

    @cached_property
    def _record(self) -> dict[str, Any]:
        network = self.network
        return to_plain(
            Record(
                self.summary,
                network.preprocessing,
                network.task,
                network.layers,
                network.modes,
                self.ranges,
                Index.of(network),
                network.detector,
            )
        )

    @cached_property
    def checksum(self) -> str:
        return _checksum(self._record, stored_arrays(self.network), self.state, self.for_int8)

    @cached_property
    def identity(self) -> str:
        """The checksum that it had when it was first written. It outlasts a change of format, but not of content."""
        return self.checksum

    def model_id(self, precision: str, exit_loss: float | None = None) -> str:
        """What learned state and measurements know an export by."""
        options = precision if exit_loss is None else f"{precision} {exit_loss:g}"
        return hashlib.sha256(f"{self.identity} {options}".encode()).hexdigest()[:16]

    def save(self, path: str | Path) -> None:
        arrays, for_int8 = (
            {name: torch.from_numpy(array) for name, array in part.items()}
            for part in (stored_arrays(self.network), self.for_int8)
        )
        content = {"checksum": self.checksum, "identity": self.identity, "record": self._record}
        write_file(Path(path), CHECKPOINT, content | {"arrays": arrays, "state": self.state, "for_int8": for_int8})


def read_checkpoint(path: str | Path) -> Checkpoint:
    content = read_file(Path(path), CHECKPOINT)
    try:
        plain, parts = content["record"], (content["arrays"], content.get("for_int8", {}))
        arrays, for_int8 = ({name: tensor.numpy() for name, tensor in part.items()} for part in parts)
        if _checksum(plain, arrays, content["state"], for_int8) != content["checksum"]:
            raise ValueError("its checksum does not match")
        if content["format_version"] == 1:
            plain = version1.migrated(plain) | {"index": to_plain(version1.index_of(arrays))}
        record = from_plain(Record, plain)
        network = Network(record.preprocessing, record.task, record.layers, record.modes, {}, detector=record.detector)
        checkpoint = Checkpoint(
            record.summary, with_arrays(network, arrays, record.index), record.ranges, content["state"], for_int8
        )
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise CheckpointError(f"{path} is damaged: {error}. Copy it again, or train it again.") from None
    vars(checkpoint)["identity"] = content.get("identity", content["checksum"])
    return checkpoint


def _checksum(record: dict[str, Any], arrays: Arrays, state: dict[str, Tensor], for_int8: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for array in (*arrays.values(), *(tensor.numpy() for tensor in state.values()), *for_int8.values()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def write_file(path: Path, kind: str, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format": kind, "format_version": VERSION, **content}, buffer)
    replace_file(path, buffer.getvalue())


def read_file(path: Path, kind: str) -> dict[str, Any]:
    if not path.is_file():
        cause = "is a folder, not a checkpoint" if path.is_dir() else "does not exist"
        raise CheckpointError(f"{path} {cause}. Give the file that `fftrain DATA -o model.pt` wrote.")
    if advice := advice_for(path):
        raise CheckpointError(advice)
    broken = CheckpointError(f"{path} is cut short, or is not a checkpoint. Copy it again, or train one with fftrain.")
    if not zipfile.is_zipfile(path):
        raise broken
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise CheckpointError(f"{path} holds pickled Python objects, which ffedge never loads.\n{CONVERT}") from None
    except Exception:  # torch.load raises whatever its parser happens to hit
        raise broken from None
    found = content.get("format") if isinstance(content, dict) else None
    if found == PROGRESS != kind:
        raise CheckpointError(f"{path} is an unfinished run. Finish it with `fftrain ... --resume`.")
    if found != kind:
        raise CheckpointError(f"{path} was not written by fftrain.\n{CONVERT}")
    if (version := content.get("format_version")) not in (1, VERSION):
        raise CheckpointError(
            f"{path} has checkpoint format {version!r}; this ffedge reads up to {VERSION}. Upgrade ffedge."
        )
    return content
