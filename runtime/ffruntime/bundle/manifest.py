"""manifest.json: what a bundle holds, and how to run it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Optional

from ffruntime.base.limits import MANIFEST_BYTES
from ffruntime.base.records import from_plain, to_plain
from ffruntime.bundle import MANIFEST
from ffruntime.bundle.foreign import advice_for
from ffruntime.bundle.install import finish_export
from ffruntime.bundle.slots import Slot
from ffruntime.errors import BundleError
from ffruntime.graph import version1
from ffruntime.graph.network import Layer, Mode
from ffruntime.graph.ops import Operation
from ffruntime.graph.stored import Index
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing

FORMAT, VERSION = "ffedge-bundle", 2
REMEDY = "Copy the bundle again, or export it again."


@dataclass(frozen=True)
class File:
    sha256: str
    slots: tuple[Slot, ...] = ()


@dataclass(frozen=True)
class Manifest:
    model_id: str
    target: str
    rule: str
    precision: Literal["int8", "float"]
    preprocessing: Preprocessing
    task: Task
    layers: tuple[Layer, ...]
    modes: dict[str, Mode]
    files: dict[str, File]
    index: Optional[Index] = None  # of weights.npz; version 1 has none
    detector: tuple[Operation, ...] = ()

    def to_bytes(self) -> bytes:
        body = to_plain(self)
        return json.dumps({"format": FORMAT, "format_version": VERSION, "checksum": _digest(body), **body}).encode()


def read_manifest(folder: Path) -> Manifest:
    finish_export(folder)
    path = folder / MANIFEST
    if not path.is_file():
        cause = (
            f"it has no {MANIFEST}" if folder.is_dir() else "it is a file" if folder.exists() else "it does not exist"
        )
        fix = "Make one with `ffexport --target rpi model.pt`."
        if (folder / "library.properties").is_file():
            cause = "it is a C library, for a microcontroller"
            fix = "To try its model here, export the checkpoint again with `--target rpi`, to another folder."
        raise BundleError(advice_for(folder) or f"{folder} is not a bundle: {cause}. {fix}")
    if path.stat().st_size > MANIFEST_BYTES:
        raise BundleError(f"{path} is larger than the limit of {MANIFEST_BYTES >> 20} MB. {REMEDY}")
    try:
        body = json.loads(path.read_bytes())
        if not isinstance(body, dict) or body.pop("format", None) != FORMAT:
            raise ValueError("it is not an ffedge manifest")
        if (version := body.pop("format_version", None)) not in (1, VERSION):
            raise BundleError(
                f"{folder} has bundle format {version!r}; this ffedge reads up to {VERSION}. Upgrade ffedge."
            )
        if body.pop("checksum", None) != _digest(body):
            raise ValueError("its checksum does not match")
        return from_plain(Manifest, version1.migrated(body) if version == 1 else body)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"{path} is damaged: {error}. {REMEDY}") from None


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest(body: dict[str, Any]) -> str:
    return sha256(json.dumps(body, sort_keys=True).encode())
