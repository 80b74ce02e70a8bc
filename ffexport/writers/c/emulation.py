"""Build a network's C library for a board's core and run it in an emulator, for counts that need no board."""

import re
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ffboards import Board, BoardError
from ffexport.writers.c.library import SOURCES, checked_source, render
from ffexport.writers.c.stream_emulation import HopRun, emulate_hop
from ffexport.writers.c.vectors import make_vector
from ffmicro.layout.sizes import HANDLE_BYTES
from ffmicro.layout.source import INFERENCE
from ffruntime.errors import FFError, OptionError
from ffruntime.graph.exits import NEVER
from ffruntime.graph.network import MODES, ONE_PASS, SCORES, Network

PREFIX = "ff_model"


@dataclass(frozen=True)
class LayerRun:
    """One layer in one pass. A layer that one pass does not reach has no instructions and no stack."""

    instructions: int
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int


@dataclass(frozen=True)
class Emulation:
    """Of the whole library, built by zig's clang with -Os. RAM and instructions are those of inference."""

    instructions: dict[str, int]  # by mode; for early exit, the mean over the validation data's exits
    code_bytes: int  # with what it takes from libm and the compiler's runtime
    constant_bytes: int
    slot_bytes: int
    arena_bytes: int  # up to the last byte that any mode wrote
    input_bytes: int
    buffer_bytes: int
    stack_bytes: int
    layers: tuple[LayerRun, ...]
    hop: HopRun | None  # of a library that listens

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + self.constant_bytes + 2 * self.slot_bytes

    @property
    def ram_bytes(self) -> int:
        stack = max(self.stack_bytes, self.hop.stack_bytes if self.hop else 0)
        return self.arena_bytes + self.input_bytes + self.buffer_bytes + stack + HANDLE_BYTES


def emulate(network: Network, board: Board) -> Emulation:
    try:
        from ffboards.emulate import PAINT, Machine, cross_compile
    except ImportError as error:
        raise FFError(
            f"Emulation needs {error.name}. Install the emulate extra: in ffedge's folder, pip install '.[emulate]'."
        ) from None
    source, sizes = checked_source(_never_stopping(network), board)
    files = render(source, sizes, PREFIX, "", SOURCES)
    try:
        firmware = cross_compile(files, board, re.findall(r"\b(ff_\w+)\(.*\);", files[f"src/{PREFIX}.h"].decode()))
    except BoardError as error:
        raise OptionError(f"{error} Or leave out --emulate.") from None
    machine, size, sample = (
        Machine(firmware, board),
        source.arena_bytes[INFERENCE],
        make_vector(network).sample.tobytes(),
    )
    model, result, arena, given = map(machine.place, (bytes(HANDLE_BYTES), bytes(HANDLE_BYTES), PAINT * size, sample))
    machine.call(f"{PREFIX}_init", model, 0, arena, size)

    instructions, runs = {}, {}
    for mode, schedule in source.schedules.items():
        calls = schedule.calls()
        kernels = {f"{PREFIX}_ffm_{step.kernel.name}" for step in calls}
        entry, *stretches = machine.trace(f"{PREFIX}_predict", model, given, MODES.index(mode), result, watch=kernels)
        runs[mode] = list(zip(calls, stretches, strict=True))
        totals = accumulate(stretch.instructions for stretch in stretches)
        to_exit = [
            entry.instructions + total for step, total in zip(calls, totals, strict=True) if step.op.output == SCORES
        ]
        instructions[mode] = round(np.average(to_exit, weights=[stop.share for stop in network.modes[mode].exits]))

    def layer_run(number: int) -> LayerRun:
        own = [stretch for step, stretch in runs[ONE_PASS] if step.layer == number]
        return LayerRun(
            sum(stretch.instructions for stretch in own),
            sum(machine.sizes.get(constant.name, 0) for constant in source.constants if constant.layer == number),
            source.schedules[ONE_PASS].live_bytes(number),
            max((stretch.stack_bytes for stretch in own), default=0),
        )

    listening, hop = source.listening, None
    if listening and listening.feed != "results":
        hop = emulate_hop(machine, PREFIX, model, listening, make_vector(network).sample)
    return Emulation(
        instructions,
        code_bytes=machine.section_bytes[".text"],
        constant_bytes=machine.section_bytes[".rodata"],
        slot_bytes=sizes.slot_bytes,
        arena_bytes=len(machine.read(arena, size).rstrip(PAINT)),
        input_bytes=len(sample),
        buffer_bytes=sizes.buffer_bytes,
        stack_bytes=max(stretch.stack_bytes for run in runs.values() for _, stretch in run),
        layers=tuple(layer_run(number) for number in range(1, len(network.layers) + 1)),
        hop=hop,
    )


def _never_stopping(network: Network) -> Network:
    """One run then passes every exit, which gives the cost of stopping at each."""
    modes = {
        name: replace(mode, exits=tuple(replace(stop, threshold=NEVER) for stop in mode.exits))
        for name, mode in network.modes.items()
    }
    return replace(network, modes=modes)
