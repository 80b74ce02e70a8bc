"""What an update works with: an engine, room on disk, and a limit on memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import numpy as np

from ffruntime.bundle.files import FEATURES, Bundle, layer_stem
from ffruntime.bundle.slots import patch
from ffruntime.data.disk_array import DiskArray
from ffruntime.engines import Session, open_session
from ffruntime.graph.exits import Outputs
from ffruntime.graph.network import INPUT, LABEL, Network
from ffruntime.graph.tensors import Tensors
from ffruntime.learn.memory import batch_within

NEUTRAL_LABEL = -1


@dataclass(frozen=True)
class _Patched(Bundle):
    """A bundle's engine files with other numbers in them, made when they are read."""

    changed: Network

    @cached_property
    def network(self) -> Network:
        return self.changed

    def read(self, name: str) -> bytes:
        constants = self.graph(name.rpartition(".")[0]).constants
        return patch(super().read(name), self.manifest.files[name].slots, constants)


@dataclass(frozen=True)
class LearningContext:
    engine: str
    bundle: Bundle
    folder: Optional[Path]  # for arrays that wait on disk
    memory: Optional[float] = None
    progress: Callable[[float], object] = float  # is told the share of the work that is done

    def session(self, network: Network, number: int) -> Session:
        """One layer of a network that differs from the bundle's in numbers only."""
        return self._open(network, layer_stem(number))

    def features(self, network: Network, x: Any, rows: np.ndarray) -> Tensors:
        """The outputs of the `teaching_graph`, for these rows."""
        session = self._open(network, FEATURES)
        runs = [session({INPUT: x[row]}) for row in in_batches(rows, 1)]
        return {name: np.concatenate([run[name] for run in runs]) for name in session.outputs}

    def _open(self, network: Network, stem: str) -> Session:
        if network is self.bundle.network:
            return open_session(self.engine, self.bundle, stem)
        return open_session(self.engine, _Patched(self.bundle.folder, self.bundle.manifest, network), stem)

    def on_disk(self, blocks: Iterable[np.ndarray] = ()) -> DiskArray:
        return DiskArray(blocks, self.folder)

    def batch(self, level: str, number: int) -> int:
        return max(batch_within(self.bundle.network, level, number, self.memory), 1)

    def fits(self, level: str, number: int) -> bool:
        return bool(batch_within(self.bundle.network, level, number, self.memory))

    def outputs(self, network: Network, x: DiskArray, rows: np.ndarray, modes: Iterable[str]) -> Outputs:
        """The terms of these modes' exits, [samples, outputs] each."""
        classes, results = network.task.outputs, Tensors()
        sessions = [self.session(network, number) for number in range(1, len(network.layers) + 1)]
        for kind, labels in ("neutral", np.array([NEUTRAL_LABEL])), ("each", np.arange(classes)):
            exits = [stop for mode in modes if network.modes[mode].labels == kind for stop in network.modes[mode].exits]
            found = {term: np.empty((len(rows), classes), np.float32) for stop in exits for term in stop.terms}
            needed, weights = sessions[: max((stop.layer for stop in exits), default=0)], label_weights(labels, classes)
            for index, row in enumerate(in_batches(rows, 1) if found else ()):
                sample = x[row]
                passes = [_through(needed, {INPUT: sample, LABEL: label[None]}) for label in weights]
                for term, values in found.items():
                    values[index] = np.concatenate([tensors[term][0] for tensors in passes])
            results |= found
        return results


def in_batches(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def label_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    own = labels[:, None] == np.arange(classes)
    return np.where(labels[:, None] == NEUTRAL_LABEL, 1 / classes, own).astype(np.float32)


def _through(sessions: list[Session], tensors: Tensors) -> Tensors:
    for session in sessions:
        tensors.update(session(tensors))
    return tensors
