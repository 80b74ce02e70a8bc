"""Changing the state folder, so that a power cut at any moment leaves the old generation live, or the new one."""

import errno
import fcntl
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Optional

from ffruntime.base.atomic import replace_file, sync, write_synced
from ffruntime.base.records import from_plain, to_plain
from ffruntime.bundle.state import POINTER, STREAM, Pointer, State, name_of
from ffruntime.errors import BundleError, OptionError

RECORD = "update.json"
STREAM_LOCK = "stream.lock"
DRAFT = ".draft"
KEPT_GENERATIONS = 5

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Update:
    """What `finetune` did. Errors are percentages, or RMSE, on held-out samples."""

    kept: bool
    generation: int  # the live one, afterwards
    reason: str
    samples: int
    labelled: bool
    dry_run: bool = False
    parent: int = 0
    time: str = ""  # UTC
    levels: tuple[str, ...] = ()
    layers: tuple[int, ...] = ()
    error_before: Optional[float] = None
    error_after: Optional[float] = None
    confidence_before: Optional[float] = None
    confidence_after: Optional[float] = None
    tried: Optional[dict[str, float]] = None  # the error of each combination of levels
    changes: Optional[dict[str, float]] = None  # by operation, how far its weights moved, in percent of their norm
    taught: Optional[dict[str, int]] = None  # by taught class, the samples that it gained
    forgotten: tuple[str, ...] = ()


@contextmanager
def locked(state: State) -> Iterator[None]:
    """One writer at a time. The lock ends with its process, so a crash leaves none behind."""
    try:
        state.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=state.folder if state.folder.exists() else state.root, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        raise OptionError(
            f"Cannot write to {state.root}: {error.strerror}. Give --state a writable folder with free space."
        ) from None
    descriptor = os.open(state.root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.warning("Waiting for another update of %s to end.", state.root)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _remove_leftovers(state)
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise BundleError(
            f"The disk of {state.root} is full. The model is whole; free some space and try again."
        ) from None
    finally:
        os.close(descriptor)


def claim_stream(folder: Path) -> BinaryIO:
    """The right to change a folder's stream.npz, until the file that is returned is closed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / STREAM_LOCK).open("wb")
    except OSError as error:
        raise OptionError(f"Cannot write to {folder}: {error.strerror}. Give --state a writable folder.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise OptionError(f"Another stream is using {folder}. Stop it, or give each its own --state.") from None
    return lock


def commit(state: State, files: Iterable[tuple[str, bytes]], update: Update) -> Update:
    """Write the generation that follows `update.parent`, and make it live. The caller holds the lock."""
    pointer, draft = state.pointer(), state.folder / DRAFT
    update = replace(update, generation=max([pointer.newest, *state.stored()]) + 1)
    try:
        for name, content in chain(files, [(RECORD, _json(update))]):
            write_synced(draft / name, content)
        for folder in (*(path for path in draft.iterdir() if path.is_dir()), draft, state.root, state.root.parent):
            sync(folder)
        if not (state.folder / POINTER).exists():  # so that a generation without a pointer always means damage
            _point(state, pointer)
        draft.rename(state.folder_of(update.generation))
        sync(state.folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    lineage = (update.generation, *_ancestry(pointer, update.parent))[:KEPT_GENERATIONS]
    _point(state, Pointer(lineage, update.generation))
    for generation in set(state.stored()) - set(lineage):
        shutil.rmtree(state.folder_of(generation), ignore_errors=True)
    return update


def roll_back(state: State, to: Optional[int] = None) -> int:
    """Make generation `to` live: by default, the last good one before the live one. `to=0` forgets a stream too."""
    with locked(state):
        pointer = state.pointer()
        if to == 0 and (state.root / STREAM_LOCK).exists():
            claim_stream(state.root).close()  # a running stream would save it all again
        if to == 0:
            (state.root / STREAM).unlink(missing_ok=True)
            sync(state.root)
        if to is None:
            to = _one_back(state, pointer)
        if to and to not in state.stored():
            known = ", ".join(map(str, [*state.stored(), 0]))
            raise OptionError(f"There is no generation {to}. There are: {known} (the export).")
        if not is_whole(state, to):
            raise BundleError(f"The files of {name_of(to)} are damaged. Pick another from `ffrun status` with --to.")
        if pointer.newest or to:
            _point(state, Pointer(_ancestry(pointer, to), max(pointer.newest, to)))
        return to


def is_whole(state: State, generation: int) -> bool:
    try:
        state.open(generation)
    except BundleError:
        return False
    return True


def read_update(folder: Path) -> Optional[Update]:
    try:
        return from_plain(Update, json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, RecursionError):
        return None


def _one_back(state: State, pointer: Pointer) -> int:
    if not pointer.lineage:
        hint = "Add --to 0 to forget what the stream has learned." if (state.root / STREAM).exists() else ""
        raise OptionError(f"The export is live, so there is nothing to roll back. {hint}".strip())
    return next((generation for generation in pointer.lineage[1:] if is_whole(state, generation)), 0)


def _ancestry(pointer: Pointer, generation: int) -> tuple[int, ...]:
    return (generation, *(older for older in pointer.lineage if older < generation)) if generation else ()


def _point(state: State, pointer: Pointer) -> None:
    replace_file(state.folder / POINTER, _json(pointer))


def _remove_leftovers(state: State) -> None:
    """What an update that was cut short may have left: a draft, or half a pointer."""
    shutil.rmtree(state.folder / DRAFT, ignore_errors=True)
    for path in state.folder.glob(f".{POINTER}.*"):
        path.unlink()


def _json(record: object) -> bytes:
    return json.dumps(to_plain(record), indent=1).encode()
