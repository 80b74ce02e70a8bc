"""The largest network that fits limits on flash, RAM and MACs, before any board is named."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ffmicro.layout.sizes import Footprint
from ffmicro.layout.untrained import fullest_modes, largest_footprint
from ffruntime.base.units import BYTES, COUNTS, show
from ffruntime.errors import OptionError
from ffruntime.graph.detector import with_largest_detector
from ffruntime.graph.exits import Plan
from ffruntime.graph.network import ONE_PASS, Network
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

    @cached_property
    def _footprint(self) -> Footprint:
        return largest_footprint(self._network, self._plans)


def largest_fitting(model: str, request: Request, build: Callable[[str], Rule]) -> str:
    """The widest version of `model` within the request's limits. A model that the user chose is only checked."""
    limits = {name: getattr(request, name) for name in LIMITS if getattr(request, name) is not None}
    if not limits:
        return model
    for candidate in [model] if request.model else _widths(parse_spec(model)):
        needs = needs_of(build(candidate))
        broken = next((name for name, limit in limits.items() if getattr(needs, name) > limit), "")
        if not broken:
            return candidate
    need, limit = show(getattr(needs, broken), LIMITS[broken]), show(limits[broken], LIMITS[broken])
    which, fix = ("The model", "leave out --model") if request.model else ("The smallest network", "shrink the input")
    option = "--" + broken.replace("_", "-")
    raise OptionError(f"{which}, {candidate}, needs {need}: more than {option} {limit}. Raise the limit, or {fix}.")


def needs_of(rule: Rule) -> Needs:
    return Needs(rule.network(), rule.plans())


def _widths(layers: tuple[LayerSpec, ...]) -> Iterator[str]:
    """From wide to narrow. Widths are multiples of 8 where they can be, which the engines' kernels like."""

    def aligned(width: float) -> int:
        return 8 * round(width / 8) or max(round(width), 2)

    scaled = (
        [replace(layer, width=layer.width and aligned(layer.width * factor)) for layer in layers]
        for factor in WIDTH_FACTORS
    )
    return iter(dict.fromkeys(",".join(map(str, candidate)) for candidate in scaled))
