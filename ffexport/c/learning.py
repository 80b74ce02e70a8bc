"""What a network learns on a chip, and where that lies in the arena. ffmicro/learning.h has the matching structs."""

from dataclasses import replace
from typing import Any

import numpy as np

from ffexport.c.schedule import Schedule
from ffexport.c.syntax import WORD, round_up
from ffexport.c.translate import Translator
from ffruntime.graph.network import ONE_PASS, Network, tensor_name
from ffruntime.graph.ops import Conv, Linear
from ffruntime.learn.memory import READOUT, STATS

HEADER_BYTES, TALLY_BYTES, CHANNEL_BYTES, MOMENTS_BYTES = 28, 28, 12, 8


class Learning:
    """The arena is the programs' tensors, a tally, then the state: a header, channels, and the readouts' corrections.

    Each level's state ends on a whole program unit, so that it goes to flash straight from the arena.
    """

    def __init__(self, network: Network, inference_bytes: int, program_bytes: int) -> None:
        self.network = network
        terms = {term for mode in network.modes.values() for stop in mode.exits for term in stop.terms}
        (one_pass,) = network.segments(ONE_PASS)
        used = network.graph(terms, one_pass.labels).ops
        scores = {tensor_name(number, "scores") for number in range(1, len(network.layers) + 1)}
        self.readouts = [op for op in used if isinstance(op, Linear) and op.output in scores and self._pace(op)]
        # A regressor's answer may lie in the very shift that `stats` would take out.
        self.convs = [op for op in used if isinstance(op, Conv) and network.task.classifies]
        needed = network.graph([op.output for op in (*self.convs, *self.readouts)], one_pass.labels).ops
        graph = replace(one_pass, ops=(*needed, *(op for op in one_pass.ops if op not in needed)))
        keep = [name for op in self.readouts for name in (op.inputs[0], op.output)]
        self.schedule = Schedule(network, [graph], network.modes[ONE_PASS].exits, keep)

        self.offsets: dict[str, int] = {}  # in the state
        self.state_bytes: dict[str, int] = {}  # by level
        widths = [graph.extents[op.output].shape[-1] for op in self.convs]
        self._lay_out(
            STATS,
            {op.output: CHANNEL_BYTES * width for op, width in zip(self.convs, widths, strict=True)},
            program_bytes,
        )
        self._lay_out(READOUT, {op.output: self._correction_bytes(op) for op in self.readouts}, program_bytes)
        self.channel_bytes = CHANNEL_BYTES * sum(widths)
        self.tally_offset = max(inference_bytes, self.schedule.arena_bytes)
        self.copy_offset = self.tally_offset + TALLY_BYTES + MOMENTS_BYTES * max(widths, default=0)
        self.state_offset = self.copy_offset + self.channel_bytes

    def describe(self, translator: Translator) -> dict[str, Any]:
        """The fields of an ffm_learning."""
        steps, tensors, arrays = (
            {step.op: step for step in self.schedule.steps},
            self.schedule.tensors,
            self.network.arrays,
        )
        stages = []
        for op in self.convs:
            unit = op.array(arrays, "bias_scale").astype(np.float64)
            moments = np.column_stack([op.array(arrays, "mean") / unit, op.array(arrays, "variance") / unit**2])
            name = translator.define(f"{op.output}.trained", "ffm_moments", moments.tolist(), steps[op].layer)
            stages.append([translator.describe(steps[op]), name])
        readouts = [
            [
                translator.describe(steps[op]),
                tensors[op.inputs[0]].offset,
                tensors[op.output].offset,
                self._is_alone(op),
                self._pace(op),
            ]
            for op in self.readouts
        ]
        units = {name: arrays[name].tolist() for name in ("target.gain", "target.offset") if name in arrays}
        return {
            "network": "&network",
            "program": "learning_pass",
            "stage_count": len(stages),
            "readout_count": len(readouts),
            "stages": translator.define("stages", "ffm_stage", stages),
            "readouts": translator.define("readouts", "ffm_readout", readouts),
            "copy_offset": self.copy_offset,
            "channel_bytes": self.channel_bytes,
            "target_gain": translator.define("target_gain", "float", units.get("target.gain", [])),
            "target_offset": translator.define("target_offset", "float", units.get("target.offset", [])),
        }

    def _lay_out(self, level: str, sizes: dict[str, int], program_bytes: int) -> None:
        end = max(self.state_bytes.values(), default=HEADER_BYTES)
        for name, size in sizes.items():
            self.offsets[name], end = end, end + size
        if sizes:
            self.state_bytes[level] = round_up(end, int(np.lcm(program_bytes, WORD)))

    def _correction_bytes(self, op: Linear) -> int:
        outputs, inputs = op.array(self.network.arrays, "weight").shape
        return WORD * (1 + inputs + outputs) + round_up(2 * inputs * outputs, WORD)

    def _is_alone(self, op: Linear) -> bool:
        """A readout learns by itself, unless its layer's loss is on goodness: then it is a term of the head."""
        (layer,) = (layer for layer in self.network.layers if op in layer.ops)
        return layer.loss is not None and not layer.loss.on.endswith(".goodness")

    def _pace(self, op: Linear) -> float:
        """The terms of a head correct one error between them. 0 is for a readout that has no loss to learn from."""
        (stop,) = self.network.modes[ONE_PASS].exits
        return 1.0 if self._is_alone(op) else (op.output in stop.terms) / (stop.gain * len(stop.terms))
