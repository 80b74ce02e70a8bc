"""Files that hold whole sets: .npz and .npy, IDX, and CIFAR-10's binary batches."""

import contextlib
import re
import struct
import tokenize
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Optional

import numpy as np

from ffruntime.data.disk_array import read_array
from ffruntime.data.groups import numbered
from ffruntime.data.samples import Raw
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import quoted

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IDX_IMAGES = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")
CIFAR_BATCHES = {"train": "data_batch_*.bin", "test": "test_batch.bin"}
CIFAR_RECORD = 1 + 3 * 32 * 32
DAMAGE = (
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    struct.error,
    tokenize.TokenError,
    zlib.error,
)


@contextlib.contextmanager
def reading(path: Path, form: str, damage: type[Exception] = OSError) -> Iterator[None]:
    """Turn whatever a damaged or missing file raises into a DataError that names it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (OSError, damage, *DAMAGE) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:100]
        raise DataError(f"{path} is not a whole {form} ({cause}). Copy or save it again.") from None


def read_npy(path: Path) -> np.ndarray:
    with reading(path, ".npy file"), path.open("rb") as file:
        return _read_npy(file)


def read_npz(path: Path, split: str) -> Optional[Raw]:
    import zipfile

    with reading(path, ".npz file", zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        pairs = [(f"x_{split}", f"y_{split}"), *([("x", "y")] if split == "train" else [])]
        if len(members) == 1 and split == "train":
            pairs.append((next(iter(members)), ""))
        for x, y in pairs:
            if x in members:
                samples = _read_npy(archive.open(members[x]))
                named = members.get(f"groups_{split}") or (members.get("groups") if split == "train" else None)
                groups = numbered(_read_npy(archive.open(named)), len(samples)) if named else None
                if y in members:
                    return Raw(samples, _read_npy(archive.open(members[y])), groups=groups)
                known = x, "x_test", "y_test", "groups", "groups_train", "groups_test"
                others = [name for key, name in members.items() if key not in known]
                shapes = {name[:-4]: _read_header(archive.open(name))[0] for name in others if name.endswith(".npy")}
                unread = tuple(name for name in shapes if shapes[name][:1] == samples.shape[:1])
                return Raw(samples, groups=groups, unread=unread)
        if not members.keys() & {"x", "x_train", "x_test"} and len(members) != 1:
            raise DataError(f"it holds {quoted(members) or 'nothing'}. Save it with np.savez(path, x=..., y=...).")
    return None


def _read_header(stream: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    read_header = (
        formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    )
    return read_header(stream)


def _read_npy(stream: Any) -> np.ndarray:
    """Reads the header first, so that a huge array goes to disk or is refused before memory is spent on it."""
    shape, fortran_order, dtype = _read_header(stream)
    if dtype.hasobject:
        raise DataError("it holds Python objects, which are never unpickled. Save numbers, and text as y.astype(str).")
    if not shape:
        raise DataError("it holds a single value. Save arrays with one entry per sample.")
    return read_array(stream, shape[::-1], dtype).T if fortran_order else read_array(stream, shape, dtype)


def holds_idx(folder: Path) -> bool:
    return any(IDX_IMAGES.fullmatch(path.name) for path in folder.glob("*idx3-ubyte*"))


def read_idx(folder: Path, split: str) -> Optional[Raw]:
    for path in sorted(folder.glob("*idx3-ubyte*")):
        match = IDX_IMAGES.fullmatch(path.name)
        if match and path.is_file() and split == ("test" if "t10k" in match[1] or "test" in match[1] else "train"):
            labels = folder / f"{match[1]}labels{match[2]}idx1-ubyte"
            return Raw(_read_idx(path), _read_idx(labels if labels.is_file() else Path(f"{labels}{match[3] or ''}")))
    return None


def _read_idx(path: Path) -> np.ndarray:
    import gzip

    with reading(path, "IDX file"), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in IDX_TYPES or not axes:
            raise ValueError("its header is wrong")
        array = read_array(file, struct.unpack(f">{axes}I", file.read(4 * axes)), IDX_TYPES[code])
        if file.read(1):
            raise ValueError("it is longer than its header says")
        return array


def holds_cifar(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in CIFAR_BATCHES.values())


def read_cifar(folder: Path, split: str) -> Optional[Raw]:
    images, labels = [], []
    for path in sorted(folder.glob(CIFAR_BATCHES[split])) if split in CIFAR_BATCHES else ():
        with reading(path, "CIFAR-10 batch"), path.open("rb") as file:
            count, rest = divmod(path.stat().st_size, CIFAR_RECORD)
            if rest or not count:
                raise ValueError(f"a record has {CIFAR_RECORD} bytes")
            records = read_array(file, (count, CIFAR_RECORD), np.uint8)
        labels.append(records[:, 0].copy())
        images.append(np.stack(np.split(records[:, 1:], 3, axis=1), axis=2).reshape(-1, 32, 32, 3))
    if not images:
        return None
    meta = folder / "batches.meta.txt"
    names = meta.read_text("utf-8", "replace").split() if meta.is_file() else []
    return Raw(np.concatenate(images), np.concatenate(labels), tuple(names))
