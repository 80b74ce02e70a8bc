"""What a profile holds. The field names are the keys of report.json and of `ffprofile --json`."""

from dataclasses import dataclass, field
from typing import Literal

from ffboards import Board
from ffboards.latency import Check, Span
from ffmicro.layout.load import Load
from ffruntime.measure.latency import Measurement

Basis = Literal["measured", "emulated", "estimated"]
FIGURES = ("flash_bytes", "ram_bytes", "training_ram_bytes", "latency_ms", "energy_range_mj")


def within(used: int, free: int | None) -> bool:
    return free is None or used <= free


@dataclass(frozen=True)
class Latency:
    """An estimate's range and its middle, or a measurement's median (twice) and 99th percentile."""

    low_ms: float
    ms: float
    high_ms: float
    basis: Basis = "estimated"

    @classmethod
    def estimated(cls, span: Span | None) -> "Latency | None":
        return cls(*span) if span else None


@dataclass(frozen=True)
class LayerCost:
    """One layer on one board."""

    flash_bytes: int
    ram_bytes: int
    learning_ram_bytes: dict[str, int]  # by level
    latency: Latency | None
    instructions: int | None = None
    stack_bytes: int | None = None


@dataclass(frozen=True)
class Learning:
    ram_bytes: int  # inference included
    fits: bool


@dataclass(frozen=True, kw_only=True)
class Target:
    """The model on one board. Latency and energy are those of one pass on `engine`."""

    flash_bytes: int
    ram_bytes: int
    training_ram_bytes: int | None  # of the most demanding level that fits
    fits: bool  # for inference: in flash, in RAM and, if it has a `load`, in time
    latency_ms: float | None
    latency_range_ms: tuple[float, float] | None
    energy_range_mj: tuple[float, float] | None
    instructions: int | None = None
    instructions_per_second: int | None = None
    load: Load | None = None  # of a model that listens or reads a sensor
    basis: Basis = "estimated"  # the best evidence that any figure has; `bases` has that of each
    bases: dict[str, Basis] = field(default_factory=lambda: dict.fromkeys(FIGURES, "estimated"))
    engine: str
    modes: dict[str, dict[str, Latency]]  # by mode, then by engine
    learning: dict[str, Learning]  # by level
    layers: tuple[LayerCost, ...]
    measurements: tuple[Measurement, ...] = ()
    board: Board

    @property
    def fits_memory(self) -> bool:
        board = self.board
        return within(self.flash_bytes, board.free_flash_bytes) and within(self.ram_bytes, board.free_ram_bytes)


@dataclass(frozen=True)
class LayerShape:
    """One layer, whatever the board. MACs and weights are those that one pass uses."""

    description: str
    output: tuple[int, ...]
    macs: int
    weight_bytes: int
    activation_bytes: int  # of its output


@dataclass(frozen=True)
class ModeCost:
    """On the validation data, before quantising."""

    mean_macs: float
    error: float  # percent, or RMSE
    exits: dict[int, float]  # the share of samples that stop after each layer
    curve: tuple[tuple[float, float], ...]  # mean MACs and error, from eager to cautious thresholds


@dataclass(frozen=True)
class HeldOut:
    """One pass on test data, which chose nothing."""

    error: float  # percent, or RMSE
    precision: str
    persistence_error: float | None = None


@dataclass(frozen=True)
class Profile:
    title: str
    input: tuple[int, ...]
    precision: str
    classifies: bool
    macs: int
    weight_bytes: int
    layers: tuple[LayerShape, ...]
    modes: dict[str, ModeCost]
    targets: dict[str, Target]
    estimate_check: dict[str, Check]  # by kind of board
    test: HeldOut | None = None
    persistence_error: float | None = None  # of repeating the last value, on a forecaster's validation data
