"""The state folder, as a predictor sees it: which generation is live. Nothing here writes."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Optional

from ffruntime.base.records import from_plain
from ffruntime.bundle import STATE
from ffruntime.bundle.files import Bundle
from ffruntime.bundle.manifest import read_manifest
from ffruntime.errors import BundleError, OptionError

POINTER = "live.json"
STREAM = "stream.npz"  # what a forecaster has learned; it is not part of any generation

log = logging.getLogger("ffedge")


@dataclass(frozen=True)
class Pointer:
    """Replacing this file is what makes a generation live."""

    lineage: tuple[int, ...]  # the live generation, then those to fall back on; the export, 0, is not listed
    newest: int  # numbers are never used twice
    format_version: int = 1


@dataclass(frozen=True)
class _Generation(Bundle):
    """Keeps the files that it has read, since a later update may prune its folder under a running predictor."""

    @cached_property
    def _held(self) -> dict[str, bytes]:
        return {}

    def read(self, name: str) -> bytes:
        if name not in self._held:
            self._held[name] = super().read(name)
        return self._held[name]


class State:
    """What has been learned from one export. It lies in `ROOT/MODEL_ID`, so no other export ever runs it."""

    def __init__(self, export: Path, root: Optional[Path] = None) -> None:
        self.export, self.root = export, export / STATE if root is None else root
        self._manifest = read_manifest(export)
        self.model_id = self._manifest.model_id
        self.folder = self.root / self.model_id
        if self.root.is_file():
            raise OptionError(f"The state folder {self.root} is a file. Give --state a folder.")

    def folder_of(self, generation: int) -> Path:
        return self.folder / f"{generation:06}" if generation else self.export

    def stored(self) -> list[int]:
        """The generations that have a folder, newest first."""
        return sorted((int(path.name) for path in self.folder.glob("[0-9]" * 6)), reverse=True)

    def set_aside(self) -> list[Path]:
        """What was learned from other exports."""
        return sorted(path.parent for path in self.root.glob(f"*/{POINTER}") if path.parent != self.folder)

    def pointer(self) -> Pointer:
        path = self.folder / POINTER
        try:
            return from_plain(Pointer, json.loads(path.read_bytes()))
        except (OSError, ValueError, RecursionError):
            stored = self.stored()
            if stored:
                log.warning("Warning: %s is damaged. Taking the newest good generation.", path)
            return Pointer(tuple(stored), max(stored, default=0))

    def open(self, generation: int) -> Bundle:
        """A generation whose every file matches its checksum."""
        try:
            bundle = Bundle.open(self.folder_of(generation), None if generation else self._manifest)
        except OSError as error:
            raise BundleError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None
        if bundle.manifest.model_id != self.model_id:
            raise BundleError(f"{bundle.folder} comes from another export.")
        if not generation:
            return bundle
        held = _Generation(bundle.folder, bundle.manifest)
        held.checked.update(bundle.checked)
        return held

    def live(self) -> tuple[int, Bundle]:
        """The live generation or, if that is damaged, the last good one."""
        pointer = self.pointer()
        if not pointer.newest and (others := self.set_aside()):
            log.warning("Warning: %s was learned from another export, and is set aside. Running the export.", others[0])
        for generation, fallback in zip(pointer.lineage, (*pointer.lineage[1:], 0)):
            try:
                return generation, self.open(generation)
            except BundleError:
                if self.pointer() != pointer:  # pruned by an update in the meantime
                    return self.live()
                message = "Warning: generation %d, in %s, is damaged. Falling back to %s."
                log.warning(message, generation, self.folder_of(generation), name_of(fallback))
        return 0, self.open(0)


def name_of(generation: int) -> str:
    return f"generation {generation}" if generation else "the export"
