"""Better evidence in place of estimates: a run in the emulator, or a measurement on the board."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ffboards import Board, board_names, load_board
from ffboards.latency import Span, estimate_ms_from_instructions
from ffexport.profile.record import Latency, Target
from ffexport.profile.target import fitting, timing, with_load
from ffexport.writers.c import Emulation
from ffmicro.layout.load import counted_load, estimate_load
from ffruntime.base.records import from_plain
from ffruntime.errors import DataError
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.measure import latency as measure
from ffruntime.measure.latency import Measurement

log = logging.getLogger("ffedge")


def with_emulation(target: Target, network: Network, run: Emulation) -> Target:
    """Latency stays an estimate, but from instructions and no longer from MACs."""

    def latency(instructions: int) -> Latency | None:
        return Latency.estimated(estimate_ms_from_instructions(target.board, instructions))

    modes = {
        mode: engines | ({target.engine: own} if (own := latency(run.instructions[mode])) else {})
        for mode, engines in target.modes.items()
    }
    layers = tuple(
        replace(cost, **vars(layer), latency=latency(layer.instructions))
        for cost, layer in zip(target.layers, run.layers, strict=True)
    )
    target = replace(
        target,
        flash_bytes=run.flash_bytes,
        ram_bytes=run.ram_bytes,
        **timing(modes[ONE_PASS].get(target.engine), target.board),
        instructions=run.instructions[ONE_PASS],
        basis="emulated",
        bases=target.bases | {"flash_bytes": "emulated", "ram_bytes": "emulated", "instructions": "emulated"},
        modes=modes,
        layers=layers,
    )
    if target.load and run.hop:
        silent = run.hop.silent_instructions if target.load.silent_instructions_per_second else None
        load = counted_load(target.board, target.load.windows_per_second, run.hop.instructions, silent)
        return with_load(target, load, "emulated")
    one_pass = estimate_ms_from_instructions(target.board, run.instructions[ONE_PASS])
    return with_load(target, estimate_load(network, target.board, one_pass, run.instructions[ONE_PASS]), "estimated")


def with_measurement(target: Target, network: Network, record: Measurement) -> Target:
    """The record's engine becomes the target's. Energy stays the estimate that it was."""
    modes = {mode: engines | {record.engine: _measured(record.modes[mode])} for mode, engines in target.modes.items()}
    layers = tuple(
        replace(cost, latency=_measured(own)) for cost, own in zip(target.layers, record.layers, strict=True)
    )
    one_pass, correction = record.modes[ONE_PASS], record.peak_rss_bytes - target.ram_bytes
    learning = {level: own.ram_bytes + correction for level, own in target.learning.items()}
    target = replace(
        target,
        **fitting(target.flash_bytes, record.peak_rss_bytes, learning, target.board),
        latency_ms=one_pass.median_ms,
        latency_range_ms=(one_pass.median_ms, one_pass.p99_ms),
        basis="measured",
        bases=target.bases | {"ram_bytes": "measured", "latency_ms": "measured"},
        engine=record.engine,
        modes=modes,
        layers=layers,
        measurements=(*target.measurements, record),
    )
    window_ms = Span(one_pass.median_ms, one_pass.median_ms, one_pass.p99_ms)
    return with_load(target, estimate_load(network, target.board, window_ms), "estimated")


def read_measurement(path: Path, network: Network, model_id: str) -> Measurement:
    fix = "Record it on the board, in a new file: `python BUNDLE profile --json > measured.json`."
    try:
        record = from_plain(Measurement, json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not a record of `ffrun profile`: {error}.\n{fix}") from None
    if (record.model_id, len(record.layers), set(record.modes)) != (model_id, len(network.layers), set(network.modes)):
        raise DataError(f"{path} is about another model, or another --precision. Export this one first.\n{fix}")
    return record


def board_measured(record: Measurement, boards: Sequence[Board]) -> Board:
    """The bundle's target, if that is what it ran on. A laptop's timings must not pass for a Raspberry Pi's."""
    known = {board.name: board for board in (*map(load_board, board_names()), *boards)}
    board = known.get(record.target)
    if board and not board.is_microcontroller and board.machine in record.machine:
        return board
    log.info(
        "The bundle for %r was measured on %r, so its figures are listed under host.", record.target, record.machine
    )
    return known["host"]


def _measured(latency: measure.Latency) -> Latency:
    return Latency(latency.median_ms, latency.median_ms, latency.p99_ms, "measured")
