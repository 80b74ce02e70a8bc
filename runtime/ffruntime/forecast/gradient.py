"""The MFAN paper's update: each layer's encoders and decoder take a gradient step, and the best layer answers."""

from dataclasses import replace

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.forecast.layers import Layers
from ffruntime.graph import ops
from ffruntime.graph.network import tensor_name
from ffruntime.graph.tape import Tape
from ffruntime.learn.levels.losses import cosine_gradients
from ffruntime.learn.requantize import convolution

SEGMENTS = 5  # the latest samples whose whole horizon has arrived
ENCODER_RATE, DECODER_RATE = 1e-5, 1e-4
MOMENTA = (0.9, 0.999)  # Adam's


class Gradient:
    memories = (1,)

    def __init__(self, layers: Layers) -> None:
        network = layers.network
        if "layer1.encoding.weight" not in network.arrays:
            raise OptionError(
                "The paper's update needs output encoders. Train with --rule mfan, or leave out --update."
            )
        self.layers, self.rows, self.horizon = layers, network.preprocessing.shape[1], network.task.horizon
        self.names = ("persistence", *(f"layer {number}" for number in layers.decoders))
        self._steps = [[op for op in layer.ops if op.output != layers.source] for layer in network.layers]
        self.weights = {name: array for name, array in layers.arrays.items() if name.endswith((".weight", ".bias"))}
        self.moments = {f"{name}.moments": np.zeros((2, *array.shape)) for name, array in self.weights.items()}
        self.arrays = {**self.weights, **self.moments, "updates": np.zeros((), np.int64)}

    def learn(self, history: np.ndarray, unbroken: int, due: int) -> None:
        """From the samples that lie within the last `unbroken` rows of `history`."""
        length = self.rows + self.horizon
        ends = range(len(history), len(history) - min(SEGMENTS, unbroken - length + 1), -1)
        if ends:
            samples = np.stack([history[end - length : end] for end in ends])
            targets = (samples[:, self.rows :, 0] - self.layers.target_offset) / self.layers.target_gain
            self.descend(samples[:, None, : self.rows], targets)

    def forecast(self, window: np.ndarray, candidates: np.ndarray) -> None:
        layers = self.layers
        tensors = Tape([op for steps in self._steps for op in steps], self.weights, {layers.source: window[None, None]})
        candidates[:, 0] = window[-1, 0]
        for number in layers.decoders:
            scores = tensors.tensors[tensor_name(number, "scores")][0]
            candidates[:, number] = scores * layers.target_gain + layers.target_offset

    def weigh(self, errors: list[list[float]]) -> list[float]:
        best = 1 + np.argmin(errors[0][1:])
        return [float(index == best) for index in range(len(self.names))]

    def gradients(self, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """Of each layer's cosine loss for its encoders, and of its mean squared error for its decoder."""
        found: dict[str, np.ndarray] = {}
        encodings = np.concatenate([y, y + self._offsets(y.shape)])
        for number, steps in enumerate(self._steps, 1):
            activity, scores, encoding = (tensor_name(number, role) for role in ("activity", "scores", "encoding"))
            tape = Tape(steps, self.weights, {steps[0].inputs[0]: x})
            twin = Tape(self._twin(number), self.weights, {"below": encodings})
            x = tape.tensors[activity]
            encodings = twin.tensors[encoding].reshape(-1, *x.shape[1:])
            of_input, of_targets = cosine_gradients(x, encodings, self._options(number))
            found |= tape.backward({activity: of_input})
            found |= twin.backward({encoding: of_targets.reshape(twin.tensors[encoding].shape)})
            found |= tape.backward({scores: 2 * (tape.tensors[scores] - y) / y.size}, until=activity)
        return found

    def _twin(self, number: int) -> list[ops.Op]:
        """A layer's output encoder."""
        name = tensor_name(number, "encoding")
        if number == 1:
            return [ops.Conv(name, ("below",), relu=False, flatten=True)]
        conv = convolution(self.layers.network, number)
        return [ops.Normalize("normed", ("below",), relu=True), replace(conv, output=name, inputs=("normed",))]

    def _options(self, number: int) -> dict[str, float]:
        loss = self.layers.network.layers[number - 1].loss
        assert loss is not None
        return loss.options

    def _offsets(self, shape: tuple[int, ...]) -> np.ndarray:
        """Drawn from the count of updates, so that a restart changes nothing."""
        random, options = np.random.default_rng(int(self.arrays["updates"])), self._options(1)
        return random.uniform(options["nearest"], options["farthest"], shape) * random.choice([-1, 1], shape)

    def descend(self, x: np.ndarray, y: np.ndarray) -> None:
        """One step of Adam on standardised samples and targets."""
        self.arrays["updates"] += 1
        first, second = (1 - momentum ** int(self.arrays["updates"]) for momentum in MOMENTA)
        for name, gradient in self.gradients(x, y).items():
            mean, square = self.moments[f"{name}.moments"]
            mean += (1 - MOMENTA[0]) * (gradient - mean)
            square += (1 - MOMENTA[1]) * (gradient**2 - square)
            rate = DECODER_RATE if ".scores." in name else ENCODER_RATE
            self.weights[name] -= rate / first * mean / (np.sqrt(square / second) + 1e-8)
