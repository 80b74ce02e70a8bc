"""A network's cost on one board, as far as it can be worked out without running anything."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ffboards import Board
from ffboards.latency import estimate_ms
from ffexport.bundle.linux import WRITERS
from ffexport.profile.counts import bytes_in_use, mode_work, one_pass_layers, weight_bytes
from ffexport.profile.record import Basis, Latency, LayerCost, Learning, Target, within
from ffexport.writers.c import footprint
from ffmicro.layout.load import Load, estimate_load
from ffmicro.layout.work import work_of
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.learn.memory import training_bytes

# Python, numpy and the engine, resident on x86-64 with a model of next to no size.
PROCESS_BYTES = {"litert": 41 << 20, "onnxruntime": 62 << 20}
LEARNER_BYTES = 11 << 20  # what `ffrun finetune` adds to that: its code, BLAS, and sessions for the candidates
WEIGHT_COPIES = 2  # the file, and the engine's repacked form


class _Memory(NamedTuple):
    flash: int
    ram: int
    layers: Sequence[tuple[int, int]]  # flash and RAM
    learning: Mapping[str, int]  # by level
    learning_by_layer: Mapping[str, Sequence[int]]
    left_out: Collection[str] = ()  # levels that the C library drops on this board, for want of flash or RAM


def profile_target(network: Network, board: Board) -> Target:
    engine = board.engines[0]
    memory = _memory_in_c(network, board) if engine == "ffmicro" else _memory_in_engine(network, board)
    graph, layer_ops = one_pass_layers(network)
    layers = tuple(
        LayerCost(
            *memory.layers[index],
            learning_ram_bytes={level: sizes[index] for level, sizes in memory.learning_by_layer.items()},
            latency=Latency.estimated(estimate_ms(board, engine, work_of(ops, graph))),
        )
        for index, ops in enumerate(layer_ops)
    )
    modes = {mode: _estimates(network, mode, board) for mode in network.modes}
    target = Target(
        **fitting(memory.flash, memory.ram, memory.learning, board, memory.left_out),
        **timing(modes[ONE_PASS].get(engine), board),
        engine=engine,
        modes=modes,
        layers=layers,
        board=board,
    )
    return with_load(target, estimate_load(network, board), "estimated")


def with_load(target: Target, load: Load | None, basis: Basis) -> Target:
    """`basis` is that of its instructions. A model fits only a board that keeps up with it."""
    if load is None:
        return target
    return replace(
        target,
        fits=target.fits_memory and load.keeps_up,
        instructions_per_second=load.instructions_per_second,
        load=load,
        bases=target.bases | {"instructions_per_second": basis, "load": "estimated"},
    )


def fitting(
    flash: int, ram: int, learning: Mapping[str, int], board: Board, left_out: Collection[str] = ()
) -> dict[str, Any]:
    """The fields of a `Target` that follow from its sizes."""
    fits = within(flash, board.free_flash_bytes) and within(ram, board.free_ram_bytes)
    levels = {
        level: Learning(size, fits and level not in left_out and within(size, board.free_ram_bytes))
        for level, size in learning.items()
    }
    return {
        "flash_bytes": flash,
        "ram_bytes": ram,
        "training_ram_bytes": max((level.ram_bytes for level in levels.values() if level.fits), default=None),
        "fits": fits,
        "learning": levels,
    }


def timing(latency: Latency | None, board: Board) -> dict[str, Any]:
    """The fields of a `Target` that follow from the latency of one pass."""
    if latency is None:
        return dict.fromkeys(("latency_ms", "latency_range_ms", "energy_range_mj"))
    power = board.milliwatts
    energy = (latency.low_ms * min(power) / 1000, latency.high_ms * max(power) / 1000) if power else None
    return {"latency_ms": latency.ms, "latency_range_ms": (latency.low_ms, latency.high_ms), "energy_range_mj": energy}


def _estimates(network: Network, mode: str, board: Board) -> dict[str, Latency]:
    work = mode_work(network, mode, board)
    return {engine: Latency(*span) for engine in board.engines if (span := estimate_ms(board, engine, work))}


def _memory_in_c(network: Network, board: Board) -> _Memory:
    sizes = footprint(network, board)
    layers = [(layer.flash_bytes, layer.ram_bytes) for layer in sizes.layers]
    learning = sizes.learning_ram_bytes
    return _Memory(sizes.flash_bytes, sizes.ram_bytes, layers, learning, {}, set(learning) - set(sizes.levels))


def _memory_in_engine(network: Network, board: Board) -> _Memory:
    graph, layer_ops = one_pass_layers(network)
    file, _ = WRITERS["tflite" if "tflite" in board.formats else "onnx"](graph)
    in_use = bytes_in_use(graph)
    layers = [(weight_bytes(ops, graph), max((in_use[op.output] for op in ops), default=0)) for ops in layer_ops]
    ram = max(ram for _, ram in layers)
    if board.is_microcontroller:
        return _Memory(len(file), ram, layers, {}, {})
    ram += PROCESS_BYTES[board.engines[0]] + WEIGHT_COPIES * len(file)
    by_layer = training_bytes(network)
    return _Memory(
        len(file), ram, layers, {level: ram + LEARNER_BYTES + max(sizes) for level, sizes in by_layer.items()}, by_layer
    )
