"""Operations as the kernels' structs and calls, and schedules as C functions."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ffmicro.layout.schedule import Buffer, Schedule, Step, filter_depth
from ffmicro.layout.syntax import ELEMENTS, Constant, Value, initializer, round_up
from ffruntime.graph.network import INPUT, Graph
from ffruntime.graph.ops.add_label import AddLabel
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.goodness import Goodness
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.ops.normalize import Normalize
from ffruntime.graph.ops.sum import Sum

CORRECTION_STEPS = 2048  # to a readout's largest weight; its int16 correction can then be 16 times that weight


class Translator:
    """Collects the constants that the programs need. What several programs share is defined once."""

    def __init__(self, learned: Mapping[str, int]) -> None:
        """`learned` gives, by an operation's output, where the state holds what it has learned."""
        self.learned = learned
        self.constants: dict[str, Constant] = {}

    def function(self, name: str, schedule: Schedule) -> str:
        lines = ["uint8_t *const work = model->work;"]
        for segment in schedule.segments:
            before, each, after = ([self._call(step) for step in phase] for phase in segment.phases)
            loop = [f"for (int32_t label = 0; label < {schedule.labels}; label++) {{", *_indented(each), "}"]
            scores = [step for phase in segment.phases for step in phase][-1].output
            answer = f"ffm_answer(model, {_address(scores)}, {segment.stop.layer}, result)"
            early = f"if ({answer} >= {initializer(float(segment.stop.threshold))}) return"
            lines += [
                *before,
                *(loop if each else []),
                *after,
                f"{answer if segment is schedule.segments[-1] else early};",
            ]
        head = f"static void {name}(ffm_model *model, const void *input, ffm_result *result) {{"
        return "\n".join([head, *_indented(lines), "}"])

    def define(self, name: str, kind: str, value: Value, layer: int = 0) -> str:
        """The name of a constant with this value: `name` itself, unless that holds something else."""
        if not len(value):
            return "NULL"
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        while name in self.constants and not _same(self.constants[name].value, value):
            name += "_"
        self.constants.setdefault(name, Constant(name, kind, value, layer))
        return name

    def array(self, step: Step, role: str, values: np.ndarray) -> str:
        return self.define(f"{_name(step)}_{role}", ELEMENTS[values.dtype.name], values, step.layer)

    def describe(self, step: Step) -> str:
        """A pointer to the struct that tells a kernel what to do."""
        op, graph = step.op, step.graph
        own = self._fields(step)
        fields = {"input": tensor(graph, op.inputs[0]), "output": tensor(graph, op.output)}
        if isinstance(op, Goodness):  # one label's row
            fields["output"]["channels"] = op.groups
        elif isinstance(op, Conv) and op.flatten:
            fields["input"] |= {"height": 1, "width": 1, "channels": op.array(graph.parameters, "weight").shape[-1]}
        return "&" + self.define(_name(step), f"ffm_{op.kind if own else 'plain'}_op", fields | own, step.layer)

    def _call(self, step: Step) -> str:
        op, looped = step.op, any(step.graph.extents[name].rows > 1 for name in (*step.op.inputs, step.op.output))
        inputs = [_address(buffer, looped) for buffer in step.inputs]
        arguments = [self.describe(step), inputs[0], _address(step.output, looped)]
        if isinstance(op, Conv | Linear):
            arguments = ["model", *arguments, *([_address(step.scratch)] if step.scratch else [])]
        elif isinstance(op, AddLabel):
            arguments.append("label" if looped else "0")
        elif isinstance(op, Sum):
            arguments[1] = f"(const void *[]){{{', '.join(inputs)}}}"
        return f"ffm_{op.kind}({', '.join(arguments)});"

    def _fields(self, step: Step) -> dict[str, Any]:
        op, arrays = step.op, step.graph.parameters

        def floats(role: str) -> str:
            return self.array(step, role, op.array(arrays, role).astype(np.float32))

        if isinstance(op, Conv):
            return self._conv_fields(step, op)
        if isinstance(op, AddLabel):
            return {"pool": _pair(op.pool), "table": floats("neutral" if op.labels == "neutral" else "table")}
        if isinstance(op, Affine):
            return {"period": op.array(arrays, "gain").size, "gain": floats("gain"), "offset": floats("offset")}
        if isinstance(op, Normalize):
            return {"relu": op.relu}
        if isinstance(op, Linear):
            weights = np.column_stack([op.array(arrays, "weight"), op.array(arrays, "bias")]).astype(np.float32)
            unit = max(float(np.abs(weights[:, :-1]).max()), 1e-6) / CORRECTION_STEPS
            return {
                "weights": self.array(step, "weights", weights),
                "learned": self.learned.get(op.output, 0),
                "step": unit,
            }
        if isinstance(op, Sum):
            terms = [tensor(step.graph, name) for name in op.inputs]
            return {"count": len(terms), "terms": self.define(f"{_name(step)}_terms", "ffm_tensor", terms, step.layer)}
        return {}

    def _conv_fields(self, step: Step, op: Conv) -> dict[str, Any]:
        arrays, depth = step.graph.parameters, filter_depth(op, step.graph.parameters)
        weight = op.array(arrays, "weight")
        padded = np.zeros((round_up(len(weight), 2), depth), np.int8)
        padded[: len(weight), : weight[0].size] = weight.reshape(len(weight), -1)
        channels = np.column_stack(
            [op.array(arrays, "bias"), *op.fixed_point(arrays, step.graph.quantization)]
        ).tolist()
        return {
            "kernel": _pair(weight.shape[1:3]),
            "padding": _pair(op.padding),
            "stride": _pair(op.stride),
            "pool": _pair(op.pool),
            "depth": depth,
            "lowest": step.graph.quantization[op.output].limits(op.bounds)[0],
            "weights": self.array(step, "weights", padded.reshape(-1, 2, depth).transpose(0, 2, 1)),
            "channels": self.define(f"{_name(step)}_channels", "ffm_channel", channels, step.layer),
            "learned": self.learned.get(op.output, 0),
            "learned_weights": self.learned.get(f"{op.output}.weight", 0),
        }


def tensor(graph: Graph, name: str) -> dict[str, Any]:
    height, width, channels = (1, 1, *graph.extents[name].shape)[-3:]
    stored = {"type": "FFM_FLOAT", "height": height, "width": width, "channels": channels, "zero": 0, "scale": 1.0}
    if graph.is_quantized(name):
        kind, shift = ("FFM_UINT8", 128) if name == INPUT else ("FFM_INT8", 0)
        zero, scale = graph.quantization[name].zero_point + shift, graph.quantization[name].scale
        stored |= {"type": kind, "zero": zero, "scale": scale}
    return stored


def _name(step: Step) -> str:
    """Every constant's name starts with its layer, those of an exit too."""
    return f"layer{step.layer}_{step.op.output.removeprefix(f'layer{step.layer}.')}"


def _address(buffer: Buffer | None, looped: bool = False) -> str:
    if buffer is None:
        return "input"
    return f"work + {buffer.offset}" + (f" + {buffer.stride} * label" if looped and buffer.stride else "")


def _pair(values: tuple[int, ...]) -> dict[str, int]:
    return {"y": values[0], "x": values[1]}


def _same(a: Value, b: Value) -> bool:
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
