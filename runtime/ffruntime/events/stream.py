"""Events from a live loop: give it whatever the sensor has read, and get what has happened."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Optional, Union

import numpy as np

from ffruntime.data.wav import check_hop, check_rate
from ffruntime.errors import OptionError
from ffruntime.events.trigger import Span, Trigger
from ffruntime.events.windows import FrameWindows, RowWindows, SoundWindows, Window
from ffruntime.graph.event_settings import CERTAIN, EventSettings, settings_of, whole_frames
from ffruntime.graph.network import ANOMALY
from ffruntime.model import Model


@dataclass(frozen=True)
class Event:
    time: float  # seconds from the start of the stream
    end: float
    label: str
    confidence: float


class EventStream:
    """One for each microphone, sensor or camera. It follows the model through `finetune` and `reload`.

    `rate` is the samples, rows or frames a second. `hop`, in seconds, `smoothing` and the model's `min_confidence`
    replace what training chose.
    """

    def __init__(
        self, model: Model, rate: Optional[float] = None, hop: Optional[float] = None, smoothing: Optional[int] = None
    ) -> None:
        if not model.task.classifies:
            raise OptionError("This model gives numbers, and events are of classes. Train a classifier.")
        if rate is not None and model.preprocessing.sound:
            check_rate(rate)
        elif rate is not None and not 0 < rate < math.inf:
            raise OptionError(f"The rate cannot be {rate}. Give the rows or frames a second.")
        self.model, self._rate, self.settings = model, rate, _settings(model, rate, hop, smoothing)
        self._begin()

    @property
    def label(self) -> Optional[str]:
        """What is going on now. Unlike a prediction's label, it does not flicker."""
        active = self._trigger.active
        return self._name(active.index) if active else None

    def feed(self, data: Any, time: Optional[float] = None) -> list[Event]:
        """Take a block of sound of any length, one row, or one frame. The last two may bring their `time`."""
        return self._events(self._windows.add(data, time))

    def finish(self) -> list[Event]:
        """End the stream, and with it a state that still lasts. What is fed next begins another, at time 0."""
        events = self._events(self._windows.finish()) + self._named(self._trigger.finish())
        self._begin()
        return events

    def _begin(self) -> None:
        preprocessing, settings = self.model.preprocessing, self.settings
        self._windows: Union[SoundWindows, RowWindows, FrameWindows]
        if preprocessing.sound:
            self._windows = SoundWindows(preprocessing.sound, settings, self._rate)
        elif preprocessing.kind in ("series", "table"):
            self._windows = RowWindows(preprocessing, settings, self._rate)
        else:
            self._windows = FrameWindows(preprocessing, settings, self._rate, self.model.color)
        self._begin_trigger()

    def _begin_trigger(self) -> None:
        self._labels = self.model.labels
        self._trigger = Trigger(self.settings, self._labels)
        self._spans: dict[int, tuple[float, float]] = {}  # of the windows that an event may yet name
        self._last: tuple[Optional[np.ndarray], Any, Optional[list[int]]] = None, None, None  # sample, bundle, votes

    def _events(self, windows: Iterable[Window]) -> list[Event]:
        events = []
        for window in windows:
            model = copy(self.model)  # another thread may reload it
            if model.labels != self._labels:
                events += self._named(self._trigger.finish())
                self._begin_trigger()
            trigger = self._trigger
            span = trigger.step(self._votes(model, window.sample))
            self._spans[trigger.window] = window.start, window.end
            events += self._named(span)
            named, oldest = trigger.active[1:3] if trigger.active else (), trigger.window - self.settings.smoothing
            self._spans = {number: each for number, each in self._spans.items() if number > oldest or number in named}
        return events

    def _votes(self, model: Model, sample: Optional[np.ndarray]) -> Optional[list[int]]:
        if sample is None:
            return None
        if sample is not self._last[0] or model.bundle is not self._last[1]:
            model.color = "rgb"  # as every prepared sample is
            result = model.predict(sample)
            unknown = result.unknown and not model.label_unknown
            if model.task.detects_anomalies:  # its events are its anomalies
                self._last = sample, model.bundle, [CERTAIN * result.unknown]
            else:
                self._last = sample, model.bundle, None if unknown else self._trigger.votes(result.scores)
        return self._last[2]

    def _named(self, span: Optional[Span]) -> list[Event]:
        if span is None:
            return []
        start, end = self._spans[span.first][0], self._spans[span.last][1]
        return [Event(round(start, 6), round(end, 6), self._name(span.index), span.confidence)]

    def _name(self, index: int) -> str:
        return ANOMALY if self.model.task.detects_anomalies else self._labels[index]


def _settings(model: Model, rate: Optional[float], hop: Optional[float], smoothing: Optional[int]) -> EventSettings:
    preprocessing, sound = model.preprocessing, model.preprocessing.sound
    settings = settings_of(preprocessing, model.task)
    if hop is not None and sound:
        check_hop(hop, sound)
        settings = replace(settings, hop=whole_frames(hop * sound.rate, sound))
    elif hop is not None:
        if not 0 < hop < math.inf:
            raise OptionError(f"The hop must be above 0 seconds, not {hop}.")
        settings = replace(settings, hop=max(round(hop * (rate or preprocessing.rate or 1)), 1))
    smoothing = settings.smoothing if smoothing is None else smoothing
    return replace(settings, smoothing=smoothing, threshold=model.min_confidence or settings.threshold)
