"""Image files."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ffruntime.base import limits
from ffruntime.data.arrays import LARGEST_KEPT_SIDE, describe_images
from ffruntime.data.layouts.archives import reading
from ffruntime.data.samples import ReadOptions
from ffruntime.errors import DataError
from ffruntime.inputs import pixels
from ffruntime.inputs.preprocess import Preprocessing

SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def read_image(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    with reading(path, "image"):
        return preprocessing.sample(_decode(path, max(preprocessing.shape[:2])))


def describe_files(paths: Sequence[Path], options: ReadOptions) -> Preprocessing:
    shapes = []
    failure = None
    for path in paths:
        try:
            with reading(path, "image"):
                shapes.append(np.atleast_3d(_decode(path, LARGEST_KEPT_SIDE)).shape)
        except DataError as error:
            failure = error
    if failure and not shapes:
        raise failure
    return describe_images(shapes, options)


def _decode(path: Path, side: int) -> np.ndarray:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            # Pillow warns of odd metadata, and of sizes that our own limit refuses.
            warnings.simplefilter("ignore")
            with Image.open(path) as image:
                # A JPEG decodes several times faster at a fraction of its size. Four times the side keeps it sharp.
                image.draft(None, (4 * side, 4 * side))
                return pixels.from_pillow(image)
    except UnidentifiedImageError:
        raise DataError("this is not an image that can be read. Save it as PNG or JPEG.") from None
    except Image.DecompressionBombError:
        raise DataError(f"it has over {limits.IMAGE_PIXELS:,} pixels, which is the limit. Scale it down.") from None
