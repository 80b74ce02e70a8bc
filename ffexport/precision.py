"""The precision that a checkpoint is exported or profiled at."""

from collections.abc import Iterable

from ffboards import Board
from ffruntime.errors import OptionError
from ffruntime.graph.network import Network
from fftrain.checkpoint import Checkpoint


def takes(board: Board, precision: str) -> bool:
    return precision == "int8" or not board.is_microcontroller


def network_at(precision: str, checkpoint: Checkpoint, boards: Iterable[Board]) -> Network:
    if precision not in ("int8", "float"):
        raise OptionError(f"There is no precision {precision!r}. Use int8 or float.")
    if not all(takes(board, precision) for board in boards):
        raise OptionError("Microcontrollers take int8 only. Leave out --precision.")
    return checkpoint.int8() if precision == "int8" else checkpoint.network
