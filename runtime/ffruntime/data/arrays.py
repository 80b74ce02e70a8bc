"""What kind of input a set of arrays is, and the whole set as a network takes it."""

from collections.abc import Iterable
from typing import Any, Optional

import numpy as np

from ffruntime.data.disk_array import allocate, chunks, release
from ffruntime.data.normal import are_signals
from ffruntime.data.samples import ReadOptions
from ffruntime.errors import DataError
from ffruntime.inputs import pixels
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.resize import QUICK_TAPS

LARGEST_KEPT_SIDE = 96
PHOTO_SIDE = 64
SURVEYED = 64
RANGE_SIDE = 256  # so many pixels a side are enough to find the range


def survey(items: Any) -> list[Any]:
    """A few items from all over a set, to choose its input from."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(len(items), SURVEYED), dtype=int).tolist()]


def describe_images(frames: Iterable[np.ndarray], options: ReadOptions) -> Preprocessing:
    """Small images of one size keep it. Photos become squares that a low-power board can afford."""
    shapes, thinned = [], []
    for frame in map(pixels.channels_last, frames):
        step = max(frame.shape) // RANGE_SIDE + 1
        shapes.append(frame.shape)
        thinned.append(frame[::step, ::step, :3].copy())
    sizes = {shape[:2] for shape in shapes}
    height, width = next(iter(sizes))
    if len(sizes) > 1 or height * width > LARGEST_KEPT_SIDE**2:
        height = width = min(PHOTO_SIDE, int(np.median([min(shape[:2]) for shape in shapes])))
    height, width = options.size or options.preferred_size or (height, width)
    channels = 3 if any(shape[2] > 1 for shape in shapes) else 1
    found = None if options.depth else pixels.find_range(thinned)
    shape, resize = (height, width, channels), options.resize or "crop"
    described = Preprocessing("image", shape, "uint8", resize, pixel_range=found, most_taps=QUICK_TAPS)
    if options.framing:
        described = options.framing(described, tuple(np.median([each[:2] for each in shapes], axis=0)))
    return described.at_depth(options.depth)


def describe(x: Any, options: ReadOptions) -> Preprocessing:
    if not isinstance(x, np.ndarray):
        examples = survey(x)
        frames = [pixels.from_pillow(item) if hasattr(item, "getexif") else np.asarray(item) for item in examples]
        if hasattr(examples[0], "getexif") or len({frame.shape for frame in frames}) > 1:
            return describe_images(frames, options)
        x = np.stack(frames)
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or not x.size:
        raise DataError(
            f"x is {x.dtype} of shape {x.shape}. It must be numbers, as [samples, features], "
            "[samples, time, channels] or [samples, height, width, channels]."
        )
    if _are_images(x, deep=bool(options.depth)):
        return describe_images(survey(x), options)
    options.refuse("for images, and this data is not raw pixels", "input_size", "depth")
    if options.task == "anomaly" and are_signals(x):
        return Preprocessing("series", (1, x.shape[1], 1), "float32")
    if x.ndim <= 2:
        return Preprocessing("table", (1, 1, x[0].size), "float32")
    if x.ndim == 3:
        _, time, channels = x.shape
        if time <= 16 and channels >= 32:
            time, channels = channels, time
        return Preprocessing("series", (1, time, channels), "float32")
    _, height, width, channels = x.shape
    if 1 < height < min(width, channels) or (height == 1 and channels >= 16):
        height, width, channels = width, channels, height
    return Preprocessing("series" if height == 1 else "array", (height, width, channels), "float32")


def convert(x: Any, preprocessing: Preprocessing, color: str = "rgb") -> np.ndarray:
    """Every sample through `preprocessing.sample`. An array that is already right is not copied."""
    scale: Optional[float] = None
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.size:
        exact = x.shape[1:] in (preprocessing.shape, _without_unit_axes(preprocessing))
        if exact and x.dtype == preprocessing.dtype and color == "rgb" and _is_finite(x):
            return x.reshape(len(x), *preprocessing.shape)
        # One scale for the set, or a dark frame among 0-255 floats would pass for 0-1.
        scale = _pixel_scale(x) if preprocessing.kind == "image" and not preprocessing.pixel_range else None
    converted = allocate((len(x), *preprocessing.shape), preprocessing.dtype)
    for part in chunks(converted):
        for index in range(part.start, part.stop):
            try:
                converted[index] = preprocessing.sample(pixels.to_uint8(x[index], scale) if scale else x[index], color)
            except DataError as error:
                raise DataError(f"Sample {index}: {error}") from None
            release(x)
    return converted


def _are_images(x: np.ndarray, deep: bool) -> bool:
    if x.ndim == 4:
        sides = x.shape[1:3] if x.shape[3] in (1, 3, 4) else x.shape[2:] if x.shape[1] in (1, 3, 4) else (0,)
        shaped = min(sides) > 4 and (x.dtype == np.uint8 or 4 not in (x.shape[1], x.shape[3]))
    elif x.ndim == 3:
        short, long = sorted(x.shape[1:])
        shaped = (short >= 16 and long <= 4 * short) or (
            short > 4 and long <= short * (2 if x.dtype == np.uint8 else 1)
        )
    else:
        shaped = False
    return shaped and (deep or x.dtype.char == "H" or _pixel_scale(x) is not None)


def _pixel_scale(x: np.ndarray) -> Optional[float]:
    return pixels.pixel_scale(np.array([(x[part].min(), x[part].max()) for part in chunks(x)]))


def _without_unit_axes(preprocessing: Preprocessing) -> tuple[int, ...]:
    return tuple(side for side in preprocessing.shape if side > 1)


def _is_finite(x: np.ndarray) -> bool:
    return x.dtype.kind != "f" or all(np.isfinite(x[part]).all() for part in chunks(x))
