"""stream.npz: all that a forecaster has learned, in one file that is replaced whole."""

import io
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import numpy as np

from ffruntime.base.atomic import replace_file
from ffruntime.base.records import from_plain, to_plain
from ffruntime.bundle.manifest import sha256
from ffruntime.bundle.state import STREAM
from ffruntime.bundle.store import claim_stream
from ffruntime.errors import BundleError, OptionError
from ffruntime.forecast.bookmarks import Bookmark
from ffruntime.forecast.online import Progress

VERSION = 2

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Identity:
    model_id: str
    generation: int
    update: str


@dataclass(frozen=True)
class Unfinished:
    """A file's last row, which no line break ended. It is learned when a row from elsewhere shows the file finished."""

    bookmark: Bookmark
    values: tuple[Optional[float], ...]
    time: Optional[float]


@dataclass(frozen=True)
class Record:
    """All of the state but its arrays."""

    identity: Identity
    progress: Progress
    bookmarks: tuple[Bookmark, ...]
    unfinished: Optional[Unfinished] = None


class StateFile:
    """Holds the folder's lock until it is closed, or its process ends."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / STREAM
        self._lock = claim_stream(folder)
        for draft in folder.glob(f".{STREAM}.*.tmp"):  # of a save that a power cut ended
            draft.unlink()

    @property
    def closed(self) -> bool:
        return self._lock.closed

    def close(self) -> None:
        self._lock.close()

    def write(self, record: Record, arrays: dict[str, np.ndarray]) -> None:
        text, buffer = json.dumps({"format_version": VERSION, **to_plain(record)}), io.BytesIO()
        np.savez(buffer, record=np.frombuffer(text.encode(), np.uint8), **arrays)  # type: ignore[arg-type]
        replace_file(self.path, buffer.getvalue())

    def read_into(self, arrays: dict[str, np.ndarray], identity: Identity) -> Optional[Record]:
        """Fill `arrays` and return the rest. With nothing saved for this model, change nothing and return None."""
        if not self.path.exists():
            return None
        content = self.path.read_bytes()
        record, saved = self._parse(content)
        if record is None:
            flaw = "is damaged"
        elif record.identity.model_id != identity.model_id:
            flaw = "was learned from another export"
        elif record.identity.generation != identity.generation:
            flaw = "was learned from another generation"
        elif (update := record.identity.update) != identity.update:
            raise OptionError(f"{self.path} was learned with --update {update:.10}. Use that, or another --state.")
        elif _layout(saved) != _layout(arrays):
            flaw = "is damaged"
        else:
            for name, array in arrays.items():
                array[...] = saved[name]
            return record
        kept = self.path.replace(self.path.with_name(f"stream.{sha256(content)[:8]}.set-aside"))
        log.warning("Warning: %s %s, and is set aside as %s. Learning starts afresh.", self.path, flaw, kept.name)
        return None

    def _parse(self, content: bytes) -> tuple[Optional[Record], dict[str, np.ndarray]]:
        try:
            saved = dict(np.load(io.BytesIO(content), allow_pickle=False))
            plain = json.loads(saved.pop("record").tobytes())
            version = plain.pop("format_version")
            if version in (1, VERSION):  # 1 lacks only fields that have defaults
                return from_plain(Record, plain), saved
        except Exception:  # a zip file can be broken in more ways than its reader documents
            return None, {}
        raise BundleError(f"{self.path} has format {version!r}; this ffedge reads {VERSION}. Upgrade ffedge.")


def _layout(arrays: dict[str, np.ndarray]) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
