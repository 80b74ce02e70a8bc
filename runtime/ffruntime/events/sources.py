"""The events in a file, a folder or a pipe."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Optional, TextIO, Union

import numpy as np

from ffruntime.base import limits
from ffruntime.base.console import harmless
from ffruntime.data import images, wav
from ffruntime.data.csv.times import elapsed
from ffruntime.data.layouts import files
from ffruntime.errors import DataError, OptionError
from ffruntime.events.stream import Event, EventStream
from ffruntime.forecast.rows import MOST_GROUPS, Reading, readings
from ffruntime.model import Model

PIXELS = {"rgb": 3, "bgr": 3, "grey": 1}  # the bytes in one

log = logging.getLogger("ffedge")


def sound_events(
    model: Model, source: Union[Path, BinaryIO], rate: Optional[float] = None, **options: Any
) -> Iterator[Event]:
    sound, stream = model.preprocessing.sound, EventStream(model, **options)
    assert sound
    if rate is None and not isinstance(source, Path):
        log.info(f"Reading 16-bit mono PCM at {sound.rate} Hz, as the model takes. For another rate, give --rate.")
    return _all(stream, wav.blocks_of(source, sound.rate, rate))


def frame_events(
    model: Model,
    source: Union[Path, BinaryIO],
    video_size: Optional[tuple[int, int]] = None,
    pixels: Optional[str] = None,
    **options: Any,
) -> Iterator[Event]:
    """From a folder of images, in the order of their names, or from raw video. `video_size` is width and height."""
    stream, (height, width, channels) = EventStream(model, **options), model.preprocessing.shape
    if isinstance(source, Path):
        if video_size or pixels:
            raise OptionError("--video-size and --pixels are for raw video on stdin. Leave them out.")
        return _all(stream, _images(source, model))
    pixels = pixels or ("grey" if channels == 1 else "rgb")
    if not video_size:
        log.info(f"Reading {pixels} frames of {width}x{height}, as the model takes. For others, give --video-size.")
    return _all(stream, _video(source, *(video_size or (width, height)), pixels))


def row_events(
    model: Model, source: Union[Path, TextIO], time: Optional[str] = None, where: Sequence[str] = (), **options: Any
) -> Iterator[tuple[str, Event]]:
    """Each with its group, or "". Groups may take turns; each counts time from its first row. A gap ends a state."""
    logs: dict[str, _Log] = {}
    before, answered = None, False
    for reading in readings(model.preprocessing, source, time, where, timed=True):
        if reading.problem and reading.problem != before:
            log.warning(f"Warning: line {reading.line}: {harmless(reading.problem)}.")
        before, answered = reading.problem, answered or reading.sample is not None
        known = logs.pop(reading.group, None)  # so that the latest comes last
        logs[reading.group] = known or _Log(EventStream(model, **options), options.get("rate"))
        yield from ((reading.group, event) for event in logs[reading.group].add(reading))
        if len(logs) > MOST_GROUPS:
            oldest = next(iter(logs))
            yield from ((oldest, event) for event in logs.pop(oldest).stream.finish())
    yield from ((group, event) for group, each in logs.items() for event in each.stream.finish())
    if not answered:
        raise DataError(f"No row got an answer: the model needs {model.preprocessing.shape[1]} row(s) with no gap.")


class _Log:
    """One group's rows."""

    def __init__(self, stream: EventStream, rate: Optional[float]) -> None:
        self.stream, self._period = stream, 1 / (rate or stream.model.preprocessing.rate or 1)
        self._seconds = -self._period
        self._clock: Optional[float] = None

    def add(self, reading: Reading) -> list[Event]:
        if reading.time is not None and self._clock is not None:
            self._seconds += max(elapsed(self._clock, reading.time), 0)
        elif self._clock is None:
            self._seconds += self._period
        self._clock = self._clock if reading.time is None else reading.time
        events = self.stream.finish() if reading.after_gap else []
        return events if reading.values is None else events + self.stream.feed(reading.values, self._seconds)


def _all(stream: EventStream, items: Iterable[np.ndarray]) -> Iterator[Event]:
    """A state that lasts when the source fails, or the user stops it, is still reported."""
    try:
        for item in items:
            yield from stream.feed(item)
    except (DataError, KeyboardInterrupt):
        yield from stream.finish()
        raise
    yield from stream.finish()


def _images(folder: Path, model: Model) -> Iterator[np.ndarray]:
    paths = files.having(images.SUFFIXES, files.find_files(folder))
    if not paths:
        raise DataError(
            f"{folder} is not a folder of images. Give one, or pipe in raw video: "
            "`ffmpeg -i VIDEO -f rawvideo -pix_fmt rgb24 - | ffrun stream BUNDLE - --events --video-size WxH`."
        )
    frame = None
    for path in paths:
        try:
            frame = images.read_image(path, model.preprocessing)
        except DataError as error:
            if frame is None and path == paths[-1]:
                raise
            log.warning("Left out %s", error)
        if frame is not None:  # the frame before stands in for a damaged one, so that time goes on
            yield frame


def _video(stream: BinaryIO, width: int, height: int, pixels: str) -> Iterator[np.ndarray]:
    limits.check(width * height, limits.IMAGE_PIXELS, "pixels in a frame", "Scale the video down.")
    size, count = width * height * PIXELS[pixels], 0
    while len(frame := stream.read(size)) == size:
        count += 1
        yield np.frombuffer(frame, np.uint8).reshape(height, width, -1)[..., :: -1 if pixels == "bgr" else 1]
    if frame or not count:
        raise DataError(
            f"The video ends after {count} frame(s) of {width}x{height} {pixels} pixels and {len(frame):,} bytes. "
            "Check --video-size and --pixels."
        )
