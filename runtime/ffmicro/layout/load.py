"""How much of a core it takes to follow a microphone or a sensor, and whether a board keeps up."""

import math
from dataclasses import dataclass

from ffboards import Board
from ffboards.latency import Span, Work, estimate_ms, estimate_ms_from_instructions
from ffmicro.layout.work import work_of
from ffruntime.base.units import COUNTS, show
from ffruntime.graph.event_settings import settings_of
from ffruntime.graph.network import ONE_PASS, Network

# Instructions, which the tests hold against emulation.
PER_MAC, PER_MAC_WITHOUT_DSP, DENSE_FACTOR = 1.4, 5.1, 2.5
PER_FLOAT_STEP, PER_FLOAT_STEP_WITHOUT_FPU = 28, 350
PER_POINT, PER_POINT_WITHOUT_LONG_MULTIPLY = 8, 30  # a frame of n points takes so many times n log2 n
PER_FEATURE, PER_FEATURE_WITHOUT_FPU = 19, 150


@dataclass(frozen=True)
class Load:
    """For a second in which no window is silent."""

    windows_per_second: float
    instructions_per_second: int | None  # None but for the C library
    silent_instructions_per_second: int | None  # None too for a sensor, which is never silent
    share_range: tuple[float, float]  # of one core's time
    energy_range_mj: tuple[float, float] | None  # while it computes

    @property
    def keeps_up(self) -> bool:
        """Even at the slow end of the estimate."""
        return self.share_range[1] <= 1

    def shortfall(self, board: Board) -> str:
        """The end of a sentence about a model that the board does not keep up with."""
        count = self.instructions_per_second
        need = f"about {show(count, COUNTS)} instructions a second, " if count else ""
        return f"needs {need}up to {self.share_range[1]:.0%} of {board.name}'s time, to keep up with its input"


def windows_per_second(network: Network) -> float | None:
    """None unless the model listens, or slides a window over a sensor whose rate training saw."""
    preprocessing = network.preprocessing
    rate = preprocessing.sound.rate if preprocessing.sound else preprocessing.rate
    if not rate or network.task.horizon or preprocessing.kind not in ("sound", "series", "table"):
        return None
    return rate / settings_of(preprocessing, network.task).hop


def estimate_load(network: Network, board: Board, one_pass: Span | None = None, count: int = 0) -> Load | None:
    """`one_pass` and `count` are a window's milliseconds and instructions, if they are known better than from MACs."""
    if not (windows := windows_per_second(network)):
        return None
    (graph,) = network.segments(ONE_PASS)
    works = work_of(graph.ops, graph)
    one_pass = one_pass or estimate_ms(board, board.engines[0], works)
    silent, loud = _front_end_instructions(network, board, windows)
    if not one_pass or not (front_end := estimate_ms_from_instructions(board, loud)):
        return None
    busy = Span(*(windows * each + more for each, more in zip(one_pass, front_end, strict=True)))
    if board.engines[0] != "ffmicro":
        return _load(board, windows, None, None, busy)
    from_macs = sum(_instructions(work, board) for work in works)
    instructions = loud + windows * (count or from_macs)
    return _load(board, windows, round(instructions), round(silent) or None, busy)


def counted_load(board: Board, windows: float, instructions: float, silent: float | None) -> Load | None:
    """From the instructions between one window and the next."""
    busy = estimate_ms_from_instructions(board, windows * instructions)
    silence = None if silent is None else round(windows * silent)
    return busy and _load(board, windows, round(windows * instructions), silence, busy)


def _load(board: Board, windows: float, instructions: int | None, silent: int | None, busy_ms: Span) -> Load:
    low, high, power = busy_ms.low / 1000, busy_ms.high / 1000, board.milliwatts
    energy = (min(low, 1) * min(power), min(high, 1) * max(power)) if power else None
    return Load(windows, instructions, silent, (low, high), energy)


def _instructions(work: Work, board: Board) -> float:
    if work.precision == "float":
        return work.macs * (PER_FLOAT_STEP if board.fpu else PER_FLOAT_STEP_WITHOUT_FPU)
    return work.macs * (PER_MAC if board.dsp else PER_MAC_WITHOUT_DSP) * (DENSE_FACTOR if work.dense else 1)


def _front_end_instructions(network: Network, board: Board, windows: float) -> tuple[float, float]:
    """A second's, in silence and otherwise. One that centres its clips is taken to be as quick as ours for a frame."""
    if not (sound := network.preprocessing.sound):
        return 0, 0
    per_point = PER_POINT_WITHOUT_LONG_MULTIPLY if board.core == "Cortex-M0+" else PER_POINT
    frames = windows * sound.frames if sound.centred else sound.rate / sound.hop
    transforms = frames * per_point * sound.points * math.log2(sound.points)
    per_feature = PER_FEATURE_WITHOUT_FPU if board.is_microcontroller and not board.fpu else PER_FEATURE
    features = windows * per_feature * sound.frames * sound.bands
    return 0 if sound.centred or sound.keeps_loudness else transforms, transforms + features
