"""Training and loading from Python."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ffruntime.data import ReadOptions, Samples, dataset_from, load_dataset, load_samples, samples_from
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.exits import answer_in_mode
from ffruntime.graph.network import ONE_PASS
from fftrain.checkpoint import Checkpoint, Summary, read_checkpoint
from fftrain.convert import spec_of
from fftrain.rules.base import Rule
from fftrain.rules.registry import build_rule
from fftrain.run import check_writable, split_off_validation, train
from fftrain.scoring import outputs_of, prepared_batches
from fftrain.settings import Request


@dataclass(frozen=True)
class Trained:
    """A trained network, in float, on the CPU."""

    checkpoint: Checkpoint

    @property
    def summary(self) -> Summary:
        return self.checkpoint.summary

    @property
    def labels(self) -> tuple[str, ...]:
        return self.checkpoint.network.task.labels

    @cached_property
    def module(self) -> Rule:
        network = self.checkpoint.network
        with torch.random.fork_rng(devices=[]):
            rule = build_rule(self.summary.settings, network.preprocessing, network.task)
        rule.load_state_dict(self.checkpoint.state)
        return rule.eval()

    def scores(self, samples: Any, mode: str = ONE_PASS) -> np.ndarray:
        """[samples, outputs]: probabilities, or values in the target's units."""
        return answer_in_mode(self.checkpoint.network, mode, outputs_of(self.module, self._fitted(samples)))

    @torch.no_grad()
    def activations(self, samples: Any) -> list[np.ndarray]:
        """Each layer's activity: [samples, height, width, channels], or [samples, channels] for a dense layer."""
        parts = [
            self.module.activities(batch).values() for batch in prepared_batches(self.module, self._fitted(samples))
        ]
        layers = [torch.cat(layer).permute(0, 2, 3, 1).numpy() for layer in zip(*parts, strict=True)]
        return [
            layer[:, 0, 0] if body.conv.dense else layer for layer, body in zip(layers, self.module.bodies, strict=True)
        ]

    def save(self, path: str | Path) -> None:
        self.checkpoint.save(path)

    def _fitted(self, samples: Any) -> np.ndarray:
        network = self.checkpoint.network
        return samples_from(samples, None, network.preprocessing, network.task).x


def load(path: str | Path) -> Trained:
    return Trained(read_checkpoint(path))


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

    `validation` is a path, or a pair of arrays. `options` are the command's, spelt with underscores; `model` may be
    an `nn.Sequential`. Under `torchrun`, every process but the first gets None.
    """
    if isinstance(options.get("model"), torch.nn.Module):
        options["model"] = spec_of(options["model"])
    if isinstance(options.get("predict"), str):
        options["predict"] = (options["predict"],)
    reading, request = (kind(**_take(options, kind)) for kind in (ReadOptions, Request))
    if options:
        known = ", ".join(field.name for kind in (Request, ReadOptions) for field in fields(kind))
        raise OptionError(f"There is no option {next(iter(options))!r}. The options are {known}.")
    if report:
        check_writable(Path(report))
    dataset = load_dataset(data, reading) if isinstance(data, str | Path) else dataset_from(data, y, reading)
    held: Samples
    if validation is None:
        dataset, held = split_off_validation(dataset, request.seed)
    elif isinstance(validation, str | Path):
        held = load_samples(validation, dataset.preprocessing, dataset.task, split="train")
    else:
        held = samples_from(validation[0], validation[1], dataset.preprocessing, dataset.task)
    if held.y is None:
        raise DataError("The validation data has no labels. Give labelled data, or leave it out.")
    checkpoint = train(dataset, held, request, Path(output) if output else None, resume, device)
    if checkpoint is None:
        return None
    trained = Trained(checkpoint)
    if report:
        from fftrain.report import write_report

        write_report(Path(report), checkpoint, trained.module, held)
    return trained


def _take(options: dict[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}
