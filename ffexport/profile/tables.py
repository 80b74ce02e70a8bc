"""A profile's tables, for the page and the terminal alike."""

from collections.abc import Mapping, Sequence

from ffboards.latency import Check
from ffexport.profile.record import Latency, Profile, Target
from ffmicro.layout.load import Load
from ffreport import Cell, Table
from ffruntime.base.units import BYTES, COUNTS, MILLISECONDS, show

NOTHING = "-"
TIMES, MILLIJOULES = {"ms": 1, "s": 1e3}, {"mJ": 1, "J": 1e3}  # few units, so that a column is easy to compare
KINDS = {"linux": "Linux boards", "microcontroller": "microcontrollers"}


def targets_table(profile: Profile) -> Table:
    columns = ["Target", "Fits", "Flash", "RAM", "RAM to learn", "Latency", "Energy", "Instructions"]
    return _table(columns, [_target_row(name, target) for name, target in profile.targets.items()], text_columns=2)


def load_table(profile: Profile) -> Table:
    """It has no rows unless the model listens or reads a sensor."""
    columns = ["Always on", "Keeps up", "Windows/s", "Load", "Instructions/s", "In silence", "Energy/s"]
    rows = [_load_row(name, target, target.load) for name, target in profile.targets.items() if target.load]
    return _table(columns, rows, text_columns=2)


def layers_table(profile: Profile) -> Table:
    rows: list[list[str | Cell]] = [
        [
            f"{number}: {layer.description}",
            shape(layer.output),
            count(layer.macs),
            size(layer.weight_bytes),
            size(layer.activation_bytes),
        ]
        for number, layer in enumerate(profile.layers, 1)
    ]
    rows.append(["Whole model", "", count(profile.macs), size(profile.weight_bytes), ""])
    return Table(["Layer", "Output", "MACs", "Weights", "Activations"], rows)


def modes_table(profile: Profile) -> Table:
    rows = [
        [
            name,
            ", ".join(f"{layer} ({share:.0%})" for layer, share in mode.exits.items()),
            count(mode.mean_macs),
            error(profile, mode.error),
        ]
        for name, mode in profile.modes.items()
    ]
    if profile.persistence_error is not None:
        rows.append(["repeating the last value", NOTHING, NOTHING, error(profile, profile.persistence_error)])
    return Table(["Mode", "Answers after layer", "Mean MACs", error_name(profile)], rows, text_columns=2)


def latency_table(target: Target) -> Table:
    engines = list(dict.fromkeys(engine for by_engine in target.modes.values() for engine in by_engine))
    rows: list[list[str | Cell]] = [
        [mode, *(latency_cell(by_engine.get(engine)) for engine in engines)] for mode, by_engine in target.modes.items()
    ]
    return Table(["Mode", *engines], rows, "Latency by mode and engine")


def memory_table(target: Target) -> Table:
    free, bases = target.board.free_ram_bytes, target.bases
    rows: list[list[str | Cell]] = [
        ["inference", _fits(target.fits_memory), _memory(target.ram_bytes, free, bases["ram_bytes"])]
    ]
    for level, own in target.learning.items():
        rows.append([f"learning: {level}", _fits(own.fits), _memory(own.ram_bytes, free, bases["training_ram_bytes"])])
    return Table(["Task", "Fits", "RAM"], rows, "Memory by task", text_columns=2)


def layer_costs_table(target: Target) -> Table:
    columns = [
        "Layer",
        "Flash",
        "RAM",
        *(f"RAM: {level}" for level in target.learning),
        "Latency",
        "Instructions",
        "Stack",
    ]
    rows: list[list[str | Cell]] = [
        [
            str(number),
            size(layer.flash_bytes),
            size(layer.ram_bytes),
            *(size(layer.learning_ram_bytes.get(level)) for level in target.learning),
            latency_cell(layer.latency),
            _instructions(layer.instructions),
            size(layer.stack_bytes),
        ]
        for number, layer in enumerate(target.layers, 1)
    ]
    return _table(columns, rows, f"By layer ({target.bases['flash_bytes']} sizes)")


