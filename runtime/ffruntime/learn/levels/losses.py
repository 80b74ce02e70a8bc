"""The gradient of each kind of local loss, as a mean over the batch."""

from dataclasses import dataclass, replace

import numpy as np

from ffruntime.graph.network import Loss, Network, tensor_name
from ffruntime.graph.ops import Conv, Normalize
from ffruntime.graph.reference import apply, softmax
from ffruntime.graph.tape import Tape, Tensors
from ffruntime.learn.requantize import convolution

SMOOTHING = 0.1
ABSENT = -30.0

Pairs = tuple[np.ndarray, np.ndarray]  # each sample's positive and negative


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
        arrays, classes = network.arrays, network.task.outputs
        if not network.task.classifies:
            return cls((y - arrays["target.offset"]) / arrays["target.gain"], np.zeros(0))
        counts = np.bincount(y, minlength=classes)
        present = counts > 0
        prior = np.where(present, np.log((counts + 3) / (len(y) * arrays["class.share"] + 3)), ABSENT)
        values = (1 - SMOOTHING) * (y[:, None] == np.arange(classes)) + SMOOTHING * present / present.sum()
        return cls(values.astype(np.float32), prior.astype(np.float32))

    def __getitem__(self, rows: np.ndarray) -> "Targets":
        return Targets(self.values[rows], self.prior)

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        """Of cross-entropy for classes, and of the mean squared error for values."""
        if self.prior.size:
            return (softmax(scores + self.prior) - self.values) / len(scores)
        return (scores - self.values) * (2 / scores.size)


def tensors_read(loss: Loss, number: int) -> list[str]:
    return [loss.on, tensor_name(number, "scores")] if loss.kind == "cosine" else [loss.on]


def local_gradients(
    network: Network, number: int, tape: Tape, targets: Targets, random: np.random.Generator
) -> Tensors:
    """The gradient of a layer's own loss with respect to its own weights."""
    loss = network.layers[number - 1].loss
    assert loss is not None
    output = tape.tensors[loss.on]
    if loss.kind == "threshold":
        return tape.backward({loss.on: _threshold(output, **loss.options)})
    if loss.kind != "cosine":
        return tape.backward({loss.on: targets.gradient(output)})
    own, scores = output.reshape(len(output), -1), tensor_name(number, "scores")
    pairs = (
        _class_pairs(network, number, own, targets)
        if network.task.classifies
        else _value_pairs(network, number, loss, targets, random)
    )
    # The targets' encodings stay as they were trained.
    of_own, _ = cosine_gradients(own, np.concatenate(pairs), loss.options)
    contrast = {loss.on: (loss.options["contrast"] * of_own).reshape(output.shape)}
    decoder = {scores: targets.gradient(tape.tensors[scores])}
    if loss.options["joint"]:
        return tape.backward(contrast | decoder)
    return tape.backward(decoder, until=loss.on) | tape.backward(contrast)


def _threshold(goodness: np.ndarray, threshold: float, sharpness: float) -> np.ndarray:
    """Rows alternate: a sample under its true label, whose goodness should be high, then under a wrong one."""
    above = 0.5 + 0.5 * np.tanh(0.5 * sharpness * (goodness.reshape(-1, 2) - threshold))
    return ((above - np.array([1, 0], np.float32)) * (sharpness / len(above))).reshape(goodness.shape)


def cosine_gradients(x: np.ndarray, encodings: np.ndarray, options: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """The mean loss's gradient for the inputs' encodings, and for `encodings`: the positives, then the negatives."""
    vectors = np.concatenate([x, encodings]).reshape(3, len(x), -1)
    lengths = np.sqrt(np.square(vectors).sum(axis=2, keepdims=True)) + 1e-12
    units, alpha1, alpha2 = vectors / lengths, options["alpha1"], options["alpha2"]
    pulls = np.tensordot(np.array([[0, -1, alpha1], [-1, 0, alpha2], [alpha1, alpha2, 0]], units.dtype), units, 1)
    gradients = (pulls - units * (pulls * units).sum(axis=2, keepdims=True)) / (lengths * len(x))
    return gradients[0].reshape(x.shape), gradients[1:].reshape(encodings.shape)


def _class_pairs(network: Network, number: int, own: np.ndarray, targets: Targets) -> Pairs:
    """The encodings of the true class, and of the closest wrong one."""
    encodings, true = network.arrays[tensor_name(number, "goodness.weight")], targets.values.argmax(axis=1)
    appeal = own @ encodings.T
    appeal[np.arange(len(own)), true] = -np.inf
    return encodings[true], encodings[appeal.argmax(axis=1)]


def _value_pairs(network: Network, number: int, loss: Loss, targets: Targets, random: np.random.Generator) -> Pairs:
    """The encodings of the targets, and of values a little off."""
    shape = targets.values.shape
    offset = random.uniform(loss.options["nearest"], loss.options["farthest"], shape) * random.choice([-1, 1], shape)
    values = np.concatenate([targets.values, targets.values + offset.astype(np.float32)])
    first = Conv(tensor_name(1, "encoding"), (), relu=False, flatten=True)
    activity = tensor_name(1, "activity")
    encodings = apply(first, [values], network.arrays).reshape(-1, *network.graph([activity]).extents[activity].shape)
    for later in range(2, number + 1):
        twin = replace(convolution(network, later), output=tensor_name(later, "encoding"))
        encodings = apply(twin, [apply(Normalize("", (), relu=True), [encodings], {})], network.arrays)
    positive, negative = encodings.reshape(2, shape[0], -1)
    return positive, negative
