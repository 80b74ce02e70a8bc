"""Which files a run may write: new ones, and those that an earlier run wrote."""

from itertools import count
from pathlib import Path

from fftrain.checkpoint import CHECKPOINT, PROGRESS, CheckpointError, read_checkpoint, read_file


def is_replaceable(path: Path, kind: str = CHECKPOINT) -> bool:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return True
    try:
        read_file(path, kind) if kind == PROGRESS else read_checkpoint(path)
    except CheckpointError:
        return False
    return True


def replaceable_like(path: Path, kind: str = CHECKPOINT) -> Path:
    """For a name that the user did not choose: that name, or it with a number."""
    names = (path.with_stem(f"{path.stem}.{number}") if number else path for number in count())
    return next(name for name in names if is_replaceable(name, kind))
