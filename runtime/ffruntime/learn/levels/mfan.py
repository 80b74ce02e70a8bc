"""MFAN's cosine loss, and the encodings that it compares a layer's output with: positives, then negatives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ffruntime.graph.network import TARGET, Layer, Network
from ffruntime.graph.tape import Tape
from ffruntime.graph.tensors import Arrays


class Encoded(NamedTuple):
    layer: Layer
    name: str  # of the encodings, among the tape's tensors
    tape: Tape


def cosine_gradients(x: np.ndarray, encodings: np.ndarray, options: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """The mean loss's gradient for the inputs' encodings, and for `encodings`: the positives, then the negatives."""
    vectors = np.concatenate([x.ravel(), encodings.ravel()]).reshape(3, len(x), -1)
    lengths = np.sqrt(np.square(vectors).sum(axis=2, keepdims=True)) + 1e-12
    units, alpha1, alpha2 = vectors / lengths, options["alpha1"], options["alpha2"]
    pulls = np.tensordot(np.array([[0, -1, alpha1], [-1, 0, alpha2], [alpha1, alpha2, 0]], units.dtype), units, 1)
    gradients = (pulls - units * (pulls * units).sum(axis=2, keepdims=True)) / (lengths * len(x))
    return gradients[0].reshape(x.shape), gradients[1:].reshape(encodings.shape)


def class_encodings(network: Network, layer: Layer, own: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Those of the true class, and of the closest wrong one. They are the rows of the map to goodness."""
    rows = layer.maker(layer.readouts["goodness"]).array(network.parameters, "weight")
    appeal = own.reshape(len(own), -1) @ rows.T
    appeal[np.arange(len(own)), true] = -np.inf
    return rows[np.concatenate([true, appeal.argmax(axis=1)])]


def with_negatives(values: np.ndarray, options: dict[str, float], random: np.random.Generator) -> np.ndarray:
    """The values, and then the same a little off."""
    offset = random.uniform(options["nearest"], options["farthest"], values.shape) * random.choice(
        [-1, 1], values.shape
    )
    return np.concatenate([values, values + offset.astype(values.dtype)])


def encode_targets(network: Network, parameters: Arrays, values: np.ndarray) -> Iterator[Encoded]:
    """Standardised values through each layer's target encoder in turn."""
    feeds = {TARGET: values}
    for layer in network.layers:
        name, tape = layer.target_encoder[-1].output, Tape(layer.target_encoder, parameters, feeds)
        yield Encoded(layer, name, tape)
        feeds = {name: tape.tensors[name].reshape(-1, *network.extents[layer.output].shape)}
