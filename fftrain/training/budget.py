"""The largest network that fits limits on flash, RAM and MACs, or a board."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ffboards import Board
from ffmicro.layout.sizes import Footprint
from ffmicro.layout.untrained import ANY_CHIP, fullest_modes, largest_footprint
from ffruntime.base.units import BYTES, COUNTS, show
from ffruntime.errors import OptionError
from ffruntime.graph.detector import with_largest_detector
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import ONE_PASS, Network
from fftrain.models.frozen import Frozen
from fftrain.models.spec import LayerSpec, parse_spec
from fftrain.rules.base import Rule
from fftrain.settings import Request

# With their units. The quickest to check comes first.
LIMITS: dict[str, Mapping[str, float]] = {"max_macs": COUNTS, "max_flash": BYTES, "max_ram": BYTES}
WIDTH_FACTORS = np.geomspace(4, 1 / 16, 49)


class Needs:
    """The lowest limits that a network is sure to meet once it is trained.

    Each is worked out when it is asked for: a network that no chip can run still has MACs.
    """

    def __init__(self, network: Network, plans: dict[str, Plan]) -> None:
        self._network, self._plans = with_largest_detector(network) if network.task.classifies else network, plans

    @property
    def max_macs(self) -> int:
        (stop,) = fullest_modes(self._network, self._plans)[ONE_PASS].exits
        return self._network.graph([*stop.terms, *(op.output for op in self._network.detector)]).macs

    @property
    def max_flash(self) -> int:
        return self._footprint.flash_bytes

    @property
    def max_ram(self) -> int:
        return self._footprint.ram_bytes

    def on(self, board: Board) -> Footprint:
        return largest_footprint(self._network, self._plans, board)

    @cached_property
    def _footprint(self) -> Footprint:
        return self.on(ANY_CHIP)


def largest_fitting(model: str, request: Request, build: Callable[[str], Rule]) -> str:
    """The widest version of `model` within the request's limits. A model that the user chose is only checked.

    A board alone never widens the model: its memory would hold networks that it is far too slow for.
    """
    if not is_limited(request):
        return model
    widest = WIDTH_FACTORS[0] if _limits(request) else 1
    for candidate in [model] if request.model else narrower(parse_spec(model), widest):
        if not (need := excess(build(candidate), request)):
            return candidate
    which, fix = ("The model", "leave out --model") if request.model else ("The smallest network", "shrink the input")
    raise OptionError(f"{which}, {candidate}, {need}. Raise the limit, or {fix}.")


def is_limited(request: Request) -> bool:
    return bool(_limits(request) or _chip(request))


def excess(module: Rule | Frozen, request: Request) -> str:
    return excess_of(needs_of(module), request)


def excess_of(needs: Needs, request: Request) -> str:
    """What the network needs beyond the request's limits and board, as the end of a sentence. Empty if it fits."""
    for name, limit in _limits(request).items():
        if (need := getattr(needs, name)) > limit:
            return f"needs {show(need, LIMITS[name])}: more than --{name.replace('_', '-')} {show(limit, LIMITS[name])}"
    if not (chip := _chip(request)):
        return ""
    if not (sizes := needs.on(chip)).fits:
        memory, need, free = "RAM", sizes.ram_bytes, chip.free_ram_bytes
        if not sizes.fits_flash:
            memory, need, free = "flash", sizes.flash_bytes, chip.free_flash_bytes
        return f"needs {show(need, BYTES)} of {memory}: {chip.name} has {show(free or 0, BYTES)} free"
    return sizes.load.shortfall(chip) if sizes.load and not sizes.load.keeps_up else ""


def _limits(request: Request) -> dict[str, float]:
    return {name: getattr(request, name) for name in LIMITS if getattr(request, name) is not None}


def _chip(request: Request) -> Board | None:
    """A Linux board has room for any network that is chosen here."""
    return request.board if request.board and request.board.is_microcontroller else None


def needs_of(module: Rule | Frozen) -> Needs:
    return Needs(module.network(), module.plans())


def narrower(layers: tuple[LayerSpec, ...], widest: float) -> Iterator[str]:
    """From wide to narrow. Widths are multiples of 8 where they can be, which the engines' kernels like."""

    def aligned(width: float) -> int:
        return 8 * round(width / 8) or max(round(width), 2)

    scaled = (
        [replace(layer, width=layer.width and aligned(layer.width * factor)) for layer in layers]
        for factor in WIDTH_FACTORS[1.01 * widest > WIDTH_FACTORS]
    )
    return iter(dict.fromkeys(",".join(map(str, candidate)) for candidate in scaled))
