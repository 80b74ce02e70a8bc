"""What a network takes on a microcontroller, worked out without a compiler, and whether it fits."""

import math
from dataclasses import dataclass

from ffboards import Board, board_names, load_board
from ffboards.board import Slots
from ffmicro.layout.load import Load, estimate_load
from ffmicro.layout.source import INFERENCE, Source
from ffruntime.base.units import BYTES, show
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.quantize import int8_tensors, quantize

# Upper bounds, which the tests hold against builds for each core at -Os.
COMMON_CODE_BYTES, LEARNING_CODE_BYTES, SOFT_FLOAT_CODE_BYTES, CALL_CODE_BYTES = 1024, 8192, 4096, 28
CLASSES_CODE_BYTES = {"teach": 640, "stats": 2688, "readout": 2816}  # what each level adds for a classifier
KERNEL_CODE_BYTES = {
    "add": 256,
    "add_label": 256,
    "affine": 192,
    "bands": 1024,
    "conv": 1280,
    "conv_grouped": 1088,
    "distance": 256,
    "energy": 448,
    "energy_strip": 448,
    "gate": 256,
    "goodness": 320,
    "join": 128,
    "linear": 448,
    "log": 768,
    "lookup": 96,
    "mean": 256,
    "mean_strip": 224,
    "normal_distance": 512,
    "normalize": 768,
    "pool": 448,
    "roughness": 384,
    "softmax": 640,
    "sum": 192,
}
DSP_KERNELS = {"conv_tiled": ("conv", 1792), "conv_depthwise": ("conv_grouped", 1344)}  # its plain path, and its own
CAMERA_CODE_BYTES = 2560  # it counts as the application's
STACK_BYTES, LEARNING_STACK_BYTES = 512, 896
TERMS_IN_STACK, TERM_STACK_BYTES = 8, 8  # those two cover so many terms of a program's sums; each further one adds this
HANDLE_BYTES = 56  # an ffm_model and an ffm_result, which count as stack
STRIPS_CODE_BYTES, STRIP_CALL_CODE_BYTES, STRIP_STACK_BYTES = 384, 40, 144  # more, for a program with strips


@dataclass(frozen=True)
class LayerFootprint:
    flash_bytes: int  # its constants
    ram_bytes: int  # the part of the arena that is in use while it runs, in the mode that needs most


@dataclass(frozen=True)
class Footprint:
    """Constants and arenas are exact; code and stack are upper bounds."""

    constant_bytes: int
    code_bytes: int
    slots: Slots  # of 0 bytes where nothing can be learned
    arena_bytes: int  # for inference in every mode
    input_bytes: int
    buffer_bytes: int  # what listening to sound or a sensor adds to the input
    stack_bytes: int
    learning_ram_bytes: dict[str, int]  # by level, with input and stack
    levels: tuple[str, ...]  # those that the board can hold, which the library offers
    layers: tuple[LayerFootprint, ...]
    board: Board
    load: Load | None  # of a model that is always on. `fits` is about memory alone

    @property
    def slot_bytes(self) -> int:
        return self.slots.slot_bytes

    @property
    def flash_bytes(self) -> int:
        return self.constant_bytes + self.code_bytes + 2 * self.slot_bytes

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.input_bytes + self.buffer_bytes + self.stack_bytes

    @property
    def fits(self) -> bool:
        """Beside the board's reserve for the application."""
        return self.fits_flash and self.ram_bytes <= (self.board.free_ram_bytes or 0)

    @property
    def fits_flash(self) -> bool:
        return self.flash_bytes <= (self.board.free_flash_bytes or 0)


def footprint(network: Network, board: Board) -> Footprint:
    """A float network is sized as the int8 one that it would become."""
    if network.precision == "float":
        network = quantize(network, dict.fromkeys(int8_tensors(network.layers), (-1.0, 1.0)))
    return fit(network, board)[1]


def fit(network: Network, board: Board) -> tuple[Source, Footprint]:
    """The library with as many levels of learning as the board can hold, down to none."""
    source = Source(network, board)
    ram = {
        level: size + _input_bytes(network) + _buffer_bytes(source) + LEARNING_STACK_BYTES + _local_bytes(source)
        for level, size in source.arena_bytes.items()
        if level != INFERENCE
    }
    levels = tuple(level for level in ram if ram[level] <= (board.free_ram_bytes or 0))
    for count in range(len(levels), 0, -1):
        if source.slots(levels[:count]) and (sizes := _measure(source, levels[:count], ram)).fits:
            return source, sizes
    source = Source(network, board, learns=False)
    return source, _measure(source, (), ram)


