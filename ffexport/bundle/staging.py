"""A bundle is built beside its place, and moved there whole."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from ffruntime.base.atomic import sync
from ffruntime.bundle.files import STATE
from ffruntime.errors import OptionError

CONTENTS = ".ffedge-files"  # the names that an export wrote; anything else in the folder is the user's

log = logging.getLogger("ffedge")


def check_replaceable(folder: Path, force: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / CONTENTS).is_file():
        raise OptionError(f"{folder} exists and is not a bundle, so it stays as it is. Choose another place with -o.")
    if _has_learned(folder) and not force:
        raise OptionError(
            f"{folder} has learned something since it was exported. Choose another place with -o, or add --force."
        )


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block ends well, it takes the place of `folder`, whose other files it inherits."""
    folder = folder.resolve()
    draft, old = (folder.with_name(f".{folder.name}.{os.getpid()}.{stage}") for stage in ("new", "old"))
    draft.mkdir(parents=True)
    try:
        yield draft
        written = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
        (draft / CONTENTS).write_text("\n".join(written), encoding="utf-8")
        if (folder / CONTENTS).is_file():
            _inherit(folder, draft)
        if _has_learned(draft):
            kept = next(name for number in count(1) if not (draft / (name := f"{STATE}.{number}")).exists())
            (draft / STATE).rename(draft / kept)
            log.warning("Warning: what the old bundle had learned is set aside, as %s.", folder / kept)
        for path in (draft, *draft.rglob("*")):
            if not path.is_symlink():
                sync(path)
        if folder.exists():
            folder.rename(old)
        try:
            draft.rename(folder)
        except BaseException:
            if old.exists():
                old.rename(folder)
            raise
        sync(folder.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _has_learned(folder: Path) -> bool:
    return any(path.is_file() and path.stat().st_size for path in (folder / STATE).rglob("*"))


def _inherit(folder: Path, draft: Path) -> None:
    """Copy what the export did not write: the user's own files, and learned state."""
    ours = set((folder / CONTENTS).read_text(encoding="utf-8").splitlines())

    def replaced(parent: str, names: list[str]) -> list[str]:
        paths = {name: Path(parent, name).relative_to(folder) for name in names}
        return [
            name
            for name, path in paths.items()
            if name == "__pycache__" or path.as_posix() in ours or (draft / path).is_file()
        ]

    shutil.copytree(folder, draft, symlinks=True, ignore=replaced, dirs_exist_ok=True)
    for parent in sorted({parent for name in ours for parent in Path(name).parents[:-1]}, reverse=True):
        if (draft / parent).is_dir() and not any((draft / parent).iterdir()):
            (draft / parent).rmdir()
