"""A writer per format. Each translates operations, and decides nothing."""

from ffruntime.errors import FFError
from ffruntime.graph.ops import Operation


class UnsupportedOperationError(FFError):
    """A format whose writer has no translation for an operation."""

    def __init__(self, op: Operation, format_name: str) -> None:
        super().__init__(
            f"The operation {op.kind} that makes {op.output!r} cannot be written as {format_name}. "
            "Choose another format with --format."
        )
