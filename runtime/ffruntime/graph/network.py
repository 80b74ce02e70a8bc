"""A whole network as data, and the graphs that are cut from it: per layer, per segment and whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Optional

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.graph.ops import Labels, Operation
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.softmax import Softmax
from ffruntime.graph.ops.sum import Sum
from ffruntime.graph.task import Task
from ffruntime.graph.tensors import Arrays, Extent, Quantizations, quantization_arrays, to_real
from ffruntime.inputs.preprocess import Preprocessing

INPUT, LABEL, TARGET, SCORES, ANOMALY = "input", "label", "target", "scores", "anomaly"
SCOUT = "scout"  # a kind of readout: the scores of a side branch, which only early exit runs
ONE_PASS, MULTI_PASS, EARLY_EXIT = MODES = ("one-pass", "multi-pass", "early-exit")


@dataclass(frozen=True)
class Loss:
    """A layer's local loss on the tensor `on`, for learning on the device."""

    kind: Literal["cross-entropy", "squared-error", "threshold", "cosine"]
    on: str
    options: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Layer:
    """A small graph. Gradients flow inside it, and never out of it."""

    input: str  # an earlier layer's output, or the raw sample
    output: str
    ops: tuple[Operation, ...]
    readouts: dict[str, str] = field(default_factory=dict)  # what it predicts with: `scores`, `goodness`, `scout`
    loss: Optional[Loss] = None
    frozen: tuple[str, ...] = ()  # the outputs of trainable operations that must not learn
    # For learning numbers by MFAN, in float: from the targets, or the encoding before, to one like `output`.
    target_encoder: tuple[Operation, ...] = ()

    @property
    def learners(self) -> list[Operation]:
        return [op for op in self.ops if op.trainable and op.output not in self.frozen]

    @property
    def convolutions(self) -> list[Conv]:
        """Those that may learn."""
        return [op for op in self.learners if isinstance(op, Conv)]

    def maker(self, tensor: str) -> Operation:
        return next(op for op in self.ops if op.output == tensor)


@dataclass(frozen=True)
class Exit:
    """A place to answer: after `layer`, from `gain * sum(terms)`, if the confidence reaches `threshold`."""

    layer: int
    terms: tuple[str, ...]
    gain: float
    threshold: float = 0.0
    share: float = 1.0  # of the validation samples that stopped here


@dataclass(frozen=True)
class Tradeoff:
    """One way to set a mode's exits, with its figures on the validation data."""

    for_chip: bool  # whether an exit was priced as on a microcontroller, or as on Linux
    loss: float  # the share of samples that stopping early turns from right to wrong, net
    cost: float  # the mean time, as a share of a full run
    exits: tuple[Exit, ...]
    error: float
    confidence: float


@dataclass(frozen=True)
class Mode:
    """How to answer. The last exit always does. The figures are those of the validation data."""

    labels: Labels
    exits: tuple[Exit, ...]
    error: float  # percent, or RMSE
    confidence: Optional[float] = None  # the mean, for a classifier
    curve: tuple[tuple[float, float], ...] = ()  # mean MACs and error, from eager to cautious thresholds
    tradeoffs: tuple[Tradeoff, ...] = ()  # an export takes one of them, and keeps none