def check_sentence(kind: str, check: Check) -> str:
    return (
        f"On {check.runs} held-out published runs on {KINDS[kind]}, estimates were off by {check.median_error:.0f}% "
        f"(median) and {check.worst_error:.0f}% (worst); {check.in_range} runs were inside the range."
    )


def levels_sentence(target: Target) -> str:
    kept, left_out = (
        ", ".join(level for level, own in target.learning.items() if own.fits == fits) for fits in (True, False)
    )
    sentence = f"The library's levels of learning: {kept or 'none'}."
    return f"{sentence} Left out, for want of flash or RAM: {left_out}." if left_out else sentence


def latency_cell(latency: Latency | None) -> str | Cell:
    if latency is None:
        return NOTHING
    if latency.basis == "measured":
        return Cell(show(latency.ms, MILLISECONDS), f"measured; p99 {show(latency.high_ms, MILLISECONDS)}")
    return Cell(span(latency.low_ms, latency.high_ms, TIMES), latency.basis)


def span(low: float, high: float, units: Mapping[str, float]) -> str:
    """Two digits each, since an estimate has no more: "0.47-1.9 ms"."""
    low, high = (float(f"{value:.2g}") for value in (low, high))
    unit = show(high, units).split()[1]
    return f"{low / units[unit]:g}-{high / units[unit]:g} {unit}"


def size(value: float | None) -> str:
    return NOTHING if value is None else show(value, BYTES)


def count(value: float) -> str:
    return show(value, COUNTS)


def shape(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))


def error(profile: Profile, value: float) -> str:
    return f"{value:.2f}%" if profile.classifies else f"{value:.4g}"


def error_name(profile: Profile, split: str = "Validation") -> str:
    return f"{split} {'error' if profile.classifies else 'RMSE'}"


def _target_row(name: str, target: Target) -> list[str | Cell]:
    board, learning = target.board, target.training_ram_bytes
    return [
        name,
        _fits(target.fits),
        _memory(target.flash_bytes, board.free_flash_bytes, target.bases["flash_bytes"]),
        _memory(target.ram_bytes, board.free_ram_bytes, target.bases["ram_bytes"]),
        _memory(learning, board.free_ram_bytes, target.bases["training_ram_bytes"]) if learning else NOTHING,
        latency_cell(target.modes["one-pass"].get(target.engine)),
        Cell(span(*target.energy_range_mj, MILLIJOULES), "estimated") if target.energy_range_mj else NOTHING,
        _instructions(target.instructions),
    ]


def _load_row(name: str, target: Target, load: Load) -> list[str | Cell]:
    counts = load.instructions_per_second, load.silent_instructions_per_second
    return [
        name,
        _fits(load.keeps_up),
        f"{load.windows_per_second:.3g}",
        Cell(_shares(*load.share_range), "estimated"),
        *(Cell(count(each), target.bases["instructions_per_second"]) if each else NOTHING for each in counts),
        Cell(span(*load.energy_range_mj, MILLIJOULES), "estimated") if load.energy_range_mj else NOTHING,
    ]


def _shares(low: float, high: float) -> str:
    return "under 0.1%" if high < 1e-3 else "{:g}-{:g}%".format(*(float(f"{100 * each:.2g}") for each in (low, high)))


def _fits(fits: bool) -> Cell:
    return Cell("yes", tone="good") if fits else Cell("no", tone="bad")


def _memory(used: int, free: int | None, basis: str) -> Cell:
    if free is None:
        return Cell(size(used), basis)
    return Cell(f"{size(used)} of {size(free)}", basis, "bad" if used > free else "plain", used / free)


def _instructions(instructions: int | None) -> str | Cell:
    return NOTHING if instructions is None else Cell(count(instructions), "emulated")


def _table(columns: list[str], rows: list[list[str | Cell]], title: str = "", text_columns: int = 1) -> Table:
    """A table without the columns that no row has a value for."""
    kept = [index for index in range(len(columns)) if any(row[index] != NOTHING for row in rows)]
    return Table(
        [columns[index] for index in kept], [[row[index] for index in kept] for row in rows], title, text_columns
    )
