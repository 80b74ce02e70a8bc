"""Telling an ONNX or TFLite file by its content, so that a command that cannot take it names the one that can."""

import os
import shlex
from pathlib import Path
from typing import BinaryIO, Optional, Union

from ffruntime.bundle import MANIFEST

TFLITE_MAGIC = b"TFL3"  # after the first four bytes
ONNX_FIELDS = {1, 7, 8}  # that every model has: its version, its graph and its operator sets
MOST_FIELDS = 1000


def advice_for(path: Union[str, Path]) -> Optional[str]:
    """A whole error message if `path` is an ONNX or TFLite file, and otherwise None."""
    path = Path(path)
    kind = format_of(path)
    if kind is None:
        return None
    if (bundle := _bundle_of(path)) is not None:
        return (
            f"{path} is one file of a bundle. Give ffrun the whole folder: `ffrun predict {_quoted(bundle)} INPUT`.\n"
            "To export, profile or train it again, give the checkpoint that it came from, such as model.pt."
        )
    if kind == "ONNX":
        return (
            f"{path} is an ONNX network. Make a checkpoint of it first: `fftrain DATA --model {_quoted(path)}`.\n"
            "ffprofile and ffexport take that checkpoint, and ffrun takes the bundle that ffexport writes."
        )
    return (
        f"{path} is a TFLite file, which ffedge cannot import.\n"
        "Give the ONNX or PyTorch model that it came from: `fftrain DATA --model NET.onnx`, "
        "or fftrain.fit(x, y, model=module, pretrained=True)."
    )


def format_of(path: Path) -> Optional[str]:
    """`ONNX`, `TFLite`, or None for anything else. It reads a few bytes, whatever the file's size."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            if file.read(8)[4:] == TFLITE_MAGIC:
                return "TFLite"
            return "ONNX" if _protobuf_fields(file) >= ONNX_FIELDS else None
    except (OSError, ValueError):
        return None


def _bundle_of(path: Path) -> Optional[Path]:
    """The bundle whose manifest lists this file. A user's own network may lie in a bundle's folder too."""
    path = path.absolute()
    for folder in list(path.parents)[:2]:
        listing = folder / MANIFEST
        if listing.is_file() and f'"{path.relative_to(folder).as_posix()}"'.encode() in listing.read_bytes():
            return folder
    return None


def _protobuf_fields(file: BinaryIO) -> set[int]:
    """The numbers of the outermost fields. None are found unless they fill the file exactly."""
    size, found = file.seek(0, os.SEEK_END), set[int]()
    file.seek(0)
    for _ in range(MOST_FIELDS):
        if file.tell() >= size:
            break
        number, wire_type = divmod(_varint(file), 8)
        if wire_type not in (0, 2):  # a model's own fields are integers, or have a length
            break
        value = _varint(file)
        file.seek(min(value, size) if wire_type == 2 else 0, os.SEEK_CUR)
        found.add(number)
    return found if file.tell() == size else set()


def _varint(file: BinaryIO) -> int:
    value = 0
    for place, byte in zip(range(10), iter(lambda: file.read(1), b"")):
        value |= (byte[0] & 127) << 7 * place
        if byte[0] < 128:
            return value
    raise ValueError("not a protobuf integer")


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
