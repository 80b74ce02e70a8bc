"""An export is written whole in a hidden folder of the bundle, and only then takes the old files' places."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ffruntime.base.atomic import sync
from ffruntime.bundle.install import (
    LISTING,
    PENDING,
    digest_of,
    exclusive,
    finish_export,
    has_learned,
    install,
    read_listing,
)
from ffruntime.errors import OptionError

DRAFT = ".ffedge-draft"
MEANT_FOR_EDITING = ("examples/", "CMakeLists.txt", "library.properties", "requirements.txt", "README.md")
CHECKSUMMED = ("manifest.json", ".npz", ".tflite", ".onnx")  # a changed one is damage, which exporting again mends

log = logging.getLogger("ffedge")


def check_replaceable(folder: Path, force: bool) -> None:
    _recover(folder)
    if not folder.exists() or (folder.is_dir() and {path.name for path in folder.iterdir()} <= {DRAFT}):
        return
    if not (folder / LISTING).is_file():
        raise OptionError(f"{folder} exists and is not a bundle, so it stays as it is. Choose another place with -o.")
    if has_learned(folder) and not force:
        raise OptionError(
            f"{folder} has learned something since it was exported. Choose another place with -o, or add --force."
        )


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block ends well, its files become those of the bundle in `folder`."""
    draft, is_new = folder / DRAFT, not folder.exists()
    folder.resolve().mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        install(folder)
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir()
            yield draft
            (draft / LISTING).write_text(json.dumps(_reconcile(folder, draft), indent=1), encoding="utf-8")
            for path in (*draft.rglob("*"), draft):
                sync(path)
            draft.rename(folder / PENDING)  # from here on, the export counts as made
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            if is_new and not any(folder.iterdir()):
                folder.resolve().rmdir()
            raise
        sync(folder)
        install(folder)


def _recover(folder: Path) -> None:
    """Version 1 moved the old bundle to a hidden name, where a killed export left it."""
    if not folder.exists() and folder.parent.is_dir():
        for path in folder.parent.glob(".*.old"):
            if path.name.rsplit(".", 2)[0] == f".{folder.name}" and (path / LISTING).is_file():
                path.rename(folder)
                break
    finish_export(folder)


def _reconcile(folder: Path, draft: Path) -> dict[str, str]:
    """Take out of the draft what need not, or must not, replace a file of the folder. Return the new listing."""
    old = read_listing(folder)
    new = {path.relative_to(draft).as_posix(): held for path in sorted(draft.rglob("*")) if (held := digest_of(path))}
    for name, digest in list(new.items()):
        if digest_of(folder / name) == digest:
            (draft / name).unlink()
        elif _is_edited(folder, name, old) and (name.startswith(MEANT_FOR_EDITING) or old.get(name) == digest):
            offer = f"{name}.new"
            new[offer] = digest
            (draft / name).rename(draft / offer)
            log.warning("Kept your %s. The export's is beside it, as %s.", folder / name, Path(offer).name)
    for header in sorted(name for name in old.keys() - new if name.endswith(".h") and name.count("/") == 1)[:1]:
        log.warning("Warning: the new name or target replaces %s. Firmware that uses it must change.", folder / header)
    # A file that is no longer written stays, as the user's own, if the user has made it so.
    yours = [name for name in old.keys() - new if name.startswith(MEANT_FOR_EDITING) and _is_edited(folder, name, old)]
    return new | {name: old[name] for name in yours}


def _is_edited(folder: Path, name: str, written: dict[str, str]) -> bool:
    path = folder / name
    if not os.path.lexists(path) or name.endswith(CHECKSUMMED):
        return False
    if written.get(name) == "":  # only the times can tell. If they mislead, the file is set aside, and so not lost.
        return path.lstat().st_mtime_ns > (folder / LISTING).stat().st_mtime_ns
    return digest_of(path) != written.get(name, "")
