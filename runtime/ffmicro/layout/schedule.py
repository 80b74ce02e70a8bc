"""The order in which a program calls the kernels, and where each tensor lies in the arena meanwhile."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from ffmicro.layout.operations import Kernel, Place, is_plain, kernel_for
from ffmicro.layout.strips import NO_STRIPS, SUMMARIES, plan_strips
from ffmicro.layout.syntax import WORD, round_up
from ffruntime.graph.network import INPUT, ONE_PASS, SCORES, Exit, Graph, Network
from ffruntime.graph.ops import Operation

ONCE_BEFORE, PER_LABEL, ONCE_AFTER = range(3)


@dataclass(eq=False)
class Buffer:
    """A part of the arena."""

    size: int
    first: int  # the steps between which it is in use
    last: int
    stride: int  # from one label's row to the next; 0 if they all share one
    offset: int = field(default=0, init=False)


@dataclass(frozen=True)
class Step:
    op: Operation
    kernel: Kernel
    graph: Graph
    layer: int
    inputs: tuple[Buffer | None, ...]  # None is the caller's sample
    output: Buffer
    scratch: Buffer | None


@dataclass
class Segment:
    """What leads to one exit. Where labels are tried in turn they share memory, so those steps form a loop."""

    stop: Exit
    phases: tuple[list[Step], list[Step], list[Step]] = field(default_factory=lambda: ([], [], []))


class Schedule:
    def __init__(self, network: Network, graphs: Sequence[Graph], exits: Sequence[Exit], keep: Collection[str] = ()):
        """The tensors in `keep` are still there when the program ends."""
        self.network, self.labels = network, network.task.outputs
        self.segments: list[Segment] = []
        self.steps: list[Step] = []
        self.tensors: dict[str, Buffer] = {}
        self._buffers: list[Buffer] = []
        # More room could bring a released model another level of learning, and that would move its saved state.
        self.strips = NO_STRIPS if is_plain(network) else plan_strips(graphs, keep)
        self.strip_steps = [self._add_strip_step(graphs[0], op, exits[0]) for op in self.strips.reaches]
        for graph, stop in zip(graphs, exits, strict=True):
            self._add_segment(graph, stop)
        for name in (*keep, SCORES):
            self.tensors[name].last = len(self.steps)
        self.arena_bytes = _place(self._buffers)

    def calls(self) -> list[Step]:
        """Every kernel call of a run that takes no early exit."""
        bands = self.strips.bands
        strips = [step for n in range(self.strips.count) for step in self.strip_steps if bands[step.op.output].rows(n)]
        return strips + [
            step
            for before, each, after in (s.phases for s in self.segments)
            for step in before + each * self.labels + after
        ]

    def live_bytes(self, layer: int) -> int:
        """The most that is in use at once while a layer runs."""
        times = [time for time, step in enumerate(self.steps) if step.layer == layer]
        return max((sum(b.size for b in self._buffers if b.first <= time <= b.last) for time in times), default=0)

    def _add_strip_step(self, graph: Graph, op: Operation, stop: Exit) -> Step:
        """The strips come before every exit, and all their maps are in use throughout."""
        size = self.strips.bands[op.output].bytes or WORD * graph.extents[op.output].size
        layer = self.network.layer_numbers.get(op.output, stop.layer)
        summary = Kernel(f"{op.kind}_strip", arguments="{op}, &strip")
        kernel = summary if isinstance(op, SUMMARIES) else kernel_for(op, Place(self.network, graph, layer))
        return self._add_step(op, kernel, graph, layer, self._buffer(size, 0, len(self.strips.reaches) - 1))

    def _add_segment(self, graph: Graph, stop: Exit) -> None:
        self.segments.append(Segment(stop))
        phases = {op: phase for op, phase in _phases(graph).items() if op not in self.strips.reaches}
        start = len(self.steps) + list(phases.values()).count(ONCE_BEFORE)
        end = start + list(phases.values()).count(PER_LABEL) - 1
        for op in sorted(phases, key=phases.__getitem__):
            now, looped = len(self.steps), phases[op] == PER_LABEL
            for buffer in (self.tensors[name] for name in op.inputs if name != INPUT):
                buffer.last = max(buffer.last, end if looped and buffer.first < start else now)
            extent = graph.extents[op.output]
            size = extent.size * (1 if graph.is_quantized(op.output) else WORD)
            if not looped:
                output = self._buffer(size, now, now)
            elif extent.rows == 1 or op.output in graph.outputs:
                output = self._buffer(size, start, end, stride=size // self.labels)
            else:
                output = self._buffer(size // self.labels, now, now)
            layer = self.network.layer_numbers.get(op.output, stop.layer)
            kernel = kernel_for(op, Place(self.network, graph, layer))
            self.segments[-1].phases[phases[op]].append(self._add_step(op, kernel, graph, layer, output))

    def _add_step(self, op: Operation, kernel: Kernel, graph: Graph, layer: int, output: Buffer) -> Step:
        now, inputs = len(self.steps), tuple(None if name == INPUT else self.tensors[name] for name in op.inputs)
        scratch = self._buffer(kernel.scratch_bytes, now, now) if kernel.scratch_bytes else None
        self.tensors[op.output] = output
        self.steps.append(Step(op, kernel, graph, layer, inputs, output, scratch))
        return self.steps[-1]

    def _buffer(self, size: int, first: int, last: int, stride: int = 0) -> Buffer:
        self._buffers.append(Buffer(round_up(size, WORD), first, last, stride))
        return self._buffers[-1]


def schedule_mode(network: Network, mode: str) -> Schedule:
    return Schedule(network, network.segments(mode), network.modes[mode].exits)


def schedule_pass(network: Network, keep: Sequence[str], also: Sequence[str] = ()) -> Schedule:
    """One pass that computes some more tensors, and leaves those in `keep` for learning."""
    (one_pass,) = network.segments(ONE_PASS)
    needed = network.graph([*keep, *also], one_pass.labels).ops
    graph = replace(one_pass, ops=(*needed, *(op for op in one_pass.ops if op not in needed)))
    return Schedule(network, [graph], network.modes[ONE_PASS].exits, keep)


def _phases(graph: Graph) -> dict[Operation, int]:
    phases: dict[str, int] = {}
    for op in graph.ops:
        if any(graph.extents[name].rows > 1 for name in (*op.inputs, op.output)):
            phases[op.output] = PER_LABEL
        else:
            phases[op.output] = ONCE_AFTER if any(phases.get(name) for name in op.inputs) else ONCE_BEFORE
    return {op: phases[op.output] for op in graph.ops}


def _place(buffers: list[Buffer]) -> int:
    """Give each buffer the lowest offset that is free throughout its life, and return the arena's size.

    Which order packs best depends on the network, so a few are tried.
    """

    def pack(order: list[Buffer]) -> int:
        for index, buffer in enumerate(order):
            buffer.offset = 0
            rivals = [other for other in order[:index] if other.first <= buffer.last and buffer.first <= other.last]
            for other in sorted(rivals, key=lambda other: other.offset):
                if other.offset < buffer.offset + buffer.size:
                    buffer.offset = max(buffer.offset, other.offset + other.size)
        return max(buffer.offset + buffer.size for buffer in order)

    largest = sorted(buffers, key=lambda buffer: -buffer.size)
    longest = sorted(largest, key=lambda buffer: buffer.first - buffer.last)
    return pack(min((largest, longest, buffers, buffers[::-1]), key=pack))
