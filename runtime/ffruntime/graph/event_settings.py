"""How a model's answers become events. Training stores this in the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional

from ffruntime.errors import OptionError
from ffruntime.inputs.preprocess import Preprocessing, name_key, quoted
from ffruntime.inputs.sound import LogMel

if TYPE_CHECKING:
    from ffruntime.graph.task import Task

BACKGROUND = {"silence", "noise", "unknown", "background"}
MOST_SMOOTHING = 32
CERTAIN = 255  # the vote for a probability of 1. Whole votes add up to the same on every machine
WINDOWS_PER_CLIP, WINDOWS_ON_A_CHIP = 8, 6  # a chip that listens has time for fewer


@dataclass(frozen=True)
class EventSettings:
    hop: int  # samples, rows or frames from one window to the next
    smoothing: int  # windows whose probabilities are averaged
    threshold: float  # that this mean must reach
    hold: int  # windows for which a class may fade before its event is over, and another can begin
    lasting: bool  # a state is reported when it ends; a word or a gesture at once
    background: tuple[str, ...] = ()  # labels that give no event

    def __post_init__(self) -> None:
        if not 1 <= self.smoothing <= MOST_SMOOTHING:
            raise OptionError(f"Smooth over 1 to {MOST_SMOOTHING} windows, not {self.smoothing}.")
        if not 0 < self.threshold <= 1:
            raise OptionError(f"The threshold of an event must be above 0 and at most 1, not {self.threshold}.")
        if self.hop < 1 or self.hold < 0:
            raise OptionError("The hop must be at least one sample, row or frame, and the hold cannot be negative.")

    def levels(self, classes: int) -> tuple[int, int]:
        """The mean vote at which an event begins, and the one down to which it goes on: halfway to chance."""
        threshold = max(round(CERTAIN * self.threshold), 1)
        return threshold, min((threshold + CERTAIN // classes + 1) // 2, threshold)


def settings_of(preprocessing: Preprocessing, task: "Task") -> EventSettings:
    """The model's own, or what suits its input if it has none."""
    return task.events or default_settings(preprocessing, task.labels)


def default_settings(
    preprocessing: Preprocessing,
    labels: Sequence[str],
    background: Sequence[str] = (),
    lasting: Optional[bool] = None,
) -> EventSettings:
    sound, rows = preprocessing.sound, preprocessing.shape[1] if preprocessing.kind == "series" else 1
    if sound:
        hop = whole_frames(sound.clip / (WINDOWS_PER_CLIP if sound.centred else WINDOWS_ON_A_CHIP), sound)
    else:
        hop = max(rows // WINDOWS_PER_CLIP, 1)
    if lasting is None:
        lasting = not sound and preprocessing.takes != "whole"
    # Windows that overlap repeat each other's mistakes, so more of them must agree than of frames.
    smoothing, threshold, hold = (3, 0.8, 2) if not lasting else (8, 0.6, 3) if sound or rows > 1 else (5, 0.6, 2)
    return EventSettings(hop, smoothing, threshold, hold, lasting, background_labels(labels, background))


def whole_frames(samples: float, sound: LogMel) -> int:
    """The nearest hop at which windows share their frames."""
    step = 1 if sound.centred else sound.hop
    return step * max(min(round(samples / step), sound.clip // step), 1)


def background_labels(labels: Sequence[str], asked: Sequence[str] = ()) -> tuple[str, ...]:
    """Those asked for; or else any that is made of the usual words, such as `_background_noise_`."""
    if not asked:
        words = {label: set(re.findall(r"[^\W_]+", name_key(label))) for label in labels}
        return tuple(label for label in labels if words[label] and words[label] <= BACKGROUND)
    wanted = set(map(name_key, asked))
    if absent := [label for label in asked if name_key(label) not in map(name_key, labels)]:
        raise OptionError(f"--background {quoted(absent)} is not a class. The classes are {quoted(labels)}.")
    if wanted >= set(map(name_key, labels)):
        raise OptionError("--background names every class, so none would give an event. Leave some out.")
    return tuple(label for label in labels if name_key(label) in wanted)
