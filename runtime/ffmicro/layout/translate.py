"""Schedules as C functions, and the constants that their kernels read."""

import re
from collections.abc import Mapping
from itertools import count

import numpy as np

from ffmicro.layout.operations import Learned, Structs, tensor
from ffmicro.layout.schedule import Buffer, Schedule, Step
from ffmicro.layout.strip_loop import strip_loop
from ffmicro.layout.syntax import ELEMENTS, Constant, Value, initializer
from ffruntime.graph.network import ANOMALY


class Translator:
    """Collects the constants that the programs need. What several programs share is defined once."""

    def __init__(self, learned: Mapping[str, int], recalls: bool = False) -> None:
        """`learned` gives, by an operation's output, where the state holds what it has learned.

        With `recalls`, the state also holds the conditions that `stats` has met, which are then known.
        """
        self.learned, self.recalls = learned, recalls
        self.constants: dict[str, Constant] = {}

    def function(self, name: str, schedule: Schedule) -> str:
        lines = ["uint8_t *const work = model->work;", *strip_loop(schedule, self, _address)]
        for segment in schedule.segments:
            before, each, after = ([line for step in phase for line in self._lines(step)] for phase in segment.phases)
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
        """The name of a constant with this value: `name` after its layer, and a number if that holds something else."""
        if not len(value):
            return "NULL"
        stem = f"layer{layer}_{re.sub('[^A-Za-z0-9]+', '_', name)}" if layer else name
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name not in self.constants or _holds(self.constants[name], kind, value))
        self.constants.setdefault(name, Constant(name, kind, value, layer))
        return name

    def array(self, step: Step, role: str, values: np.ndarray) -> str:
        return self.define(f"{step.op.kind}_{role}", ELEMENTS[values.dtype.name], values, step.layer)

    def describe(self, step: Step) -> str:
        """A pointer to the struct that tells a kernel what to do."""
        op, kernel = step.op, step.kernel
        fields = {"input": tensor(step.graph, op.inputs[0]), "output": tensor(step.graph, op.output)}
        fields |= {role: self._field(step, role, value) for role, value in kernel.fields.items()}
        return "&" + self.define(op.kind, f"ffm_{kernel.struct}_op", fields, step.layer)

    def _field(self, step: Step, role: str, value: Value) -> Value:
        if isinstance(value, np.ndarray):
            return self.array(step, role, value)
        if isinstance(value, Structs):
            return self.define(f"{step.op.kind}_{role}", value.type, value.values, step.layer)
        return self.learned.get(value.key, 0) if isinstance(value, Learned) else value

    def _lines(self, step: Step) -> list[str]:
        judged = [f"ffm_judge({_address(step.output)}, result);"] if step.op.output == ANOMALY else []
        if judged and self.recalls:
            judged.append(f"ffm_recall(model, {self.describe(step)}, {_address(step.inputs[0])}, result);")
        return [self._call(step), *judged]

    def _call(self, step: Step) -> str:
        looped = any(step.graph.extents[name].rows > 1 for name in (*step.op.inputs, step.op.output))
        inputs = [_address(buffer, looped) for buffer in step.inputs]
        arguments = step.kernel.arguments.format(
            op=self.describe(step),
            input=inputs[0],
            inputs=", ".join(inputs),
            output=_address(step.output, looped),
            scratch=_address(step.scratch),
            label="label" if looped else "0",
        )
        return f"ffm_{step.kernel.name}({arguments});"


def _address(buffer: Buffer | None, looped: bool = False) -> str:
    if buffer is None:
        return "input"
    return f"work + {buffer.offset}" + (f" + {buffer.stride} * label" if looped and buffer.stride else "")


def _holds(constant: Constant, kind: str, value: Value) -> bool:
    if constant.type != kind:
        return False
    return np.array_equal(constant.value, value) if isinstance(value, np.ndarray) else constant.value == value


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
