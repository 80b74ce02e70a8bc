"""The loop over a schedule's strips, as C. kernels/strips.h has the matching structs."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

from ffmicro.layout.schedule import Buffer, Schedule, Step
from ffmicro.layout.strips import SUMMARIES, Band, Strips

if TYPE_CHECKING:
    from ffmicro.layout.translate import Translator

ABSENT = Band(0, 0, 0, 0)


def strip_loop(schedule: Schedule, translator: "Translator", address: Callable[[Buffer | None], str]) -> list[str]:
    if not schedule.strip_steps:
        return []
    lines = [f"for (ffm_strip strip = {{.number = 0}}; strip.number < {schedule.strips.count}; strip.number++) {{"]
    for step in schedule.strip_steps:
        maps = {**dict(zip(("input", "other"), step.inputs, strict=False)), "output": step.output}
        op = translator.describe(step)
        strips = translator.define(
            f"{step.op.kind}_strips", "ffm_strips", _fields(step, op, schedule.strips), step.layer
        )
        arguments = step.kernel.arguments.format(
            op=op if isinstance(step.op, SUMMARIES) else f"&strip.op.{step.kernel.struct}",
            input="strip.input",
            inputs=", ".join(f"strip.{role}" for role in maps if role != "output"),
            output="strip.output",
            scratch=address(step.scratch),
        )
        lines += [
            "    " + ", ".join(f"strip.{role} = {address(buffer)}" for role, buffer in maps.items()) + ";",
            f"    if (ffm_next_strip(&{strips}, &strip)) ffm_{step.kernel.name}({arguments});",
        ]
    return [*lines, "}"]


def _fields(step: Step, op: str, strips: Strips) -> dict[str, object]:
    """Of an ffm_strips."""
    first, other, *_ = (*(strips.bands[name] for name in step.op.inputs), ABSENT)
    bands = {"input": first, "other": other, "output": strips.bands[step.op.output]}
    fields = {"op": op, "op_bytes": f"sizeof(ffm_{step.kernel.struct}_op)", **strips.reaches[step.op]._asdict()}
    return fields | {role: asdict(band) for role, band in bands.items()}
