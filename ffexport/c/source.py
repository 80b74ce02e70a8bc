"""A network's C source, before any text is made of its constants: programs, constants and arena sizes."""

from collections import Counter

from ffexport.c.schedule import schedule_mode
from ffexport.c.syntax import Constant, string
from ffexport.c.translate import Translator, tensor
from ffruntime.graph.network import INPUT, MODES, Network

INFERENCE, STATS, READOUT = LEVELS = ("inference", "stats", "readout")


class Source:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.schedules = {mode: schedule_mode(network, mode) for mode in network.modes}
        self.arena_bytes = {INFERENCE: max(schedule.arena_bytes for schedule in self.schedules.values())}
        translator = Translator()
        self.functions = [translator.function(_function(mode), schedule) for mode, schedule in self.schedules.items()]
        labels = [string(label) for label in network.task.labels]
        self.description = {
            "input": tensor(network.graph([INPUT]), INPUT),
            "outputs": network.task.outputs,
            "labels": translator.define("labels", "char *const", labels) if labels else "NULL",
            "modes": [_function(mode) if mode in network.modes else "NULL" for mode in MODES],
            "arena_bytes": [self.arena_bytes.get(level, 0) for level in LEVELS],
        }
        self.constants = list(translator.constants.values())
        self.descriptions = [Constant("network", "ffm_network", self.description)]

    def flash_by_layer(self) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for constant in (*self.constants, *self.descriptions):
            sizes[constant.layer] += constant.bytes
        sizes[0] += sum(len(label.encode()) + 1 for label in self.network.task.labels)
        return sizes


def _function(mode: str) -> str:
    return mode.replace("-", "_")
