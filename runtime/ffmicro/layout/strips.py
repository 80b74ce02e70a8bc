"""Which of a program's first operations run in strips of rows, so that their large maps never exist whole.

In each strip every operation makes as many rows as its inputs allow. A map keeps only the rows that its readers still
need. No row is computed twice, and the kernels are the usual ones, so the results are the same, bit for bit.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ffmicro.layout.operations import TILE_POSITIONS
from ffmicro.layout.syntax import WORD
from ffruntime.graph.network import INPUT, Graph
from ffruntime.graph.ops import Operation
from ffruntime.graph.ops.activation import Activation
from ffruntime.graph.ops.add import Add
from ffruntime.graph.ops.affine import Affine
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.ops.energy import Energy
from ffruntime.graph.ops.mean import Mean
from ffruntime.graph.ops.pool import Pool

LEAST_SAVING = 16 * 1024  # bytes of arena for which strips, or strips through more operations, are worth their calls
SUMMARIES = (Mean, Energy)  # they add each strip to their output


class Reach(NamedTuple):
    """An output's row `y` reads `rows` rows of the input, from `y * stride - padding`."""

    rows: int = 1
    stride: int = 1
    padding: int = 0


@dataclass(frozen=True)
class Band:
    """After strip `n`, a map's rows before `rate * n + lead` are made. Rows beyond its two ends are only counted."""

    height: int
    row_bytes: int
    rate: int
    lead: int
    held: int = 0  # how many of the latest rows are in memory; 0 for all

    @property
    def bytes(self) -> int:
        return (self.held or self.height) * self.row_bytes

    def rows(self, strip: int) -> range:
        """Those that a strip makes."""
        end = self.rate * strip + self.lead
        return range(max(end - self.rate, 0), min(end, self.height))


@dataclass(frozen=True)
class Strips:
    """The operations, in order, and the band of each tensor. That of a summary follows its input, and has no bytes."""

    reaches: dict[Operation, Reach]
    bands: dict[str, Band]

    @property
    def count(self) -> int:
        return max((math.ceil((band.height - band.lead) / band.rate) + 1 for band in self.bands.values()), default=0)


NO_STRIPS = Strips({}, {})


def plan_strips(graphs: Sequence[Graph], keep: Collection[str]) -> Strips:
    """The shortest run of operations that takes about the least memory. The tensors in `keep` stay whole."""
    ops, graph = [op for each in graphs for op in each.ops], graphs[0]
    best, least = NO_STRIPS, _peak_bytes(ops, graph, NO_STRIPS)
    for reaches in _runs(ops, graph):
        strips = _with_bands(reaches, graph, {*keep, *(name for op in ops if op not in reaches for name in op.inputs)})
        if (peak := _peak_bytes(ops, graph, strips)) <= least - LEAST_SAVING:
            best, least = strips, peak
    return best


def _runs(ops: Sequence[Operation], graph: Graph) -> Iterator[dict[Operation, Reach]]:
    """Ever longer runs from the input, each with the summaries of its maps."""
    run: dict[Operation, Reach] = {}
    strides = {INPUT: 1}  # of each map, in rows of the input
    for op in ops:
        found = {strides.get(name, 0) for name in op.inputs}
        if len(found) == 1 and 0 not in found and (reach := _reach(op, graph)):
            strides[op.output] = found.pop() * reach.stride
            summaries = (each for each in ops if isinstance(each, SUMMARIES) and each.inputs == (op.output,))
            run = run | {op: reach} | {each: Reach() for each in summaries if not graph.is_quantized(each.output)}
            yield run


def _reach(op: Operation, graph: Graph) -> Reach | None:
    """None for an operation that cannot work on some rows at a time."""
    extent = graph.extents[op.output]
    integer = all(map(graph.is_quantized, (*op.inputs, op.output)))
    if not integer or extent.rows > 1 or len(extent.shape) < 3 or extent.shape[1] < TILE_POSITIONS:
        return None
    if isinstance(op, Conv | Pool):
        kernel = op.kernel[0] if isinstance(op, Pool) else op.array(graph.parameters, "weight").shape[1]
        pool, stride, (above, _, below, _) = op.pool[0] if isinstance(op, Conv) else 1, op.stride[0], op.padding
        return Reach(kernel + (pool - 1) * stride, pool * stride, above) if max(above, below) < kernel else None
    per_channel = isinstance(op, Affine) and op.array(graph.parameters, "gain").size <= extent.shape[2]
    return Reach() if per_channel or isinstance(op, Activation | Add) else None


def _with_bands(reaches: dict[Operation, Reach], graph: Graph, whole: Collection[str]) -> Strips:
    strides = {INPUT: 1}
    for op, reach in reaches.items():
        strides[op.output] = strides[op.inputs[0]] * reach.stride
    period = math.lcm(*strides.values())  # so the most strided map gains one row a strip

    def band(name: str, lead: int) -> Band:
        height, width, channels = graph.extents[name].shape
        return Band(height, width * channels, period // strides[name], lead)

    bands, oldest = {INPUT: band(INPUT, period)}, dict[str, int]()
    for op, (rows, stride, padding) in reaches.items():
        lead = (min(bands[name].lead for name in op.inputs) + padding - rows) // stride + 1
        own = replace(bands[op.inputs[0]], row_bytes=0) if isinstance(op, SUMMARIES) else band(op.output, lead)
        bands[op.output], first = own, (lead - own.rate) * stride - padding
        oldest |= {name: min(first, oldest.get(name, first)) for name in op.inputs}
    for name in oldest.keys() - {INPUT, *whole}:
        held = max(bands[name].lead - oldest[name], bands[name].rate)
        bands[name] = replace(bands[name], held=held if held < bands[name].height else 0)
    return Strips(reaches, bands)


def _peak_bytes(ops: Sequence[Operation], graph: Graph, strips: Strips) -> int:
    """The most that the tensors take at once. The strips count as one step, which comes first."""
    made: dict[str, int] = {}
    changes = [0] * (len(ops) + 2)
    last = {name: time for time, op in enumerate(ops, 1) if op not in strips.reaches for name in op.inputs}
    for time, op in enumerate(ops, 1):
        made.setdefault(op.output, 0 if op in strips.reaches else time)
    for name, time in made.items():
        whole = graph.extents[name].size * (1 if graph.is_quantized(name) else WORD) if name in graph.extents else 0
        size = (name in strips.bands and strips.bands[name].bytes) or whole
        changes[time] += size
        changes[last.get(name, time) + 1] -= size
    return max(accumulate(changes))
