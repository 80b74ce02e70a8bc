"""Image files."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ffruntime.base import limits
from ffruntime.data.arrays import LARGEST_KEPT_SIDE, describe_images
from ffruntime.data.layouts.archives import reading
from ffruntime.data.samples import ReadOptions
from ffruntime.errors import DataError
from ffruntime.inputs import pixels
from ffruntime.inputs.preprocess import Preprocessing

JPEG_SUFFIXES = {".jfif", ".jpeg", ".jpg"}
SUFFIXES = JPEG_SUFFIXES | {".avif", ".bmp", ".gif", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
LARGE_JPEG_BYTES, READ_AHEAD, MOST_THREADS = 200_000, 12, 4

_DEEP_COLOUR = re.compile(r"RGBX?;16[BLN]")  # Pillow's names for 16 bits a channel, in each byte order


def read_image(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    with reading(path, "image"):
        return preprocessing.sample(_decode(path, max(preprocessing.shape[:2])))


def in_turn(read: Callable[[Path], np.ndarray], paths: Sequence[Path]) -> Iterator[Callable[[], np.ndarray]]:
    """For each file, a call that returns or raises what `read` does. Large JPEGs are read ahead, on several cores."""
    for start in range(0, len(paths), READ_AHEAD):
        batch = paths[start : start + READ_AHEAD]
        if not all(map(_is_large_jpeg, batch)):
            yield from (partial(read, path) for path in batch)
            continue
        from concurrent.futures import ThreadPoolExecutor  # here, to spare the start-up of most programs

        # The filters of warnings belong to the process, so the threads would not put them back as they were.
        with warnings.catch_warnings(), ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            warnings.simplefilter("ignore")
            results = [pool.submit(read, path).result for path in batch]
        yield from results


def _is_large_jpeg(path: Path) -> bool:
    """Such a file takes long, and never becomes a whole frame in memory."""
    try:
        return path.suffix.lower() in JPEG_SUFFIXES and path.stat().st_size > LARGE_JPEG_BYTES
    except OSError:
        return False  # Reading reports it.


def describe_files(paths: Sequence[Path], options: ReadOptions) -> Preprocessing:
    return describe_images(_readable(paths), options)


def _readable(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    def read(path: Path) -> np.ndarray:
        with reading(path, "image"):
            return _decode(path, LARGEST_KEPT_SIDE)

    failures = []
    for frame in in_turn(read, paths):
        try:
            yield frame()
        except DataError as error:
            failures.append(error)
    if len(failures) == len(paths):
        raise failures[-1]


def _decode(path: Path, side: int) -> np.ndarray:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            # Pillow warns of odd metadata, and of sizes that our own limit refuses.
            warnings.simplefilter("ignore")
            with Image.open(path) as image:
                # A JPEG decodes several times faster at a fraction of its size. Four times the side keeps it sharp.
                image.draft(None, (4 * side, 4 * side))
                deep_colour = image.mode == "RGB" and any(_DEEP_COLOUR.search(str(tile[3])) for tile in image.tile)
                frame = pixels.from_pillow(image)
            return frame.astype(np.uint16) << 8 | _low_bytes(path) if deep_colour else frame
    except UnidentifiedImageError:
        raise DataError("this is not an image that can be read. Save it as PNG or JPEG.") from None
    except Image.DecompressionBombError:
        raise DataError(f"it has over {limits.IMAGE_PIXELS:,} pixels, which is the limit. Scale it down.") from None


def _low_bytes(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of a 16-bit colour. Told the opposite byte order, it gives the low one."""
    from PIL import Image

    def swapped(mode: Any) -> Any:
        if isinstance(mode, tuple):
            return (swapped(mode[0]), *mode[1:])
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    with Image.open(path) as image:
        tiles: list[Any] = [getattr(tile, "_make", tuple)([*tile[:3], swapped(tile[3])]) for tile in image.tile]
        image.tile = tiles
        return pixels.from_pillow(image)
