"""Moving an export's files into a bundle's folder. Whichever command comes next finishes a move that was cut short."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Optional

from ffruntime.base.atomic import sync
from ffruntime.bundle import STATE
from ffruntime.inputs.preprocess import quoted

LISTING = ".ffedge-files"  # the SHA-256 of each file that an export wrote; anything else in the folder is the user's
PENDING = ".ffedge-pending"  # a whole export, less the files that are in place
REPLACED = "replaced"

log = logging.getLogger("ffedge")


def read_listing(folder: Path) -> dict[str, str]:
    """The listing of a version 1 bundle has names alone. Their digests are empty, and so match no file."""
    text = (folder / LISTING).read_text("utf-8", "replace") if (folder / LISTING).is_file() else ""
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return dict.fromkeys(text.splitlines(), "")


def digest_of(path: Path) -> Optional[str]:
    return sha256(path.read_bytes()).hexdigest() if path.is_file() and not path.is_symlink() else None


def has_learned(folder: Path) -> bool:
    return any(path.is_file() and path.stat().st_size for path in (folder / STATE).rglob("*"))


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """One process at a time changes the folder, where the system can lock one."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks only what is open for writing
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def finish_export(folder: Path) -> None:
    if (folder / PENDING).is_dir():
        with exclusive(folder):
            install(folder)


def install(folder: Path) -> None:
    """Old files all leave before a new one comes, so the folder never holds a mix. The caller holds the lock."""
    import shutil  # which a process that only predicts can do without

    pending = folder / PENDING
    if pending.is_symlink():
        return
    if (pending / LISTING).is_file():
        if has_learned(folder):
            kept = (folder / STATE).rename(_unused(folder, STATE))
            log.warning("Warning: what the old bundle had learned is set aside, as %s.", kept)
        old, new = read_listing(folder), read_listing(pending)
        coming = [name for name in new if _is_own_file(pending, name)]
        stale = [name for name in old if name not in new and _is_own_file(folder, name)]
        _clear(folder, [*coming, *stale], old)
        for name in coming:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.utime(pending / name)  # or a build of the old files, after the export was cut short, would seem newer
            (pending / name).replace(folder / name)
        for parent in sorted({parent for name in (*coming, *stale) for parent in Path(name).parents}, reverse=True):
            shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
            if any((folder / parent).iterdir()):
                sync(folder / parent)
            else:
                (folder / parent).rmdir()
        (pending / LISTING).replace(folder / LISTING)
        sync(folder)
    shutil.rmtree(pending, ignore_errors=True)


def _clear(folder: Path, names: list[str], written: dict[str, str]) -> None:
    """Delete the files that are as an export wrote them. Whatever else is in the way is set aside."""
    aside = _unused(folder, REPLACED)
    for name in names:
        steps = [*reversed(Path(name).parents)][1:]
        place = next((step for step in steps if (folder / step).is_symlink() or (folder / step).is_file()), Path(name))
        if place == Path(name) and digest_of(folder / name) == written.get(name, ""):
            (folder / name).unlink()
        elif os.path.lexists(folder / place):
            (aside / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).rename(aside / place)
    if aside.exists():
        kept = sorted(path.relative_to(aside).as_posix() for path in aside.rglob("*") if not path.is_dir())
        log.warning("Warning: old files that may hold your changes are kept in %s: %s.", aside, quoted(kept, 3))


def _is_own_file(folder: Path, name: str) -> bool:
    """A listing may come from anywhere, so no name in it may lead out of the folder, or through a link."""
    return (folder / name).is_file() and (folder / name).resolve().parts == (*folder.resolve().parts, *Path(name).parts)


def _unused(folder: Path, stem: str) -> Path:
    return next(path for number in count(1) if not os.path.lexists(path := folder / f"{stem}.{number}"))
