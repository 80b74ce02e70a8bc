"""A checkpoint as a Python object: its modules, answers and activations."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ffruntime.data import samples_from
from ffruntime.errors import OptionError
from ffruntime.graph.calibrate import tensor_of
from ffruntime.graph.exits import answer_in_mode
from ffruntime.graph.network import ANOMALY, ONE_PASS, SCOUT
from fftrain.checkpoint import Checkpoint, Summary, read_checkpoint
from fftrain.models.frozen import Frozen
from fftrain.rules.base import Rule
from fftrain.training.scoring import outputs_of, prepared_batches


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
    def module(self) -> Rule | Frozen:
        return self.checkpoint.module()

    def scores(self, samples: Any, mode: str = ONE_PASS) -> np.ndarray:
        """[samples, outputs]: probabilities, or values in the target's units."""
        network, x = self.checkpoint.network, self._fitted(samples)
        if network.task.detects_anomalies:
            raise OptionError("This model knows only what is normal, and has no classes to score. Call anomalies().")
        has_scout = any(SCOUT in layer.readouts for layer in network.layers)  # which is no part of the rule's module
        outputs = outputs_of(Frozen(network) if has_scout else self.module, x)
        return answer_in_mode(network, mode, outputs) + network.task.origin(x)

    def anomalies(self, samples: Any) -> np.ndarray:
        """[samples]: how unlike the training data each is, as int8. Above 1, it is an anomaly, or unknown."""
        if not self.checkpoint.network.detector:
            raise OptionError("This model has no anomaly score. Train a classifier, or pass --task anomaly.")
        return tensor_of(self.checkpoint.int8(), ANOMALY, self._fitted(samples))[:, 0]

    @torch.no_grad()
    def activations(self, samples: Any) -> list[np.ndarray]:
        """Each layer's activity: [samples, height, width, channels], or [samples, channels] for a dense layer."""
        parts = [
            self.module.activities(batch).values() for batch in prepared_batches(self.module, self._fitted(samples))
        ]
        layers = [torch.cat(layer).permute(0, 2, 3, 1).numpy() for layer in zip(*parts, strict=True)]
        return [layer[:, 0, 0] if self.module.is_dense(number) else layer for number, layer in enumerate(layers, 1)]

    def save(self, path: str | Path) -> None:
        self.checkpoint.save(path)

    def _fitted(self, samples: Any) -> np.ndarray:
        network = self.checkpoint.network
        return samples_from(samples, None, network.preprocessing, network.task).x


def load(path: str | Path) -> Trained:
    return Trained(read_checkpoint(path))
