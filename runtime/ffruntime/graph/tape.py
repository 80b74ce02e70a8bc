"""Some operations in float, forward and back. No gradient goes further back than the first one that learns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Optional

from ffruntime.graph.ops import Operation, Trace
from ffruntime.graph.ops.conv import Conv
from ffruntime.graph.tensors import Arrays, Tensors
from ffruntime.graph.windows import Places


class Tape:
    """Runs operations on real values, and keeps what their gradients need.

    The operations that write the tensors in `frozen` pass gradients on, but get none. `places` picks, for the output of
    a convolution, the rows and columns that are computed at all.
    """

    def __init__(
        self,
        ops: Sequence[Operation],
        parameters: Arrays,
        feeds: Arrays,
        frozen: Collection[str] = (),
        places: Optional[Mapping[str, Places]] = None,
    ) -> None:
        self.tensors, self._frozen = dict(feeds), frozen
        self._traces: dict[str, tuple[Operation, Trace]] = {}  # by output, of all that a change of weights can move
        for op in ops:
            inputs = [self.tensors[name] for name in op.inputs]
            if places and op.output in places and isinstance(op, Conv):
                trace = op.trace(inputs, parameters, places[op.output])
            else:
                trace = op.trace(inputs, parameters)
            self.tensors[op.output] = trace.output
            if (op.trainable and op.output not in frozen) or self._follows_a_learner(op):
                self._traces[op.output] = op, trace

    def backward(self, seeds: Arrays, until: str = "") -> Tensors:
        """The gradient of each weight and bias, given that of some tensors. It goes no further back than `until`."""
        pending, found = dict(seeds), Tensors()
        for output, (op, trace) in reversed(self._traces.items()):
            if output not in pending or output == until:
                continue
            gradient = pending.pop(output)
            if trace.to_parameters and output not in self._frozen:
                found |= trace.to_parameters(gradient)
            for name, passed in zip(op.inputs, trace.to_inputs(gradient)) if self._follows_a_learner(op) else ():
                pending[name] = pending[name] + passed if name in pending else passed
        return found

    def _follows_a_learner(self, op: Operation) -> bool:
        return not self._traces.keys().isdisjoint(op.inputs)


def forward(ops: Sequence[Operation], parameters: Arrays, feeds: Arrays) -> Tensors:
    """Every tensor's real values, where no gradient will be asked for."""
    tensors = dict(feeds)
    for op in ops:
        tensors[op.output] = op.apply([tensors[name] for name in op.inputs], parameters)
    return tensors
