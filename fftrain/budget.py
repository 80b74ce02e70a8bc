"""The largest network that fits limits on flash, RAM and MACs, before any board is named.

The sizes are upper bounds on a microcontroller bundle's, for a board whose flash has 4 KB sectors.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ffruntime.errors import OptionError
from ffruntime.graph.network import ONE_PASS, Network, tensor_name
from ffruntime.graph.ops import Conv, Linear
from ffruntime.graph.quantize import int8_tensors
from ffruntime.units import BYTES, COUNTS, show
from fftrain.rules.base import Rule
from fftrain.settings import Request
from fftrain.spec import LayerSpec, parse_spec

CODE_BYTES, SECTOR_BYTES, STACK_BYTES = 17 * 1024, 4096, 1024
BYTES_PER_CHANNEL = 24  # bias, multiplier, shift and statistics
WIDTH_FACTORS = np.geomspace(4, 1 / 16, 49)


class Needs(NamedTuple):
    max_flash: float
    max_ram: float
    max_macs: float


def largest_fitting(model: str, request: Request, build: Callable[[str], Rule]) -> str:
    """The widest version of `model` within the request's limits. A model that the user chose is only checked."""
    limits = {name: getattr(request, name) for name in Needs._fields if getattr(request, name) is not None}
    if not limits:
        return model
    for candidate in [model] if request.model else _widths(parse_spec(model)):
        needs = needs_of(build(candidate))._asdict()
        broken = [name for name, limit in limits.items() if needs[name] > limit]
        if not broken:
            return candidate
    units = COUNTS if broken[0] == "max_macs" else BYTES
    need, limit = (show(sizes[broken[0]], units) for sizes in (needs, limits))
    which, fix = ("The model", "leave out --model") if request.model else ("The smallest network", "shrink the input")
    option = "--" + broken[0].replace("_", "-")
    raise OptionError(f"{which}, {candidate}, needs {need}: more than {option} {limit}. Raise the limit, or {fix}.")


def needs_of(rule: Rule) -> Needs:
    network, plan = rule.network(), rule.plans()[ONE_PASS]
    names = {op.output for op in network.ops}
    terms = [name for number in rule.shapes if (name := tensor_name(number, plan.output)) in names]
    return Needs(_flash(network), _ram(network), network.graph(terms).macs)


def _widths(layers: tuple[LayerSpec, ...]) -> Iterator[str]:
    """From wide to narrow. Widths are multiples of 8 where they can be, which the engines' kernels like."""

    def aligned(width: float) -> int:
        return 8 * round(width / 8) or max(round(width), 2)

    scaled = ([replace(layer, width=aligned(layer.width * factor)) for layer in layers] for factor in WIDTH_FACTORS)
    return iter(dict.fromkeys(",".join(map(str, candidate)) for candidate in scaled))


def _flash(network: Network) -> int:
    """Constants, code, and two slots for what the chip learns."""
    kernels = [op.array(network.arrays, "weight") for op in network.ops if isinstance(op, Conv)]
    channels = BYTES_PER_CHANNEL * sum(map(len, kernels))
    floats = sum(array.nbytes for array in network.arrays.values()) - sum(kernel.nbytes for kernel in kernels)
    readouts = sum(op.array(network.arrays, "weight").nbytes for op in network.ops if isinstance(op, Linear))
    slot = -(-(readouts + channels + 512) // SECTOR_BYTES) * SECTOR_BYTES
    return sum(len(kernel) * (kernel[0].size + 7) for kernel in kernels) + channels + floats + CODE_BYTES + 2 * slot


def _ram(network: Network) -> int:
    """The sample, the stack, and the layer that holds most: its input, its own tensors and a kernel's scratch."""
    extents, int8 = network.graph(()).extents, set(int8_tensors(network))
    size = {op.output: extents[op.output].size * (1 if op.output in int8 else 4) for op in network.ops}
    peaks = []
    for layer in network.layers:
        kernels = [op.array(network.arrays, "weight") for op in layer.ops if isinstance(op, Conv)]
        tensors = {name for op in layer.ops for name in (*op.inputs, op.output)}
        peaks.append(sum(size.get(name, 0) for name in tensors) + max(4 * k[0].size + 12 * len(k) for k in kernels))
    # While labels are tried in turn, the first layer's work and each label's activity at an exit stay in memory.
    activities = [size[tensor_name(number, "activity")] for number in range(1, len(network.layers) + 1)]
    kept = activities[0] + network.task.outputs * sum(activities[:-1]) if network.takes_labels else 0
    sample = np.prod(network.preprocessing.shape) * np.dtype(network.preprocessing.dtype).itemsize
    return int(sample + STACK_BYTES + max(peaks) + kept)
