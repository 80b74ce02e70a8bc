"""The gradient of each kind of local loss, as a mean over the batch."""

from dataclasses import dataclass

import numpy as np

from ffruntime.graph.network import Layer, Network
from ffruntime.graph.ops.softmax import softmax
from ffruntime.graph.tape import Tape
from ffruntime.graph.tensors import Tensors
from ffruntime.learn.levels.mfan import class_encodings, cosine_gradients, encode_targets, with_negatives

SMOOTHING = 0.1
ABSENT = -30.0


@dataclass(frozen=True)
class Targets:
    """What a batch should give: [samples, outputs] of smoothed one-hot rows, or of standardised values.

    `prior` is added to scores before the softmax. It says how much commoner each class is here than in training, so
    that the weights need not, and a class that is absent here is not unlearned.
    """

    values: np.ndarray
    prior: np.ndarray

    @classmethod
    def of(cls, network: Network, y: np.ndarray) -> "Targets":
        parameters, classes = network.parameters, network.task.outputs
        if not network.task.classifies:
            return cls((y - parameters["target.offset"]) / parameters["target.gain"], np.zeros(0))
        counts = np.bincount(y, minlength=classes)
        present = counts > 0
        prior = np.where(present, np.log((counts + 3) / (len(y) * network.statistics["class.share"] + 3)), ABSENT)
        values = (1 - SMOOTHING) * (y[:, None] == np.arange(classes)) + SMOOTHING * present / present.sum()
        return cls(values.astype(np.float32), prior.astype(np.float32))

    def __getitem__(self, rows: np.ndarray) -> "Targets":
        return Targets(self.values[rows], self.prior)

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        """Of cross-entropy for classes, and of the mean squared error for values."""
        if self.prior.size:
            return (softmax(scores + self.prior) - self.values) / len(scores)
        return (scores - self.values) * (2 / scores.size)


def tensors_read(layer: Layer) -> list[str]:
    assert layer.loss is not None
    return [layer.loss.on, layer.readouts["scores"]] if layer.loss.kind == "cosine" else [layer.loss.on]


def local_gradients(
    network: Network, layer: Layer, tape: Tape, targets: Targets, random: np.random.Generator
) -> Tensors:
    """The gradient of a layer's own loss with respect to its own weights."""
    loss = layer.loss
    assert loss is not None
    output = tape.tensors[loss.on]
    if loss.kind == "threshold":
        return tape.backward({loss.on: _threshold(output, **loss.options)})
    if loss.kind != "cosine":
        return tape.backward({loss.on: targets.gradient(output)})
    # The targets' encodings stay as they were trained.
    if network.task.classifies:
        encodings = class_encodings(network, layer, output, targets.values.argmax(axis=1))
    else:
        tapes = encode_targets(network, network.parameters, with_negatives(targets.values, loss.options, random))
        encodings = next(own.tensors[name] for each, name, own in tapes if each is layer)
    scores = layer.readouts["scores"]
    contrast = {loss.on: loss.options["contrast"] * cosine_gradients(output, encodings, loss.options)[0]}
    decoder = {scores: targets.gradient(tape.tensors[scores])}
    if loss.options["joint"]:
        return tape.backward(contrast | decoder)
    return tape.backward(decoder, until=loss.on) | tape.backward(contrast)


def _threshold(goodness: np.ndarray, threshold: float, sharpness: float) -> np.ndarray:
    """Rows alternate: a sample under its true label, whose goodness should be high, then under a wrong one."""
    above = 0.5 + 0.5 * np.tanh(0.5 * sharpness * (goodness.reshape(-1, 2) - threshold))
    return ((above - np.array([1, 0], np.float32)) * (sharpness / len(above))).reshape(goodness.shape)
