"""Samples on their way through a network. The engine runs each settled layer, and a shelf holds the result."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.bundle.files import Bundle
from ffruntime.engines import Session
from ffruntime.graph.exits import Outputs
from ffruntime.graph.network import INPUT, LABEL, Network, tensor_name
from ffruntime.graph.ops import Linear
from ffruntime.graph.quantize import to_real
from ffruntime.graph.reference import execute
from ffruntime.graph.tape import Tensors
from ffruntime.learn.memory import batch_within
from ffruntime.learn.requantize import layer_session
from ffruntime.learn.shelf import Shelf, in_batches

# A network that takes labels sees each sample in three roles: under the neutral label, the true one and a wrong one.
NEUTRAL, CONTRASTED, ALL_ROLES = slice(0, 1), slice(1, 3), slice(None)


@dataclass(frozen=True)
class LearningContext:
    """What an update works with."""

    engine: str
    bundle: Bundle
    folder: Optional[Path]  # for shelves
    memory: Optional[float] = None
    progress: Callable[[float], object] = float  # is told the share of the work that is done

    def session(self, network: Network, number: int) -> Session:
        return layer_session(self.engine, self.bundle, network, number)

    def shelve(self, blocks: Iterable[np.ndarray]) -> Shelf:
        return Shelf(blocks, self.folder)

    def batch(self, level: str, number: int) -> int:
        return max(batch_within(self.bundle.network, level, number, self.memory), 1)

    def fits(self, level: str, number: int) -> bool:
        return bool(batch_within(self.bundle.network, level, number, self.memory))

    def outputs(self, network: Network, x: Shelf, rows: np.ndarray, modes: Iterable[str]) -> Outputs:
        """The terms of these modes' exits, [samples, outputs] each."""
        classes, results = network.task.outputs, Tensors()
        sessions = [self.session(network, number) for number in range(1, len(network.layers) + 1)]
        for kind, labels in (
            ("neutral", _label_weights(np.array([-1]), classes)),
            ("each", np.eye(classes, dtype=np.float32)),
        ):
            exits = [stop for mode in modes if network.modes[mode].labels == kind for stop in network.modes[mode].exits]
            found = {term: np.empty((len(rows), classes), np.float32) for stop in exits for term in stop.terms}
            needed = sessions[: max((stop.layer for stop in exits), default=0)]
            for index, row in enumerate(in_batches(rows, 1) if found else ()):
                sample = x[row]
                passes = [_through(needed, {INPUT: sample, LABEL: label[None]}) for label in labels]
                for term, values in found.items():
                    values[index] = np.concatenate([tensors[term][0] for tensors in passes])
            results |= found
        return results


@dataclass(frozen=True)
class ActivationCache:
    context: LearningContext
    inputs: Shelf  # of layer `number`: raw samples, or [samples, roles, *activity]
    labels: np.ndarray  # [samples, roles] of class indices; -1 is the neutral label
    number: int = 1
    features: Mapping[Linear, Shelf] = field(default_factory=dict)  # what the readouts passed so far take in

    @classmethod
    def begin(cls, context: LearningContext, x: Shelf, y: Optional[np.ndarray] = None) -> "ActivationCache":
        network, roles = context.bundle.network, [np.full(len(x), -1)]
        if network.takes_labels and y is not None:
            classes = network.task.outputs
            roles += [y, (y + np.random.default_rng(0).integers(1, classes, len(y))) % classes]
        return cls(context, x, np.stack(roles, axis=1))

    @property
    def source(self) -> str:
        return INPUT if self.number == 1 else tensor_name(self.number - 1, "activity")

    def feeds(self, network: Network, rows: np.ndarray, roles: slice) -> Tensors:
        """The layer's inputs as real values, with the roles of a sample in consecutive rows."""
        feeds = self._stored(network, rows, roles)
        return feeds | {self.source: to_real(self.source, feeds[self.source], network.arrays)}

    def advance(self, network: Network, readouts: Iterable[Linear] = ()) -> "ActivationCache":
        """Run the layer on the engine, and keep the input of its readout if that is one of `readouts`."""
        session, activity = self.context.session(network, self.number), tensor_name(self.number, "activity")
        batches = list(in_batches(np.arange(len(self.inputs)), self.context.batch("stats", self.number)))

        def activities() -> Iterator[np.ndarray]:
            for rows in batches:
                feeds = self._stored(network, rows, ALL_ROLES)
                each = (dict(zip(feeds, values)) for values in zip(*(tensor[:, None] for tensor in feeds.values())))
                block = np.concatenate([session(one)[activity] for one in each])
                yield block.reshape(len(rows), -1, *block.shape[1:])

        after = replace(self, inputs=self.context.shelve(activities()), number=self.number + 1)
        for op in set(readouts) & set(network.layers[self.number - 1].ops):
            graph = network.graph(op.inputs, given=[activity])
            taken_in = (execute(graph, after.feeds(network, rows, NEUTRAL))[op.inputs[0]] for rows in batches)
            shelf = self.context.shelve(block.reshape(len(block), -1) for block in taken_in)
            after = replace(after, features={**after.features, op: shelf})
        return after

    def _stored(self, network: Network, rows: np.ndarray, roles: slice) -> Tensors:
        block, labels = self.inputs[rows], self.labels[rows, roles]
        if self.number > 1:
            return {self.source: block[:, roles].reshape(-1, *block.shape[2:])}
        if not network.takes_labels:
            return {INPUT: block}
        return {
            INPUT: block.repeat(labels.shape[1], axis=0),
            LABEL: _label_weights(labels.ravel(), network.task.outputs),
        }


def _label_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.where(labels[:, None] < 0, 1 / classes, labels[:, None] == np.arange(classes)).astype(np.float32)


def _through(sessions: list[Session], tensors: Tensors) -> Tensors:
    for session in sessions:
        tensors.update(session(tensors))
    return tensors
