"""What a network learns on a chip, and where that lies in the arena. learn/learning.h has the matching structs."""

import math
from typing import Any

import numpy as np

from ffmicro.layout.classes import Labelled, Teaching, conditions_bytes
from ffmicro.layout.operations import filter_depth
from ffmicro.layout.schedule import Step, schedule_pass
from ffmicro.layout.syntax import WORD
from ffmicro.layout.translate import Translator
from ffruntime.base.units import round_up
from ffruntime.graph.calibrate import normalised
from ffruntime.graph.network import EARLY_EXIT, INPUT, ONE_PASS, Network
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.linear import Linear
from ffruntime.graph.taught import teaching_tensors
from ffruntime.learn.checks.class_fit import LEAST_STRENGTH, most_telling
from ffruntime.learn.levels import stats
from ffruntime.learn.levels.descent import readouts_of
from ffruntime.learn.memory import READOUT, STATS, can_learn
from ffruntime.learn.samples import FEWEST_GROUPS

TEACH = "teach"
HEADER_BYTES, TALLY_BYTES, CHANNEL_BYTES = 32, 36, 12
MEASURED_CHANNEL_BYTES, COMPARISON_BYTES = 52, 44  # of scratch, in learn/stats.c
LEAST_DECISIVENESS = 0.9  # of that in training: the mean confidence, less the chance that two answers are the same
UNCHECKED = dict.fromkeys(("judged_stage", "centres", "least_strength", "least_decisiveness", "fewest_scenes"), 0)
# Matching a covariance changes weights, which must then be in RAM. So only the first, small layers get it.
TRANSFORMED_BYTES, WIDEST_COVARIANCE = 6144, 32


