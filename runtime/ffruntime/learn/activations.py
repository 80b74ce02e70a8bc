"""Samples on their way through a network. The engine runs each settled layer, and the result waits on disk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Optional

import numpy as np

from ffruntime.data.disk_array import DiskArray
from ffruntime.graph.network import INPUT, LABEL, Layer, Network
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.reference import execute
from ffruntime.graph.tensors import Tensors
from ffruntime.learn.context import NEUTRAL_LABEL, LearningContext, in_batches, label_weights
from ffruntime.learn.memory import STATS

# A network that takes labels sees each sample in three roles: under the neutral label, the true one and a wrong one.
NEUTRAL, CONTRASTED, ALL_ROLES = slice(0, 1), slice(1, 3), slice(None)


@dataclass(frozen=True)
class ActivationCache:
    context: LearningContext
    waiting: Mapping[str, DiskArray]  # what the layers from `number` on read: samples, or [samples, roles, *activity]
    labels: np.ndarray  # [samples, roles] of class indices
    number: int = 1
    features: Mapping[Linear, DiskArray] = field(default_factory=dict)  # what the readouts passed so far take in

    @classmethod
    def begin(cls, context: LearningContext, x: DiskArray, y: Optional[np.ndarray] = None) -> "ActivationCache":
        network, roles = context.bundle.network, [np.full(len(x), NEUTRAL_LABEL)]
        if network.takes_labels and y is not None:
            classes = network.task.outputs
            roles += [y, (y + np.random.default_rng(0).integers(1, classes, len(y))) % classes]
        return cls(context, {INPUT: x}, np.stack(roles, axis=1))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def layer(self) -> Layer:
        return self.context.bundle.network.layers[self.number - 1]

    def feeds(self, network: Network, rows: np.ndarray, roles: slice) -> Tensors:
        """The layer's inputs as real values, with the roles of a sample in consecutive rows."""
        return {name: network.real(name, values) for name, values in self._stored(network, rows, roles).items()}

    def batches(self, most: Optional[int] = None) -> Iterable[np.ndarray]:
        return in_batches(np.arange(len(self))[:most], self.context.batch(STATS, self.number))

    def advance(self, network: Network, readouts: Iterable[Linear] = ()) -> "ActivationCache":
        """Run the layer on the engine, and keep the input of its readout if that is one of `readouts`."""
        layer, session, roles = self.layer, self.context.session(network, self.number), self.labels.shape[1]
        graphs = {op: network.graph(op.inputs, given=session.outputs) for op in readouts if op in layer.ops}
        wanted = {layer.output, *(name for graph in graphs.values() for name in graph.inputs)}
        activities, features = self.context.on_disk(), {op: self.context.on_disk() for op in graphs}
        for rows in self.batches():
            feeds = self._stored(network, rows, ALL_ROLES)
            runs = [session(dict(zip(feeds, one))) for one in zip(*(tensor[:, None] for tensor in feeds.values()))]
            made = {name: np.concatenate([run[name] for run in runs]) for name in wanted}
            activities.append(made[layer.output].reshape(len(rows), roles, *made[layer.output].shape[1:]))
            for op, graph in graphs.items():
                taken_in = execute(graph, {name: values[::roles] for name, values in made.items()})[op.inputs[0]]
                features[op].append(network.real(op.inputs[0], taken_in).reshape(len(rows), -1))
        read_later = {later.input for later in network.layers[self.number :]}
        waiting = {
            name: held for name, held in {**self.waiting, layer.output: activities}.items() if name in read_later
        }
        return replace(self, waiting=waiting, number=self.number + 1, features={**self.features, **features})

    def _stored(self, network: Network, rows: np.ndarray, roles: slice) -> Tensors:
        source, labels = self.layer.input, self.labels[rows, roles]
        block = self.waiting[source][rows]
        if source != INPUT:
            return {source: block[:, roles].reshape(-1, *block.shape[2:])}
        if not network.takes_labels:
            return {INPUT: block}
        return {
            INPUT: block.repeat(labels.shape[1], axis=0),
            LABEL: label_weights(labels.ravel(), network.task.outputs),
        }
