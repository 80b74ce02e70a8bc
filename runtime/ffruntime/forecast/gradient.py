"""The MFAN paper's update: each layer's encoders and decoder take a gradient step, and the best layer answers."""

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.forecast.layers import Layers
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.tape import Tape, forward
from ffruntime.learn.levels.mfan import cosine_gradients, encode_targets, with_negatives

SEGMENTS = 5  # the latest samples whose whole horizon has arrived
ENCODER_RATE, DECODER_RATE = 1e-5, 1e-4
MOMENTA = (0.9, 0.999)  # Adam's


class Gradient:
    memories = (1,)

    def __init__(self, layers: Layers) -> None:
        network = layers.network
        if not network.layers[0].target_encoder:
            raise OptionError(
                "The paper's update needs output encoders. Train with --rule mfan, or leave out --update."
            )
        self.layers, self.rows, self.horizon = layers, network.preprocessing.shape[1], network.task.horizon
        self.names = ("persistence", *(f"layer {number}" for number in layers.decoders))
        self._steps = [[op for op in layer.ops if op.output != layers.source] for layer in network.layers]
        learners = [op for layer in network.layers for op in (*layer.ops, *layer.target_encoder) if op.trainable]
        self._rates = {
            op.key(role): DECODER_RATE if isinstance(op, Linear) else ENCODER_RATE
            for op in learners
            for role in ("weight", "bias")
        }
        self.weights = {name: layers.parameters[name] for name in self._rates}
        self.moments = {f"{name}.moments": np.zeros((2, *array.shape)) for name, array in self.weights.items()}
        self.arrays = {**self.weights, **self.moments, "updates": np.zeros((), np.int64)}

    def learn(self, history: np.ndarray, unbroken: int, due: int) -> None:
        """From the samples that lie within the last `unbroken` rows of `history`."""
        length = self.rows + self.horizon
        ends = range(len(history), len(history) - min(SEGMENTS, unbroken - length + 1), -1)
        if ends:
            samples = np.stack([history[end - length : end] for end in ends])
            x, layers = samples[:, None, : self.rows], self.layers
            aims = samples[:, self.rows :, 0] - layers.network.task.origin(x)
            self.descend(x, (aims - layers.target_offset) / layers.target_gain)

    def forecast(self, window: np.ndarray, candidates: np.ndarray) -> None:
        layers = self.layers
        tensors = forward(
            [op for steps in self._steps for op in steps], self.weights, {layers.source: window[None, None]}
        )
        candidates[:, 0], origin = window[-1, 0], layers.network.task.origin(window[None, None])
        for number in layers.decoders:
            scores = tensors[layers.network.layers[number - 1].readouts["scores"]][0]
            candidates[:, number] = scores * layers.target_gain + layers.target_offset + origin

    def weigh(self, errors: list[list[float]]) -> list[float]:
        best = 1 + np.argmin(errors[0][1:])
        return [float(index == best) for index in range(len(self.names))]

    def gradients(self, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """Of each layer's cosine loss for its encoders, and of its mean squared error for its decoder."""
        found: dict[str, np.ndarray] = {}
        network, loss = self.layers.network, self.layers.network.layers[0].loss
        assert loss is not None
        # Drawn from the count of updates, so that a restart changes nothing.
        values = with_negatives(y, loss.options, np.random.default_rng(int(self.arrays["updates"])))
        for steps, (layer, encoding, twin) in zip(self._steps, encode_targets(network, self.weights, values)):
            tape, scores = Tape(steps, self.weights, {steps[0].inputs[0]: x}), layer.readouts["scores"]
            x = tape.tensors[layer.output]
            of_input, of_targets = cosine_gradients(x, twin.tensors[encoding], loss.options)
            found |= tape.backward({layer.output: of_input})
            found |= twin.backward({encoding: of_targets})
            found |= tape.backward({scores: 2 * (tape.tensors[scores] - y) / y.size}, until=layer.output)
        return found

    def descend(self, x: np.ndarray, y: np.ndarray) -> None:
        """One step of Adam on standardised samples and targets."""
        self.arrays["updates"] += 1
        first, second = (1 - momentum ** int(self.arrays["updates"]) for momentum in MOMENTA)
        for name, gradient in self.gradients(x, y).items():
            mean, square = self.moments[f"{name}.moments"]
            mean += (1 - MOMENTA[0]) * (gradient - mean)
            square += (1 - MOMENTA[1]) * (gradient**2 - square)
            self.weights[name] -= self._rates[name] / first * mean / (np.sqrt(square / second) + 1e-8)
