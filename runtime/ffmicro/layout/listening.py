"""How a model's C library listens to a stream: its constants, and the memory of its listener."""

import math
from itertools import accumulate
from typing import Literal

import numpy as np

from ffmicro.layout.logmel import describe_front_end
from ffmicro.layout.syntax import WORD, Constant, round_up
from ffruntime.graph.event_settings import settings_of
from ffruntime.graph.network import Network

# What the firmware gives: 16-bit samples, rows of readings, or the results of its own calls of predict.
Feed = Literal["pcm", "rows", "results"]

HANDLE_BYTES = 88  # an ffm_listener
# Upper bounds, which the tests hold against builds for each core at -Os. The stack is beside that of predict.
CODE_BYTES: dict[Feed, int] = {"pcm": 4096, "rows": 1536, "results": 1024}
STACK_BYTES = 192


class Listening:
    def __init__(self, network: Network, feed: Feed, classes: int) -> None:
        self.feed, self.classes, self._labels = feed, classes, network.task.labels
        preprocessing = network.preprocessing
        self.settings = settings_of(preprocessing, network.task)
        self.sound = preprocessing.sound if feed == "pcm" else None
        rows = preprocessing.shape[1] if feed == "rows" else 1
        self.length = preprocessing.sound.clip if preprocessing.sound else rows

        self._own = None if self.sound else preprocessing.sound
        self._inputs = inputs = 0 if feed == "results" else math.prod(preprocessing.shape)
        window = self.sound.window if self.sound else 0
        parts = 4 * max(inputs, window), 2 * inputs * bool(window), 2 * window, self.settings.smoothing * classes
        *self._offsets, self.memory_bytes = accumulate(round_up(size, WORD) for size in parts)

    @classmethod
    def of(cls, network: Network, spare_classes: int = 0) -> "Listening | None":
        """None for a model that has nothing to gain from a listener."""
        preprocessing, task = network.preprocessing, network.task
        classes = task.outputs + spare_classes if task.classifies else 0
        if preprocessing.sound and not preprocessing.sound.centred:
            return cls(network, "pcm", classes)
        if preprocessing.kind == "series" and not task.horizon:
            return cls(network, "rows", classes)
        return cls(network, "results", classes) if classes and preprocessing.kind != "array" else None

    @property
    def bytes(self) -> int:
        """Of the model's listener."""
        return round_up(HANDLE_BYTES + self.memory_bytes, 8)

    @property
    def buffer_bytes(self) -> int:
        """What listening adds to the model's input. A front end that centres its clips is the firmware's own."""
        if self.feed != "results":
            return self.bytes - 4 * self._inputs
        return self.bytes + 2 * self.length + 4 * self._own.points if self._own else 0

    @property
    def stack_bytes(self) -> int:
        return STACK_BYTES * (self.feed != "results")

    @property
    def code_bytes(self) -> int:
        return CODE_BYTES[self.feed]

    def describe(self) -> list[Constant]:
        settings, sound = self.settings, self.sound
        constants = describe_front_end(sound) if sound else []
        threshold, release = settings.levels(len(self._labels)) if self.classes else (1, 1)
        if self.classes:
            background = [label in settings.background for label in self._labels]
            background += [False] * (self.classes - len(background))
            constants.append(Constant("background", "uint8_t", np.array(background, np.uint8)))
        fields = {
            "network": "&network",
            "sound": "&logmel" if sound else "NULL",
            "length": self.length,
            "hop": settings.hop,
            "steps": sound.frames if sound else self.length,
            "step_hop": settings.hop // sound.hop if sound else settings.hop,
            "classes": self.classes,
            "background": "background" if self.classes else "NULL",
            "smoothing": settings.smoothing,
            "hold": settings.hold,
            "threshold": threshold,
            "release": release,
            "lasting": settings.lasting,
            **dict(zip(("levels", "samples", "votes"), self._offsets, strict=True)),
            "bytes": self.memory_bytes,
        }
        return [*constants, Constant("listening", "ffm_listening", fields)]