@dataclass(frozen=True)
class Graph:
    """What one engine file computes."""

    ops: tuple[Operation, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    extents: dict[str, Extent]
    parameters: Arrays
    quantization: Quantizations
    labels: Labels

    def is_quantized(self, tensor: str) -> bool:
        return tensor in self.quantization

    @cached_property
    def constants(self) -> Arrays:
        """Every number that an engine file can hold, by the name that its slot has."""
        return {**self.parameters, **quantization_arrays(self.quantization)}

    @cached_property
    def macs(self) -> int:
        return sum(op.macs(self.extents[op.inputs[0]], self.parameters) for op in self.ops)


@dataclass(frozen=True)
class Network:
    """Beside the operations' parameters, `target.gain` and `target.offset` turn a regressor's scores into its units.

    Where samples are pixels, the input is quantised even in a float network.
    """

    preprocessing: Preprocessing
    task: Task
    layers: tuple[Layer, ...]
    modes: dict[str, Mode]
    parameters: Arrays
    quantization: Quantizations = field(default_factory=dict)
    statistics: Arrays = field(default_factory=dict)  # of the data that the parameters suit; predicting needs none
    learned: Arrays = field(default_factory=dict)  # what updates on a device remember beside the parameters
    # In float, from the input and the layers' tensors to `anomaly`. Above 1, a sample is unlike the training data.
    detector: tuple[Operation, ...] = ()

    @property
    def ops(self) -> tuple[Operation, ...]:
        return tuple(op for layer in self.layers for op in layer.ops)

    @property
    def precision(self) -> Literal["int8", "float"]:
        return "int8" if self.layers[0].output in self.quantization else "float"

    @property
    def has_integer_form(self) -> bool:
        """An anomaly model for signals has not: it is float at either precision."""
        return any(op.integer for op in self.ops)

    @property
    def takes_labels(self) -> bool:
        return any(isinstance(op, AddLabel) for op in self.ops)

    @property
    def first_convolution(self) -> Conv:
        return next(op for op in self.ops if isinstance(op, Conv))

    @cached_property
    def extents(self) -> dict[str, Extent]:
        """Of every tensor, under the neutral label."""
        return self.graph(()).extents

    @cached_property
    def layer_numbers(self) -> dict[str, int]:
        """By each operation's output. One of the detector counts to the first layer after which it can run."""
        numbers = {op.output: number for number, layer in enumerate(self.layers, 1) for op in layer.ops}
        for op in self.detector:
            numbers[op.output] = max(numbers.get(name, 1) for name in op.inputs)
        return numbers

    def real(self, tensor: str, stored: np.ndarray) -> np.ndarray:
        return to_real(stored, self.quantization.get(tensor))

    def graph(self, outputs: Iterable[str], labels: Labels = "neutral", given: Iterable[str] = ()) -> Graph:
        """The operations that lead to `outputs`, starting from the raw input or from the `given` tensors."""
        return self._cut((), {}, tuple(outputs), labels, set(given))

    def layer_graph(self, number: int, labels: Labels = "given") -> Graph:
        """One layer, from its input to its output and its readouts."""
        layer = self.layers[number - 1]
        published = {layer.output, *layer.readouts.values()}
        if "scores" in layer.readouts:  # learning needs what they are made from, which the output may not determine
            features = layer.maker(layer.readouts["scores"]).inputs
            published.update(features if self.graph(features, given=[layer.output]).inputs != (layer.output,) else ())
        return self.graph([op.output for op in layer.ops if op.output in published], labels, given=[layer.input])

    def segments(self, mode: str) -> tuple[Graph, ...]:
        """A graph per exit. Each gives `scores`, the first `anomaly`, and whatever later segments need from it."""
        check_mode(mode, self.modes)
        labels = self.modes[mode].labels
        answers = [self._answer(stop) for stop in self.modes[mode].exits]
        graphs: list[Graph] = []
        wanted: set[str] = set()
        for index in reversed(range(len(answers))):
            done = self.modes[mode].exits[index - 1].layer if index else 0
            earlier = {op.output for layer in self.layers[:done] for op in layer.ops}
            results = (SCORES, ANOMALY) if self.detector and not index else (SCORES,)
            graph = self._cut(*answers[index], (*results, *sorted(wanted - earlier)), labels, earlier)
            wanted = (wanted & earlier) | (set(graph.inputs) - {INPUT})
            graphs.insert(0, graph)
        return tuple(graphs)

    def one_pass_with(self, tensors: Iterable[str]) -> Graph:
        """The one-pass mode's graph, with these tensors as further outputs."""
        mode, (plain,) = self.modes[ONE_PASS], self.segments(ONE_PASS)
        return self._cut(*self._answer(mode.exits[-1]), (*plain.outputs, *tensors), mode.labels, set())

    def _answer(self, stop: Exit) -> tuple[tuple[Operation, ...], Arrays]:
        """The operations and parameters that take an exit's terms to probabilities, or to the target's units."""
        ops: list[Operation] = [Sum("total", stop.terms)] if len(stop.terms) > 1 else []
        total = ops[0].output if ops else stop.terms[0]
        gain = np.full(self.task.outputs, stop.gain, np.float32)
        if self.task.classifies:
            ops += [Affine("logits", (total,)), Softmax(SCORES, ("logits",))]
            return tuple(ops), {"logits.gain": gain, "logits.offset": np.zeros_like(gain)}
        scaled = Affine("change" if self.task.from_last else SCORES, (total,))
        units = {
            scaled.key("gain"): gain * self.parameters["target.gain"],
            scaled.key("offset"): self.parameters["target.offset"],
        }
        if not self.task.from_last:
            return (*ops, scaled), units
        # The last value is picked from the raw window, so no int8 range limits the levels that can be followed.
        _, rows, columns = self.preprocessing.shape
        last, repeated = Linear("last", (INPUT,)), Linear("repeated", ("last",))
        units |= {
            last.key("weight"): np.eye(1, rows * columns, (rows - 1) * columns, np.float32),
            last.key("bias"): np.zeros(1, np.float32),
            repeated.key("weight"): np.ones((len(gain), 1), np.float32),
            repeated.key("bias"): np.zeros_like(gain),
        }
        return (*ops, scaled, last, repeated, Sum(SCORES, (scaled.output, repeated.output))), units

    def _cut(
        self, tail: tuple[Operation, ...], extra: Arrays, outputs: tuple[str, ...], labels: Labels, given: set[str]
    ) -> Graph:
        parameters = {**self.parameters, **extra}
        ops: list[Operation] = []
        for number, layer in enumerate(self.layers, 1):
            ops += [_with_labels(op, labels) for op in layer.ops]
            ops += [op for op in self.detector if self.layer_numbers[op.output] == number]
        ops += tail
        extents = {INPUT: Extent(self.preprocessing.shape), LABEL: Extent((self.task.outputs,))}
        for op in ops:
            if op.output in extents:
                raise OptionError(
                    f"Two tensors are named {op.output!r}. Give each its own name, and none of {INPUT}, {LABEL}, "
                    f"total, logits, {SCORES} and {ANOMALY}."
                )
            extents[op.output] = op.extent_from([extents[name] for name in op.inputs], parameters)
        needed, kept = set(outputs), []
        for op in reversed(ops):
            if op.output in needed and op.output not in given:
                needed = (needed - {op.output}) | set(op.inputs)
                kept.append(op)
        return Graph(
            tuple(reversed(kept)), tuple(sorted(needed)), outputs, extents, parameters, self.quantization, labels
        )


def check_mode(mode: str, modes: Iterable[str]) -> None:
    if mode not in modes:
        reason = "This model cannot run in mode" if mode in MODES else "There is no mode"
        hint = " The others need a classifier trained with a local rule." if mode in MODES else ""
        raise OptionError(f"{reason} {mode!r}. Use {' or '.join(modes)}.{hint}")


def _with_labels(op: Operation, labels: Labels) -> Operation:
    if isinstance(op, AddLabel) and labels != "given":
        return replace(op, inputs=op.inputs[:1], labels=labels)
    return op