def _input_bytes(network: Network) -> int:
    return math.prod(network.preprocessing.shape) * (1 if network.preprocessing.dtype == "uint8" else 4)


def _buffer_bytes(source: Source) -> int:
    return source.listening.buffer_bytes if source.listening else 0


def _measure(source: Source, levels: tuple[str, ...], ram: dict[str, int]) -> Footprint:
    flash, board, slots = source.flash_by_layer(), source.board, source.slots(levels)
    assert slots is not None
    layers = tuple(
        LayerFootprint(flash[number], max(schedule.live_bytes(number) for schedule in source.schedules.values()))
        for number in range(1, len(source.network.layers) + 1)
    )
    steps = [step for program in source.programs.values() for step in program.steps]
    code = COMMON_CODE_BYTES + _kernel_code_bytes({step.kernel.name for step in steps}, board)
    code += LEARNING_CODE_BYTES * bool(levels) + SOFT_FLOAT_CODE_BYTES * (not board.fpu)
    code += sum(CLASSES_CODE_BYTES[level] for level in levels if source.keeps_classes)
    in_strips = sum(len(program.strip_steps) for program in source.programs.values())
    code += STRIPS_CODE_BYTES * bool(in_strips) + STRIP_CALL_CODE_BYTES * in_strips
    code += source.listening.code_bytes if source.listening else 0
    return Footprint(
        constant_bytes=flash.total(),
        code_bytes=code + CALL_CODE_BYTES * len(steps),
        slots=slots,
        arena_bytes=source.arena_bytes[INFERENCE],
        input_bytes=_input_bytes(source.network),
        buffer_bytes=_buffer_bytes(source),
        stack_bytes=STACK_BYTES + _local_bytes(source),
        learning_ram_bytes=ram,
        levels=levels,
        layers=layers,
        board=board,
        load=estimate_load(source.network, board),
    )


def _local_bytes(source: Source) -> int:
    """A program keeps its current strip on the stack, and the addresses of each sum's terms."""
    programs = source.programs.values()
    terms = max(sum(len(step.inputs) for step in each.steps if step.kernel.struct == "sum") for each in programs)
    strip = STRIP_STACK_BYTES * any(each.strip_steps for each in programs)
    listening = source.listening.stack_bytes if source.listening else 0
    return strip + listening + TERM_STACK_BYTES * max(terms - TERMS_IN_STACK, 0)


def _kernel_code_bytes(names: set[str], board: Board) -> int:
    """The linker drops the kernels that no program calls."""
    fast = [DSP_KERNELS[name] for name in names if name in DSP_KERNELS]
    plain = (names - DSP_KERNELS.keys()) | {name for name, _ in fast}
    return sum(KERNEL_CODE_BYTES[name] for name in plain) + sum(size for _, size in fast) * board.dsp


def check_fit(network: Network, sizes: Footprint) -> None:
    if sizes.fits:
        return
    board = sizes.board
    if sizes.fits_flash:
        need, shares = f"{_show(sizes.ram_bytes)} of RAM", [layer.ram_bytes for layer in sizes.layers]
        free, reserved = board.free_ram_bytes, board.reserved_ram_bytes
    else:
        need, shares = f"{_show(sizes.flash_bytes)} of flash", [layer.flash_bytes for layer in sizes.layers]
        free, reserved = board.free_flash_bytes, board.reserved_flash_bytes
    chips = [chip for chip in map(load_board, board_names()) if chip.is_microcontroller]
    roomier = ", ".join(chip.name for chip in chips if footprint(network, chip).fits) or "rpi"
    raise OptionError(
        f"The model needs {need}; {board.name} has {_show(free or 0)}, after {_show(reserved)} for the application.\n"
        f"The largest layer is {shares.index(max(shares)) + 1} ({_show(max(shares))}). "
        f"Train with `fftrain DATA --target {board.name}`, or export for a --target that it fits: {roomier}."
    )


def _show(size: int) -> str:
    return show(size, BYTES)
