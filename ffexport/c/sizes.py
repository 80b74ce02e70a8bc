"""What a network takes on a microcontroller, worked out without a compiler, and whether it fits."""

from dataclasses import dataclass

from ffboards import Board, board_names, load_board
from ffexport.c.source import INFERENCE, Source
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.quantize import int8_tensors, quantize
from ffruntime.units import BYTES, show

# Upper bounds, which the tests hold against builds for each core.
LIBRARY_CODE_BYTES, CALL_CODE_BYTES = 12_288, 32
STACK_BYTES = 512
HANDLE_BYTES = 48  # an ffm_model and an ffm_result


@dataclass(frozen=True)
class LayerFootprint:
    flash_bytes: int  # its constants
    ram_bytes: int  # the part of the arena that is in use while it runs, in the mode that needs most


@dataclass(frozen=True)
class Footprint:
    """Constants and arenas are exact; code and stack are upper bounds."""

    constant_bytes: int
    code_bytes: int
    slot_bytes: int  # each of the two for learned state, in whole sectors; 0 where nothing can be learned
    arena_bytes: int  # for inference in every mode
    input_bytes: int
    stack_bytes: int
    learning_ram_bytes: dict[
        str, int
    ]  # by level, with input and stack; one that the board cannot hold is left out of the library
    layers: tuple[LayerFootprint, ...]
    board: Board

    @property
    def flash_bytes(self) -> int:
        return self.constant_bytes + self.code_bytes + 2 * self.slot_bytes

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.input_bytes + self.stack_bytes

    @property
    def fits(self) -> bool:
        """Beside the board's reserve for the application."""
        return self.flash_bytes <= (self.board.free_flash_bytes or 0) and self.ram_bytes <= (
            self.board.free_ram_bytes or 0
        )


def footprint(network: Network, board: Board) -> Footprint:
    """A float network is sized as the int8 one that it would become."""
    if network.precision == "float":
        network = quantize(network, dict.fromkeys(int8_tensors(network), (-1.0, 1.0)))
    return measure(Source(network), board)


def measure(source: Source, board: Board) -> Footprint:
    flash, schedules, sample = source.flash_by_layer(), source.schedules.values(), source.network.preprocessing
    layers = tuple(
        LayerFootprint(flash[number], max(schedule.live_bytes(number) for schedule in schedules))
        for number in range(1, len(source.network.layers) + 1)
    )
    height, width, channels = sample.shape
    return Footprint(
        constant_bytes=flash.total(),
        code_bytes=LIBRARY_CODE_BYTES + CALL_CODE_BYTES * sum(len(schedule.steps) for schedule in schedules),
        slot_bytes=0,
        arena_bytes=source.arena_bytes[INFERENCE],
        input_bytes=height * width * channels * (1 if sample.dtype == "uint8" else 4),
        stack_bytes=STACK_BYTES,
        learning_ram_bytes={},
        layers=layers,
        board=board,
    )


def check_fit(network: Network, sizes: Footprint) -> None:
    if sizes.fits:
        return
    board = sizes.board
    if sizes.flash_bytes > (board.free_flash_bytes or 0):
        slots = f" ({_show(2 * sizes.slot_bytes)} of it to save what it learns)" if sizes.slot_bytes else ""
        need, free, reserved = (
            f"{_show(sizes.flash_bytes)} of flash{slots}",
            board.free_flash_bytes,
            board.reserved_flash_bytes,
        )
        shares, smaller = [layer.flash_bytes for layer in sizes.layers], "a narrower --model"
    else:
        need, free, reserved = f"{_show(sizes.ram_bytes)} of RAM", board.free_ram_bytes, board.reserved_ram_bytes
        shares, smaller = [layer.ram_bytes for layer in sizes.layers], "a narrower --model or a smaller --input-size"
    chips = [chip for chip in map(load_board, board_names()) if chip.is_microcontroller]
    roomier = ", ".join(chip.name for chip in chips if footprint(network, chip).fits) or "rpi"
    raise OptionError(
        f"The model needs {need}; {board.name} has {_show(free or 0)}, after {_show(reserved)} for the application.\n"
        f"The largest layer is {shares.index(max(shares)) + 1} ({_show(max(shares))}). "
        f"Train with {smaller}, or use a --target that it fits: {roomier}."
    )


def _show(size: int) -> str:
    return show(size, BYTES)