class Learning:
    """The arena is the programs' tensors, a tally, then the state: a header, and what each level has learned.

    A level's state ends on a whole program unit, so that it goes to flash straight from the arena. A saved state is
    known by a hash of `offsets`. They leave out the room for classes, which follows the header and may differ in size.
    """

    kind = "learning"

    def __init__(
        self, network: Network, inference_bytes: int, program_bytes: int, spare_classes: int = 0, sums: bool = True
    ) -> None:
        """Without `sums`, a classifier learns labels by gradient steps, in the room of the corrections."""
        self.network, self._unit = network, math.lcm(program_bytes, WORD)
        terms = {term for mode in network.modes.values() for stop in mode.exits for term in stop.terms}
        classifies, learns = network.task.classifies, can_learn(network)
        # A regressor's answer may lie in the very shift that `stats` would take out.
        used = network.graph(terms).ops if classifies and learns else ()
        self.convs = [op for layer in network.layers for op in layer.convolutions if op in used]
        self.readouts = {op: n for op, n in readouts_of(network).items() if learns and self._step_scale(op, n)}
        self.covariances = self._choose_covariances()
        self.spare_classes = spare_classes if teaching_tensors(network) else 0
        self.teaching = Teaching(network, spare_classes) if self.spare_classes else None
        self.labelled = Labelled(network, self.readouts) if classifies and self.readouts and sums else None
        parts = [part for part in (self.teaching, self.labelled) if part]
        self._detector = network.detector[-1] if classifies and network.detector else None
        keep = [name for op in self.readouts for name in (op.inputs[0], op.output)]
        keep += [*(name for part in parts for name in part.keep), *(self._detector.inputs if self._detector else ())]
        self.schedule = schedule_pass(network, keep, [op.output for op in self.convs])

        self.offsets: dict[str, int] = {}
        self.base_bytes: dict[str, int] = {}  # by level: the state without any class statistics
        channels = {op.output: CHANNEL_BYTES * len(self._weight(op)) for op in self.convs}
        self._lay_out(STATS, channels | {f"{op.output}.weight": self._weight_bytes(op) for op in self.covariances})
        self._lay_out(READOUT, {op.output: self._correction_bytes(op) for op in self.readouts})
        self.taught_offset = HEADER_BYTES + conditions_bytes(network) * bool(self._detector)
        self.taught_bytes = self.teaching.class_bytes if self.teaching else 0
        taught_end = self.taught_offset + self.spare_classes * self.taught_bytes
        self.class_bytes = round_up(taught_end - HEADER_BYTES, self._unit)
        self.places = {name: offset + self.class_bytes for name, offset in self.offsets.items()}  # in the state
        self.state_bytes = self._state_bytes()

        scratch = max((part.scratch_bytes for part in parts), default=0)
        self.tally_offset = max(inference_bytes, self.schedule.arena_bytes + scratch)
        self.state_offset = self.tally_offset + TALLY_BYTES
        least = self.state_bytes.get(STATS, 0) + self._scratch_bytes()
        self.arena_bytes = {
            level: self.state_offset + max(size, least * (level != TEACH)) for level, size in self.state_bytes.items()
        }

    @property
    def stage_count(self) -> int:
        return len(self.convs) + len(self.covariances)

    def describe(self, translator: Translator) -> dict[str, Any]:
        """The fields of an ffm_learning."""
        steps, arrays = {step.op: step for step in self.schedule.steps}, self.network.parameters
        detector, early = self._detector, self.network.modes.get(EARLY_EXIT)
        stages = [stage for op in self.convs for stage in self._stages(translator, steps[op], op)]
        readouts = [
            {
                "op": translator.describe(steps[op]),
                "features": self.schedule.tensors[op.inputs[0]].offset,
                "scores": self.schedule.tensors[op.output].offset,
                "alone": self._is_alone(number),
                "step_scale": self._step_scale(op, number),
            }
            for op, number in self.readouts.items()
        ]
        return {
            "network": "&network",
            "program": "learning_pass",
            "early_exit": "early_exit" if early and early.labels == "neutral" else "NULL",
            "stage_count": len(stages),
            "readout_count": len(readouts),
            "stages": translator.define("stages", "ffm_stage", stages),
            "readouts": translator.define("readouts", "ffm_readout", readouts),
            "largest_gain": stats.LARGEST_GAIN,
            **(self._check(translator, steps) if self.convs else UNCHECKED),
            "target_gain": translator.define("target_gain", "float", arrays.get("target.gain", ())),
            "target_offset": translator.define("target_offset", "float", arrays.get("target.offset", ())),
            "detector": translator.describe(steps[detector]) if detector else "NULL",
            "detected": self.schedule.tensors[detector.inputs[0]].offset if detector else 0,
            "usual_distance": float(detector.array(arrays, "weights").sum()) if detector else 0.0,
        }

    def describe_classes(self, translator: Translator) -> dict[str, Any]:
        """The fields of an ffm_classes."""
        labelled = teaching = "NULL"
        if self.labelled:
            fields = self.labelled.describe(translator, self.schedule, self._labelled_offset)
            labelled = "&" + translator.define("labelled", "ffm_labelled", fields)
        if self.teaching:
            teaching = "&" + translator.define(
                "teaching", "ffm_teaching", self.teaching.describe(translator, self.schedule)
            )
        return {
            "revision": ["ffm_choose_program"],
            "learning": "&learning",
            "labelled": labelled,
            "teaching": teaching,
            "scratch": self.schedule.arena_bytes,
        }

    @property
    def _labelled_offset(self) -> int:
        """A classifier has either class statistics or corrections, so they share their room."""
        return self.places[next(iter(self.readouts)).output]

    def _state_bytes(self) -> dict[str, int]:
        sizes = {TEACH: round_up(HEADER_BYTES, self._unit)} if self.teaching else {}
        sizes = {level: size + self.class_bytes for level, size in (sizes | self.base_bytes).items()}
        if self.labelled:
            sizes[READOUT] = max(sizes[READOUT], round_up(self._labelled_offset + self.labelled.bytes, self._unit))
        return sizes

    def _check(self, translator: Translator, steps: dict[Any, Step]) -> dict[str, Any]:
        """The fields by which a round of `stats` is judged."""
        op = most_telling(self.network, self.convs)
        so_far = self.convs[: self.convs.index(op) + 1]
        means = op.array(self.network.statistics, "by_class")[:, 0]
        centres = np.rint(127 * means / (np.abs(means).max() + 1e-12)).astype(np.int8)
        share, confidence = self.network.statistics["class.share"], self.network.modes[ONE_PASS].confidence or 1.0
        return {
            "judged_stage": len(so_far) + sum(each in self.covariances for each in so_far) - 1,
            "centres": translator.array(steps[op], "centres", centres),
            "least_strength": LEAST_STRENGTH * float(share @ (means * centres).sum(axis=1)),
            "least_decisiveness": LEAST_DECISIVENESS * (confidence - float(share @ share)),
            "fewest_scenes": FEWEST_GROUPS + 1.0,  # the chip's count is an estimate, and runs a little high
        }

    def _stages(self, translator: Translator, step: Step, op: Conv) -> list[list[str]]:
        arrays = self.network.statistics
        unit = op.array(self.network.parameters, "bias_scale").astype(np.float64)
        moments = np.column_stack([op.array(arrays, "mean") / unit, op.array(arrays, "variance") / unit**2]).tolist()
        stages = [["NULL", translator.define(f"{op.output}.moments", "ffm_moments", moments, step.layer)]]
        if op in self.covariances:
            fields = self._covariance(translator, step, op)
            covariance = translator.define(op.key("covariance"), "ffm_covariance", fields, step.layer)
            stages.insert(0, [f"&{covariance}", "NULL"])
        return [[translator.describe(step), *stage] for stage in stages]

    def _covariance(self, translator: Translator, step: Step, op: Conv) -> dict[str, Any]:
        """The fields of an ffm_covariance."""
        matrix, first = normalised(self.covariances[op]), self.network.layers[step.layer - 1].input == INPUT
        size, ridge, (_, *kernel, channels) = len(matrix), stats.RIDGES[not first], self._weight(op).shape
        return {
            "patch": kernel if size > channels else [1, 1],
            "n": size,
            "matrix": translator.array(step, "covariance_matrix", (matrix + ridge * np.eye(size)).astype(np.float32)),
            "ridge": ridge,
            "floor": np.linalg.eigvalsh(matrix)[0],
            "noise_share": stats.NOISE_SHARE * first,
            "strength": 1.0 if first else stats.RECOLOURING,
        }

    def _choose_covariances(self) -> dict[Conv, np.ndarray]:
        """Of whole patches where those are small, or else of the channels, which are a corner of the same matrix.

        The map mixes channels, so a filter that sees only its group's cannot hold it.
        """
        chosen: dict[Conv, np.ndarray] = {}
        for op in (op for op in self.convs if op.groups == 1):
            matrix, channels = self.network.statistics.get(op.key("covariance"), ()), self._weight(op).shape[-1]
            size = len(matrix) if len(matrix) <= WIDEST_COVARIANCE else channels
            if 1 < size <= WIDEST_COVARIANCE and sum(map(self._weight_bytes, [*chosen, op])) <= TRANSFORMED_BYTES:
                chosen[op] = np.asarray(matrix)[:size, :size]
        return chosen

    def _lay_out(self, level: str, sizes: dict[str, int]) -> None:
        end = max(self.base_bytes.values(), default=HEADER_BYTES)
        for name, size in sizes.items():
            self.offsets[name], end = end, end + size
        if sizes:
            self.base_bytes[level] = round_up(end, self._unit)

    def _weight(self, op: Conv | Linear) -> np.ndarray:
        return op.array(self.network.parameters, "weight")

    def _weight_bytes(self, op: Conv) -> int:
        return round_up(len(self._weight(op)), 2) * filter_depth(op, self.network.parameters)

    def _correction_bytes(self, op: Linear) -> int:
        outputs, inputs = self._weight(op).shape
        return WORD * (2 + inputs + outputs) + round_up(2 * inputs * outputs, WORD)

    def _scratch_bytes(self) -> int:
        """For the hungriest stage of `stats`."""
        shared = COMPARISON_BYTES + WORD * self.network.task.outputs
        moments = [shared + MEASURED_CHANNEL_BYTES * len(self._weight(op)) for op in self.convs]
        matrices = [WORD * (3 * m.size + 5 * len(m) + self._weight(op)[0].size) for op, m in self.covariances.items()]
        return max(moments + matrices, default=0)

    def _is_alone(self, number: int) -> bool:
        """A layer's readout learns by itself, unless the layer's loss is on goodness: then it is a term of the head."""
        layer = self.network.layers[number - 1]
        return layer.loss is not None and layer.loss.on != layer.readouts.get("goodness")

    def _step_scale(self, op: Linear, number: int) -> float:
        """The terms of a head correct one error between them. 0 is for a readout that has no loss to learn from."""
        (stop,) = self.network.modes[ONE_PASS].exits
        return 1.0 if self._is_alone(number) else (op.output in stop.terms) / (stop.gain * len(stop.terms))
