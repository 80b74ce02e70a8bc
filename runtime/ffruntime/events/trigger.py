"""The state machine from windows' probabilities to events. It counts in integers, and the C library has its twin."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Optional

import numpy as np

from ffruntime.graph.event_settings import CERTAIN, EventSettings


class Span(NamedTuple):
    """An event, by the numbers of the first and the last window that showed it."""

    index: int  # type: ignore[assignment]
    first: int
    last: int
    confidence: float  # the highest that the smoothed probability came


class Trigger:
    active: Optional[Span]  # the event that is going on
    window: int  # the number of the latest
    _recent: deque[list[int]]

    def __init__(self, settings: EventSettings, labels: Sequence[str]) -> None:
        self.settings, self._blank = settings, [0] * len(labels)
        self._threshold, self._release = settings.levels(len(labels))
        self._weights = np.array([CERTAIN * (label not in settings.background) for label in labels], np.float32)
        self._clear()

    def votes(self, scores: np.ndarray) -> list:
        """Whole numbers for probabilities, [..., classes]."""
        return (scores * self._weights + np.float32(0.5)).astype(np.uint8).tolist()

    def step(self, votes: Optional[list[int]]) -> Optional[Span]:
        """Take the next window's votes, or None if it is silent or unknown."""
        votes, count, event = votes or self._blank, self.settings.smoothing, None
        if self.window < 0 and not self.settings.lasting:  # or a word at the very start would be outvoted
            self._recent.extend([votes] * count)
            self._sums = [vote * count for vote in votes]
        sums = self._sums = [total + new - old for total, new, old in zip(self._sums, votes, self._recent[0])]
        self._recent.append(votes)
        self.window += 1
        best = sums.index(max(sums))
        confidence = sums[best] / (CERTAIN * count)
        if active := self.active:
            if best == active.index and sums[best] >= self._release * count:
                last = self.window if votes[best] >= self._release else active.last
                self.active, self._missed = Span(best, active.first, last, max(active.confidence, confidence)), 0
            else:
                self._missed += 1
                event = self._close() if self._missed > self.settings.hold else None
        if not self.active and sums[best] >= self._threshold * count:
            numbered = enumerate(self._recent, self.window - count + 1)
            shown = [window for window, past in numbered if past[best] >= self._release]
            self.active, self._missed = Span(best, max(shown[0], 0), shown[-1], confidence), 0
            return event if self.settings.lasting else self.active
        return event

    def finish(self) -> Optional[Span]:
        """End the stream. The next window is the first of another."""
        event = self._close()
        self._clear()
        return event

    def _close(self) -> Optional[Span]:
        event, self.active = self.active, None
        return event if self.settings.lasting else None

    def _clear(self) -> None:
        self.active = None
        self._recent = deque([self._blank] * self.settings.smoothing, self.settings.smoothing)
        self._sums, self._missed = self._blank, 0
        self.window = -1
