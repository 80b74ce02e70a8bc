"""A network that is being changed: one layer at a time in float, the others as they are on the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ffruntime.bundle.files import Bundle, layer_stem
from ffruntime.bundle.slots import patch
from ffruntime.engines import Session, open_session
from ffruntime.graph.network import Network, tensor_name
from ffruntime.graph.ops import Arrays, Conv, Linear
from ffruntime.graph.quantize import Ranges, dequantize, int8_tensors, quantize

ROLES = ("weight", "bias")
WIDEST_MARGIN = 3.0  # a few samples miss the extremes, so a range may stay this much wider than what they show


@dataclass(frozen=True)
class _Patched(Bundle):
    """A bundle's engine files with other numbers in them, made when they are read."""

    changed: Network

    @cached_property
    def network(self) -> Network:
        return self.changed

    def read(self, name: str) -> bytes:
        return patch(super().read(name), self.manifest.files[name].slots, self.graphs[name.rpartition(".")[0]].arrays)


def layer_session(engine: str, bundle: Bundle, network: Network, number: int) -> Session:
    return open_session(engine, _Patched(bundle.folder, bundle.manifest, network), layer_stem(number))


def in_float(network: Network, number: int) -> dict[str, np.ndarray]:
    """The network's arrays, with those of one layer in float. They are shared: replace them, do not write to them."""
    return dict(dequantize(_only(network, number)).arrays)


def with_layer(network: Network, number: int, arrays: Arrays, seen: Ranges) -> Network:
    """The network with a layer's float arrays put back, and with ranges that cover the values `seen`."""
    if network.precision == "float":
        return replace(network, arrays=arrays)
    ranges = {name: _covering(old, seen[name]) for name, old in _ranges(network, number).items()}
    activity, old = tensor_name(number, "activity"), _ranges(network, number)
    network = replace(network, arrays=quantize(replace(_only(network, number), arrays=arrays), ranges).arrays)
    if number == len(network.layers) or _ranges(network, number)[activity] == old[activity]:
        return network
    # The next layer's integer bias is in units of this layer's scale.
    following = replace(_only(network, number + 1), arrays=in_float(network, number + 1))
    return replace(network, arrays=quantize(following, _ranges(network, number + 1)).arrays)


def rounded(network: Network, number: int, arrays: Arrays) -> dict[str, np.ndarray]:
    """A layer's float arrays, with the values that int8 can hold."""
    return in_float(with_layer(network, number, arrays, _ranges(network, number)), number)


def blend(start: Network, end: Network, share: float) -> Network:
    """The network that lies `share` of the way from `start` to `end`, with ranges that hold both."""
    if share == 1:
        return end
    result = start
    for number, layer in enumerate(start.layers, 1):
        names = [f"{op.output}.{role}" for op in layer.ops if isinstance(op, (Conv, Linear)) for role in ROLES]
        moved = [name for name in names if start.arrays[name] is not end.arrays[name]]
        body_moved = f"{convolution(start, number).output}.weight" in moved
        old, new = (in_float(network, number) if body_moved else network.arrays for network in (start, end))
        between = {name: old[name] + np.float32(share) * (new[name] - old[name]) for name in moved}
        if body_moved:
            ranges = _ranges(start, number), _ranges(end, number)
            both = {name: (min(r[name][0] for r in ranges), max(r[name][1] for r in ranges)) for name in ranges[0]}
            result = with_layer(result, number, in_float(result, number) | between, both)
        else:
            result = replace(result, arrays={**result.arrays, **between})
    return result


def convolution(network: Network, number: int) -> Conv:
    return next(op for op in network.layers[number - 1].ops if isinstance(op, Conv))


def _only(network: Network, number: int) -> Network:
    return replace(network, layers=network.layers[number - 1 : number])


def _ranges(network: Network, number: int) -> Mapping[str, tuple[float, float]]:
    ranges = {}
    for name in int8_tensors(_only(network, number)) if network.precision == "int8" else ():
        scale, zero = float(network.arrays[f"{name}.scale"][0]), int(network.arrays[f"{name}.zero_point"][0])
        ranges[name] = (-128 - zero) * scale, (127 - zero) * scale
    return ranges


def _covering(old: tuple[float, float], seen: tuple[float, float]) -> tuple[float, float]:
    low, high = min(seen[0], 0.0), max(seen[1], 0.0)
    slack = (WIDEST_MARGIN - 1) * (high - low)
    return float(np.clip(old[0], low - slack, low)), float(np.clip(old[1], high, high + slack))
