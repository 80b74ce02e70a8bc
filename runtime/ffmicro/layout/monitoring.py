"""Where an anomaly model keeps a new normal on a chip. See learn/normal.h."""

import math
from typing import Any

from ffmicro.layout.learning import HEADER_BYTES, TALLY_BYTES
from ffmicro.layout.schedule import schedule_pass
from ffmicro.layout.syntax import WORD
from ffmicro.layout.translate import Translator
from ffruntime.anomaly.normal import WHITENED, lowest_threshold
from ffruntime.base.units import round_up
from ffruntime.graph.network import ANOMALY, Network
from ffruntime.learn.memory import STATS

LIMIT_BYTES = 2 * WORD


class Monitoring:
    """The arena is the program's tensors, the tally and the sums of a round, then the state."""

    kind = "normal"
    fewest = 15  # samples in a round, of which a third set the threshold

    def __init__(self, network: Network, inference_bytes: int, program_bytes: int) -> None:
        self.network, self.schedule = network, schedule_pass(network, [WHITENED])
        vector = WORD * network.extents[WHITENED].size
        self.tally_offset = max(inference_bytes, self.schedule.arena_bytes)
        self.state_offset = self.tally_offset + TALLY_BYTES + 2 * (vector + WORD)
        self.offsets = {"limits": HEADER_BYTES, "learned": HEADER_BYTES + LIMIT_BYTES}  # within the state
        self.state_bytes = {STATS: round_up(self.offsets["learned"] + 2 * vector, math.lcm(program_bytes, WORD))}
        self.arena_bytes = {STATS: self.state_offset + self.state_bytes[STATS]}

    def describe(self, translator: Translator) -> dict[str, Any]:
        """The fields of an ffm_normal."""
        return {
            "network": "&network",
            "program": "learning_pass",
            "distance": translator.describe(next(step for step in self.schedule.steps if step.op.output == ANOMALY)),
            "features": self.schedule.tensors[WHITENED].offset,
            "round": self.tally_offset + TALLY_BYTES,
            "lowest": lowest_threshold(self.network),
            "fewest": self.fewest,
        }
