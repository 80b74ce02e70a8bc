"""The largest network that fits limits on flash, RAM and MACs, before any board is named.

The sizes are upper bounds on a microcontroller bundle's, for a board whose flash has 4 KB sectors.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ffruntime.base.units import BYTES, COUNTS, show
from ffruntime.errors import OptionError
from ffruntime.forecast.layers import MOST_FEATURES
from ffruntime.forecast.mixture import FEWEST_CHANGES
from ffruntime.graph.calibrate import Covariance
from ffruntime.graph.network import ONE_PASS, Network
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.quantize import int8_tensors
from ffruntime.learn.memory import can_learn
from fftrain.models.draft import tensor_name
from fftrain.models.spec import LayerSpec, parse_spec
from fftrain.rules.base import Rule
from fftrain.settings import Request

# These follow the C writer, which cannot be imported from here. The tests hold the bounds against its sizes.
INFERENCE_CODE_BYTES, LEARNING_CODE_BYTES, CALL_BYTES, STRUCT_BYTES = 9216, 6144, 28, 64
SECTOR_BYTES, PAGE_BYTES, STACK_BYTES = 4096, 256, 1024
RECOLOURED_BYTES, WIDEST_COVARIANCE = 6144, 32
FILTER_FEATURES, FILTER_BYTES = 48, 36 << 10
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
    """What inference takes, and for learning: code, constants, and two slots for its state."""
    task, depth = network.task, len(network.layers)
    in_float = {op.output for op in network.ops if not isinstance(op, Conv)}
    floats = sum(array.nbytes for name, array in network.parameters.items() if name.rpartition(".")[0] in in_float)
    kernels = [op.array(network.parameters, "weight") for op in network.ops if isinstance(op, Conv)]
    filters = sum(_packed(kernel) + 12 * len(kernel) + STRUCT_BYTES for kernel in kernels)
    labels = sum(len(label.encode(errors="backslashreplace")) + 5 for label in task.labels)
    # Training will choose the exits. At most, early exit has one per layer, and each sums every layer.
    programs, exits = (4, depth + 3) if task.classifies else (2, 2)
    answers = exits * (3 * (STRUCT_BYTES + CALL_BYTES) + 24 * depth + 8 * task.outputs)
    operations = len(network.ops) * (STRUCT_BYTES + programs * CALL_BYTES)
    inference = INFERENCE_CODE_BYTES + floats + filters + labels + answers + operations + 4 * STRUCT_BYTES
    if not (task.horizon or can_learn(network)):
        return inference
    constants, state = _forecasting(network) if task.horizon else _learning(network)
    return inference + LEARNING_CODE_BYTES + constants + 2 * _round_up(state + STRUCT_BYTES, SECTOR_BYTES)


def _learning(network: Network) -> tuple[int, int]:
    """The constants and the state of `stats` and `readout`."""
    graph, constants, recoloured, channels = network.graph(()), 0, 0, 0
    for op in network.ops:
        if isinstance(op, Conv) and network.task.classifies:
            kernel = op.array(network.parameters, "weight")
            side = kernel[0].size if kernel[0].size <= WIDEST_COVARIANCE else kernel.shape[-1]
            channels += len(kernel)
            small = 1 < side <= WIDEST_COVARIANCE and recoloured + _packed(kernel) <= RECOLOURED_BYTES
            if small and Covariance.suits(op, graph):
                constants, recoloured = constants + 4 * side**2 + STRUCT_BYTES, recoloured + _packed(kernel)
    corrections = sum(2 * weight.size + 4 * sum(weight.shape) + 12 for weight in _readouts(network))
    return constants + 8 * channels, 12 * channels + recoloured + PAGE_BYTES + corrections


def _forecasting(network: Network) -> tuple[int, int]:
    """The constants and the state of two linear Kalman filters, and one on the narrowest layer."""
    (_, rows, columns), horizon = network.preprocessing.shape, network.task.horizon
    widths = [w.shape[1] if w.shape[1] <= MOST_FEATURES else horizon for w in _readouts(network)]
    largest = 1 + min(columns, MOST_FEATURES) + max(min(rows - 1, MOST_FEATURES), max(widths) + FEWEST_CHANGES)
    saved = ram = 0
    for own in 0, min(widths), 0:
        wanted = max(FILTER_FEATURES, own + 1 + min(columns, FILTER_FEATURES) + FEWEST_CHANGES)
        size = min(wanted, own + columns + rows, largest)
        start = 4 * horizon * size + 2 * size * (size + 1)
        if not ram or ram + start + 8 * horizon * size <= FILTER_BYTES:
            saved, ram = saved + start, ram + start + 8 * horizon * size
    return saved + 20 * columns + 3 * STRUCT_BYTES, saved + 20 * columns + STRUCT_BYTES


def _readouts(network: Network) -> list[np.ndarray]:
    """Those of every layer, since training has yet to choose among them."""
    return [op.array(network.parameters, "weight") for op in network.ops if op.output.endswith(".scores")]


def _packed(kernel: np.ndarray) -> int:
    """Filters are stored in pairs, and padded to a multiple of 8 weights."""
    return _round_up(len(kernel), 2) * _round_up(kernel[0].size, 8)


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit


def _ram(network: Network) -> int:
    """The sample, the stack, and the layer that holds most: its input, its own tensors and a kernel's scratch."""
    extents, int8 = network.graph(()).extents, set(int8_tensors(network.layers))
    size = {op.output: extents[op.output].size * (1 if op.output in int8 else 4) for op in network.ops}
    peaks = []
    for layer in network.layers:
        kernels = [op.array(network.parameters, "weight") for op in layer.ops if isinstance(op, Conv)]
        tensors = {name for op in layer.ops for name in (*op.inputs, op.output)}
        peaks.append(sum(size.get(name, 0) for name in tensors) + max(4 * k[0].size + 12 * len(k) for k in kernels))
    # While labels are tried in turn, the first layer's work and each label's activity at an exit stay in memory.
    activities = [size[tensor_name(number, "activity")] for number in range(1, len(network.layers) + 1)]
    kept = activities[0] + network.task.outputs * sum(activities[:-1]) if network.takes_labels else 0
    sample = np.prod(network.preprocessing.shape) * np.dtype(network.preprocessing.dtype).itemsize
    return int(sample + STACK_BYTES + max(peaks) + kept)
