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
        self.tensors = tensors = dict(feeds)
        # By output, all that a change of weights can move: whether it learns, and whether it follows one that does.
        self._moved: dict[str, tuple[Operation, Trace, bool, bool]] = {}
        moved = self._moved.keys()
        for op in ops:
            output, inputs = op.output, [tensors[name] for name in op.inputs]
            if places and output in places and isinstance(op, Conv):
                trace = op.trace(inputs, parameters, places[output])
            else:
                trace = op.trace(inputs, parameters)
            tensors[output] = trace.output
            learns, follows = op.trainable and output not in frozen, not moved.isdisjoint(op.inputs)
            if learns or follows:
                self._moved[output] = op, trace, learns, follows

    def backward(self, seeds: Arrays, until: str = "") -> Tensors:
        """The gradient of each weight and bias, given that of some tensors. It goes no further back than `until`."""
        pending, found = dict(seeds), {}
        for output, (op, trace, learns, follows) in reversed(self._moved.items()):
            if output not in pending or output == until:
                continue
            gradient = pending.pop(output)
            if learns and trace.to_parameters:
                found.update(trace.to_parameters(gradient))
            for name, passed in zip(op.inputs, trace.to_inputs(gradient)) if follows else ():
                pending[name] = pending[name] + passed if name in pending else passed
        return found


def forward(ops: Sequence[Operation], parameters: Arrays, feeds: Arrays) -> Tensors:
    """Every tensor's real values, where no gradient will be asked for."""
    tensors = dict(feeds)
    for op in ops:
        tensors[op.output] = op.apply([tensors[name] for name in op.inputs], parameters)
    return tensors
