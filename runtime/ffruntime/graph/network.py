"""A whole network as data, and the graphs that are cut from it: per layer, per segment and whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Optional

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.graph.ops import AddLabel, Affine, Arrays, Extent, Labels, Op, Softmax, Sum
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing

INPUT, LABEL, SCORES = "input", "label", "scores"
ONE_PASS, MULTI_PASS, EARLY_EXIT = MODES = ("one-pass", "multi-pass", "early-exit")


def tensor_name(layer: int, role: str) -> str:
    """Layers count from 1. The roles that a layer publishes are `activity`, `scores` and `goodness`."""
    return f"layer{layer}.{role}"


@dataclass(frozen=True)
class Loss:
    """A layer's local loss on the tensor `on`, for learning on the device."""

    kind: Literal["cross-entropy", "squared-error", "threshold", "cosine"]
    on: str
    options: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Layer:
    ops: tuple[Op, ...]
    loss: Optional[Loss] = None


@dataclass(frozen=True)
class Exit:
    """A place to answer: after `layer`, from `gain * sum(terms)`, if the confidence reaches `threshold`."""

    layer: int
    terms: tuple[str, ...]
    gain: float
    threshold: float = 0.0
    share: float = 1.0  # of the validation samples that stopped here


@dataclass(frozen=True)
class Mode:
    """How to answer. The last exit always does. The figures are those of the validation data."""

    labels: Labels
    exits: tuple[Exit, ...]
    error: float  # percent, or RMSE
    confidence: Optional[float] = None  # the mean, for a classifier
    curve: tuple[tuple[float, float], ...] = ()  # mean MACs and error, from eager to cautious thresholds


@dataclass(frozen=True)
class Graph:
    """What one engine file computes."""

    ops: tuple[Op, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    extents: dict[str, Extent]
    arrays: Arrays
    labels: Labels

    def is_quantized(self, tensor: str) -> bool:
        return f"{tensor}.scale" in self.arrays

    @cached_property
    def macs(self) -> int:
        return sum(op.macs(self.extents[op.inputs[0]], self.arrays) for op in self.ops)


@dataclass(frozen=True)
class Network:
    """Beside the operations' arrays: `input.scale` and `input.zero_point` where samples are uint8 (a pixel, less
    128, is the int8 value), and `target.gain` and `target.offset`, which turn a regressor's scores into its units."""

    preprocessing: Preprocessing
    task: Task
    layers: tuple[Layer, ...]
    modes: dict[str, Mode]
    arrays: Arrays

    @property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for layer in self.layers for op in layer.ops)

    @property
    def precision(self) -> Literal["int8", "float"]:
        return "int8" if any(name.endswith(".weight_scale") for name in self.arrays) else "float"

    @property
    def takes_labels(self) -> bool:
        return any(isinstance(op, AddLabel) for op in self.ops)

    def graph(self, outputs: Iterable[str], labels: Labels = "neutral", given: Iterable[str] = ()) -> Graph:
        """The operations that lead to `outputs`, starting from the raw input or from the `given` tensors."""
        return self._cut((), {}, tuple(outputs), labels, set(given))

    def layer_graph(self, number: int, labels: Labels = "given") -> Graph:
        """One layer, from the activity of the layer before to whatever it publishes."""
        published = {tensor_name(number, role) for role in ("activity", "scores", "goodness")}
        outputs = [op.output for op in self.layers[number - 1].ops if op.output in published]
        return self.graph(outputs, labels, given=[tensor_name(number - 1, "activity")])

    def segments(self, mode: str) -> tuple[Graph, ...]:
        """A graph per exit. Each gives `scores`, and the tensors that later segments need from it."""
        check_mode(mode, self.modes)
        labels = self.modes[mode].labels
        answers = [self._answer(stop) for stop in self.modes[mode].exits]
        graphs: list[Graph] = []
        wanted: set[str] = set()
        for index in reversed(range(len(answers))):
            done = self.modes[mode].exits[index - 1].layer if index else 0
            earlier = {op.output for layer in self.layers[:done] for op in layer.ops}
            graph = self._cut(*answers[index], (SCORES, *sorted(wanted - earlier)), labels, earlier)
            wanted = (wanted & earlier) | (set(graph.inputs) - {INPUT})
            graphs.insert(0, graph)
        return tuple(graphs)

    def _answer(self, stop: Exit) -> tuple[tuple[Op, ...], Arrays]:
        """The operations and arrays that take an exit's terms to probabilities, or to the target's units."""
        ops: list[Op] = [Sum("total", stop.terms)] if len(stop.terms) > 1 else []
        total = ops[0].output if ops else stop.terms[0]
        gain = np.full(self.task.outputs, stop.gain, np.float32)
        if self.task.classifies:
            ops += [Affine("logits", (total,)), Softmax(SCORES, ("logits",))]
            return tuple(ops), {"logits.gain": gain, "logits.offset": np.zeros_like(gain)}
        units = {"scores.gain": gain * self.arrays["target.gain"], "scores.offset": self.arrays["target.offset"]}
        return (*ops, Affine(SCORES, (total,))), units

    def _cut(
        self, tail: tuple[Op, ...], extra: Arrays, outputs: tuple[str, ...], labels: Labels, given: set[str]
    ) -> Graph:
        arrays = {**self.arrays, **extra}
        ops = [*(_with_labels(op, labels) for op in self.ops), *tail]
        extents = {INPUT: Extent(self.preprocessing.shape), LABEL: Extent((self.task.outputs,))}
        for op in ops:
            extents[op.output] = op.extent(extents[op.inputs[0]], arrays)
        needed, kept = set(outputs), []
        for op in reversed(ops):
            if op.output in needed and op.output not in given:
                needed = (needed - {op.output}) | set(op.inputs)
                kept.append(op)
        return Graph(tuple(reversed(kept)), tuple(sorted(needed)), outputs, extents, arrays, labels)


def check_mode(mode: str, modes: Iterable[str]) -> None:
    if mode not in modes:
        reason = "This model cannot run in mode" if mode in MODES else "There is no mode"
        hint = " The others need a classifier trained with a local rule." if mode in MODES else ""
        raise OptionError(f"{reason} {mode!r}. Use {' or '.join(modes)}.{hint}")


def _with_labels(op: Op, labels: Labels) -> Op:
    if isinstance(op, AddLabel) and labels != "given":
        return replace(op, inputs=op.inputs[:1], labels=labels)
    return op
