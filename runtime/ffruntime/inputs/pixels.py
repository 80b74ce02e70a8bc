"""Pixels of any type, layout and size to the uint8 image that a network takes."""

from collections.abc import Sequence
from typing import Any, Optional

import numpy as np

from ffruntime.base import limits
from ffruntime.errors import DataError
from ffruntime.inputs.resize import centre_crop, resize

LUMA = 77, 150, 29  # ITU-R 601, in 256ths
# Sensors put 10, 12 or 14 bits in a uint16, and a dark frame of one looks like a bright frame of another.
DEEPEST_SENSOR = 2**14 - 1
ENOUGH_LEVELS = 32  # floats that span fewer of 0-255 are readings, such as degrees, and not a dim picture

PixelRange = tuple[float, float]  # the values that become 0 and 255


def from_pillow(image: Any) -> np.ndarray:
    """A Pillow image as it is shown: upright, and with its transparent parts on white."""
    from PIL import Image, ImageOps

    limits.check(image.width * image.height, limits.IMAGE_PIXELS, "pixels in an image", "Scale it down.")
    if image.getexif():
        # Given a file's name, Pillow maps an uncompressed TIFF into memory with its sides already swapped.
        name, image.filename = getattr(image, "filename", ""), ""
        image.load()
        image.filename = name
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        levels = np.asarray(image)
        return levels.astype(np.uint16) if image.mode == "I" and 0 <= levels.min() <= levels.max() < 65536 else levels
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB"))


def pixel_scale(values: np.ndarray) -> Optional[float]:
    """What takes these values to 0-255, or None where they are not recognisably pixels."""
    if values.dtype == np.uint8:
        return 1
    if values.dtype == np.int8:
        return None
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "iu":
        if low >= 0 and high <= 255:
            return 1
        return 1 / 257 if values.dtype.char == "H" and high > DEEPEST_SENSOR else None
    # The margins let through the overshoot of a cubic resize.
    if low >= -0.05 and high <= 1.05:
        return 255
    just_over_one = high < 4 and not high.is_integer()
    return 1 if low >= -high / 20 and high <= 268 and not just_over_one else None


def find_range(frames: Sequence[np.ndarray]) -> Optional[PixelRange]:
    """The range that holds the signal of deep frames. It is None where plain 8-bit pixels would do as well."""
    deep = [frame for frame in frames if frame.dtype != np.uint8 and np.isfinite(frame).all()]
    if 2 * len(deep) <= len(frames):
        return None
    least, most = min(float(frame.min()) for frame in deep), max(float(frame.max()) for frame in deep)
    scale = pixel_scale(np.array([least, most], np.result_type(*{frame.dtype for frame in deep})))
    # A few dead pixels in each frame, or a few blank frames, must not squeeze the rest into a level or two.
    lows, highs = np.array([np.percentile(frame.astype(np.float64), [1, 99]) for frame in deep]).T
    low, high = np.sort(lows)[len(deep) // 20], np.sort(highs)[-1 - len(deep) // 20]
    margin = (high - low) / 2 or most - least
    low, high = max(low - margin, least), min(high + margin, most)
    if scale and scale >= 1:
        whole = all(np.allclose(frame * float(scale), np.round(frame * float(scale)), 0, 0.01) for frame in deep)
        if whole or (high - low) * scale >= ENOUGH_LEVELS:
            return None
    return (float(low), float(high)) if high > low else None


def to_uint8(values: np.ndarray, scale: float, low: float = 0) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    return ((values.astype(np.float32) - np.float32(low)) * np.float32(scale)).round().clip(0, 255).astype(np.uint8)


def channels_last(frame: np.ndarray) -> np.ndarray:
    """[height, width, channels] from a grey, channels-first or batch-of-one frame."""
    given = frame.shape
    if frame.ndim == 4 and len(frame) == 1:
        frame = frame[0]
    if frame.ndim == 2:
        frame = frame[:, :, None]
    if frame.ndim == 3 and frame.shape[2] > 4 and len(frame) in (1, 3, 4):
        frame = frame.transpose(1, 2, 0)
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
        raise DataError(f"An array of shape {given} is not an image. Pass one frame as height x width x 1, 3 or 4.")
    return frame


def fit_frame(frame: np.ndarray, shape: tuple[int, int, int], crop: bool, bgr: bool, most_taps: int) -> np.ndarray:
    """`frame` has its channels last."""
    height, width, channels = shape
    if min(frame.shape[:2]) < min(height, width, 5):
        raise DataError(f"An array of {frame.shape[0]} x {frame.shape[1]} is too thin to be an image. Pass one frame.")
    if frame.dtype != np.uint8:
        frame = frame[:, :, :3]
        scale = pixel_scale(frame)
        if scale is None:
            raise _not_pixels(frame)
        frame = to_uint8(frame, scale)
    if frame.shape[:2] != (height, width):
        frame = resize(centre_crop(frame, height, width) if crop else frame, height, width, most_taps)
    order = (0, 0, 0) if frame.shape[2] == 1 else (2, 1, 0) if bgr else (0, 1, 2)
    planes = [frame[:, :, channel] for channel in order]
    if channels == 1 < frame.shape[2]:
        red, green, blue = (plane.astype(np.uint16) * share for plane, share in zip(planes, LUMA))
        planes = [(red + green + blue + 128) >> 8]
    fitted = np.empty(shape, np.uint8)
    for channel in range(channels):  # far quicker than one copy, whose inner loop would be three bytes long
        fitted[:, :, channel] = planes[channel]
    return fitted


def _not_pixels(frame: np.ndarray) -> DataError:
    values = f"These {frame.dtype} values run from {frame.min():g} to {frame.max():g}"
    if frame.min() >= 0 and frame.max() > 255:
        return DataError(
            f"{values}, so they are not raw pixels of 8 bits, and do not show how many bits they have. "
            "Give the camera's depth: for 12 bits, depth=12 in ffruntime.load, or --depth 12."
        )
    return DataError(
        f"{values}, so they are not raw pixels. Pass 0-255 or floats in 0-1, not normalised and not signed."
    )
