"""A network's C source, before any text is made of its constants: programs, constants and arena sizes."""

import hashlib
from collections import Counter
from collections.abc import Collection

import numpy as np

from ffboards import Board
from ffboards.board import Slots
from ffmicro.layout.forecasting import STREAM, Forecasting
from ffmicro.layout.learning import TEACH, Learning
from ffmicro.layout.listening import Listening
from ffmicro.layout.monitoring import Monitoring
from ffmicro.layout.operations import tensor
from ffmicro.layout.schedule import schedule_mode
from ffmicro.layout.syntax import Constant, round_up, string, utf8
from ffmicro.layout.translate import Translator
from ffruntime.graph.network import INPUT, MODES, Network
from ffruntime.learn.memory import READOUT, STATS

INFERENCE = "inference"
LEVELS = (INFERENCE, STATS, READOUT, STREAM, TEACH)
SPARE_CLASSES = 4


class Source:
    def __init__(self, network: Network, board: Board, learns: bool = True) -> None:
        self.network, self.board = network, board
        self.schedules = {mode: schedule_mode(network, mode) for mode in network.modes}
        self.arena_bytes = {INFERENCE: max(schedule.arena_bytes for schedule in self.schedules.values())}
        self.programs = {_function(mode): schedule for mode, schedule in self.schedules.items()}
        self.learning = self._learner() if learns else None
        levelled = self.learning if isinstance(self.learning, Learning) else None
        self.spare_classes = levelled.spare_classes if levelled else 0
        self.keeps_classes = bool(levelled and network.task.classifies)
        translator = Translator(levelled.places if levelled else {}, recalls=self.keeps_classes)
        if self.learning:
            self.programs["learning_pass"] = self.learning.schedule
            for level, size in self.learning.arena_bytes.items():  # a save reads on to the end of a program unit
                written = round_up(self.learning.state_bytes[level], board.program_bytes)
                self.arena_bytes[level] = max(size, self.learning.state_offset + written)
        self.functions = [translator.function(name, schedule) for name, schedule in self.programs.items()]
        self._labels = translator.define("labels", "char *const", [string(label) for label in network.task.labels])
        self._learning = self.learning.describe(translator) if self.learning else {}
        self._classes = levelled.describe_classes(translator) if levelled and self.keeps_classes else {}
        self.constants = list(translator.constants.values())
        self.listening = Listening.of(network, self.spare_classes)

    def _learner(self) -> Forecasting | Monitoring | Learning | None:
        network, board, inference = self.network, self.board, self.arena_bytes[INFERENCE]
        unit = board.state_unit_bytes or board.program_bytes
        if network.task.horizon:
            return Forecasting(network, inference, unit)
        if network.task.detects_anomalies:
            return Monitoring(network, inference, unit)
        # Where sectors differ in size, the default takes no room that would move the slots to larger ones.
        for spare in range(SPARE_CLASSES, -1, -1) if board.spare_classes < 0 else [board.spare_classes]:
            learning = Learning(network, inference, unit, spare)
            sizes = (max(each.values(), default=1) for each in (learning.base_bytes, learning.state_bytes))
            if len({place and place.offset for place in map(board.slots_for, sizes)}) == 1:
                break
        else:
            if not network.detector:  # it is from version 0.1, so its slots may hold a state and must stay
                learning = Learning(network, inference, unit, sums=False)
        return learning if learning.state_bytes else None

    def slots(self, levels: Collection[str]) -> Slots | None:
        states = self.learning.state_bytes if self.learning else {}
        return self.board.slots_for(max((states[level] for level in levels), default=0))

    def descriptions(self, levels: Collection[str], model_id: str) -> list[Constant]:
        """The structs that tie the rest together, for a library that offers these levels of learning."""
        network, learning = self.network, self.learning
        fields = {
            "input": tensor(network.graph([INPUT]), INPUT),
            "outputs": network.task.outputs,
            "labels": self._labels,
            "modes": [_function(mode) if mode in network.modes else "NULL" for mode in MODES],
            "arena_bytes": [self.arena_bytes[level] if level in (INFERENCE, *levels) else 0 for level in LEVELS],
            "tally_offset": learning.tally_offset if learning else 0,
            "state_offset": learning.state_offset if learning else 0,
            "state_bytes": [learning.state_bytes.get(level, 0) if learning else 0 for level in LEVELS],
            **{name: getattr(learning, name, 0) for name in ("spare_classes", "taught_offset", "taught_bytes")},
        }
        described = [Constant("network", "ffm_network", fields), *(self.listening.describe() if self.listening else ())]
        if learning and (place := self.slots(levels)):
            digest = hashlib.sha256(utf8(f"{model_id} {learning.offsets}")).digest()
            base = learning.base_bytes if isinstance(learning, Learning) else learning.state_bytes
            slots = {
                "network": "&network",
                "model": [f"{word:#010x}u" for word in np.frombuffer(digest[:8], "<u4")],
                "slot_bytes": place.slot_bytes,
                "erase_bytes": place.erase_bytes,
                "program_bytes": self.board.program_bytes,
                "whole_bytes": round_up(max((base.get(level, 0) for level in levels), default=0), place.erase_bytes),
                "class_bytes": getattr(learning, "class_bytes", 0),
                "revision": "&classes.revision" if self._classes else "NULL",
            }
            described += [
                Constant(learning.kind, f"ffm_{learning.kind}", self._learning),
                *([Constant("classes", "ffm_classes", self._classes)] if self._classes else []),
                Constant("slots", "ffm_slots", slots),
            ]
        return described

    def flash_by_layer(self) -> Counter[int]:
        sizes = Counter({0: sum(len(utf8(label)) + 1 for label in self.network.task.labels)})
        for constant in (*self.constants, *self.descriptions((), "")):
            sizes[constant.layer] += constant.bytes
        return sizes


def _function(mode: str) -> str:
    return mode.replace("-", "_")
