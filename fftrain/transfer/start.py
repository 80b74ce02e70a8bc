"""What `--model` names: an architecture to train from nothing, a network to import, or an earlier checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ffruntime.errors import OptionError
from fftrain.checkpoint import Checkpoint, read_checkpoint
from fftrain.models.pretrained import DEFAULT, PRETRAINED_PRESETS
from fftrain.models.sequential import spec_of
from fftrain.trained import Trained

PerChannel = float | Sequence[float] | None


@dataclass(frozen=True)
class Foreign:
    """A network to import. It was trained on `(input - mean) / deviation`, where pixels run from 0 to 1."""

    source: Path | nn.Module
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, Path) else type(self.source).__name__


@dataclass(frozen=True)
class Pretrained:
    """One of the pretrained presets."""

    name: str
    weights: Path | None = None  # a folder to use in place of the hub
    layers: int | None = None  # how many a budget leaves room for


Start = str | Foreign | Pretrained | Checkpoint | None  # text is a SPEC, or a preset to train from nothing


def file_of(model: Any) -> Path | None:
    """No SPEC or preset holds a dot or a slash."""
    named = isinstance(model, Path) or (isinstance(model, str) and ("." in model or Path(model).name != model))
    return Path(model).expanduser() if named else None


def start_of(
    model: Any, pretrained: bool, mean: PerChannel, deviation: PerChannel, weights: str | Path | None
) -> Start:
    model = DEFAULT if model is None and weights is not None else model
    file, is_preset = file_of(model), isinstance(model, str) and model.lower() in PRETRAINED_PRESETS
    if weights is not None and not is_preset:
        raise OptionError(f"--weights is for --model {' or '.join(PRETRAINED_PRESETS)}. Name one, or leave it out.")
    if file and not file.exists():
        raise OptionError(f"There is no {file}. --model is a preset, a SPEC such as 16p,32p, an .onnx or a checkpoint.")
    if (file and file.suffix.lower() == ".onnx") or (pretrained and isinstance(model, nn.Module)):
        return Foreign(file or model, _numbers("mean", mean, -np.inf), _numbers("deviation", deviation, 0))
    if pretrained and not is_preset:
        raise OptionError(
            "pretrained=True keeps the weights of a torch.nn.Module. Give one as model=, or leave it out."
        )
    if mean is not None or deviation is not None:
        raise OptionError(
            "--mean and --deviation say what an imported network was trained on. Leave them out: "
            "any other model standardises its own input, and a checkpoint remembers how."
        )
    if is_preset:
        return Pretrained(model.lower(), None if weights is None else Path(weights).expanduser())
    if file:
        return read_checkpoint(file)
    if isinstance(model, Trained):
        return model.checkpoint
    if isinstance(model, nn.Module):
        return spec_of(model)
    if model is None or isinstance(model, str):
        return model
    raise OptionError(f"The model is a {type(model).__name__}. Give a SPEC, a path, a Trained or a torch.nn.Module.")


def frozen_of(start: Start) -> Foreign | Pretrained | Checkpoint | None:
    """The start, if it is one whose weights stay as they are."""
    if isinstance(start, Checkpoint):
        return start if start.summary.settings.is_pretrained else None
    return start if isinstance(start, Foreign | Pretrained) else None


def _numbers(option: str, given: PerChannel, above: float) -> tuple[float, ...]:
    """From a number, a sequence, or text with commas."""
    if given is None:
        return ()
    try:
        values = np.array(given.split(",") if isinstance(given, str) else given, float).ravel()
    except (ValueError, TypeError):
        values = np.zeros(0)
    if not (values.size and np.all((values > above) & (values < np.inf))):
        bound = " above 0" * (above == 0)
        raise OptionError(f"--{option} cannot be {given!r}. Give a number{bound}, or one per channel: 0.5,0.4,0.3.")
    return tuple(values.tolist())
