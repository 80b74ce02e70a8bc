"""Latency estimates, fitted to published runs of other networks and checked on runs that the fit never saw.

The model: cycles per MAC = core factor x engine factor x dense factor x float factor, by least squares on logarithms.
Linux boards and microcontrollers are fitted apart. The runs are in runs.csv, each marked `fit` or `check`.
"""

import csv
import functools
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffboards.board import Board


class Work(NamedTuple):
    macs: float
    dense: bool = False  # each weight, or in a depthwise layer each input, is read for one MAC, so memory sets the pace
    precision: str = "int8"


class Span(NamedTuple):
    low: float
    middle: float
    high: float


class StandIn(NamedTuple):
    """The published engines whose speed we assume for one of ours, and how far to each side the range reaches."""

    published: tuple[str, ...]
    faster: float
    slower: float


NETWORKS = {
    "ResNet-8": Work(12_501_632),
    "DS-CNN": Work(2_656_768),
    "autoencoder": Work(264_192, dense=True),
    "MobileNetV1": Work(568_740_352),
}
MARGINS = {"linux": 2.0, "microcontroller": 1.5}
STAND_INS = {
    "litert": StandIn(("ncnn",), MARGINS["linux"], MARGINS["linux"]),
    "onnxruntime": StandIn(("ncnn",), MARGINS["linux"], 3.0),  # it has more overhead on networks this small
    "ffmicro": StandIn(
        ("X-CUBE-AI 7.3", "microTVM + CMSIS-NN"), MARGINS["microcontroller"], MARGINS["microcontroller"]
    ),
    "tflite-micro": StandIn(("TFLite Micro + CMSIS-NN",), MARGINS["microcontroller"], MARGINS["microcontroller"]),
}
SOFT_FLOAT = 3  # assumed: no float run on a core without an FPU is published
# CMSIS-NN's published 3.74 cycles per MAC on a Cortex-M4, over its 1.81 emulated instructions per MAC.
MOST_CYCLES_PER_INSTRUCTION = 3.74 / 1.81
DUAL_ISSUE = ("Cortex-M7",)


@dataclass(frozen=True)
class Run:
    kind: str
    board: str
    core: str
    mhz: float
    engine: str
    network: str
    work: Work
    ms: float
    held_out: bool

    @property
    def estimated_ms(self) -> float:
        return _cycles(self.kind, self.core, self.engine, self.work) / self.mhz / 1000


@dataclass(frozen=True)
class Check:
    """How the method did on held-out runs. An error is the larger of estimate / published and its inverse, less one."""

    runs: int
    in_range: int
    median_error: float  # percent
    worst_error: float


def estimate_ms(board: Board, engine: str, works: Iterable[Work]) -> Span | None:
    """The time on one core. None where no published run has a core like the board's."""
    core, stand_in = board.timed_like or board.core, STAND_INS[engine]
    if core not in _factors(board.kind) or not board.mhz:
        return None
    cycles = 0.0
    for work in works:
        in_software = work.precision == "float" and board.is_microcontroller and not board.fpu
        rates = [_cycles(board.kind, core, other, work._replace(macs=1)) for other in stand_in.published]
        cycles += work.macs * statistics.geometric_mean(rates) * (SOFT_FLOAT if in_software else 1)
    ms = cycles * board.slowdown / board.mhz / 1000
    return Span(ms / stand_in.faster, ms, ms * stand_in.slower)


def estimate_ms_from_instructions(board: Board, instructions: float) -> Span | None:
    """From a core that never stalls, to one that stalls as often as in CMSIS-NN's published run."""
    if not board.mhz:
        return None
    low, high = (0.5 if board.core in DUAL_ISSUE else 1), MOST_CYCLES_PER_INSTRUCTION
    return Span(*(instructions * cycles / board.mhz / 1000 for cycles in (low, math.sqrt(low * high), high)))


def check_method(kind: str) -> Check:
    ratios = [run.estimated_ms / run.ms for run in published_runs() if run.held_out and run.kind == kind]
    factors = [max(ratio, 1 / ratio) for ratio in ratios]
    in_range = sum(factor <= MARGINS[kind] for factor in factors)
    return Check(len(factors), in_range, 100 * (statistics.median(factors) - 1), 100 * (max(factors) - 1))


@functools.cache
def published_runs() -> tuple[Run, ...]:
    with Path(__file__).with_name("runs.csv").open(encoding="utf-8", newline="") as file:
        return tuple(
            Run(
                **{key: row[key] for key in ("kind", "board", "core", "engine", "network")},
                mhz=float(row["mhz"]),
                work=NETWORKS[row["network"]]._replace(precision=row["precision"]),
                ms=float(row["ms"]),
                held_out=row["use"] == "check",
            )
            for row in csv.DictReader(file)
        )


def _traits(kind: str, core: str, engine: str, work: Work) -> list[str]:
    # No two Linux engines are published on one network, so their factors cannot be told apart.
    engines = [engine] if kind == "microcontroller" else []
    return [core, *engines, work.precision, "dense" if work.dense else "convolution"]


def _cycles(kind: str, core: str, engine: str, work: Work) -> float:
    return work.macs * math.prod(_factors(kind)[trait] for trait in _traits(kind, core, engine, work))


@functools.cache
def _factors(kind: str) -> dict[str, float]:
    runs = [run for run in published_runs() if run.kind == kind and not run.held_out]
    traits = [_traits(kind, run.core, run.engine, run.work) for run in runs]
    names = sorted({name for own in traits for name in own})
    present = np.array([[name in own for name in names] for own in traits], float)
    cycles_per_mac = [run.ms * run.mhz * 1000 / run.work.macs for run in runs]
    return dict(
        zip(names, np.exp(np.linalg.lstsq(present, np.log(cycles_per_mac), rcond=None)[0]).tolist(), strict=True)
    )
