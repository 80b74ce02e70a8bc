"""What a model predicts."""

from dataclasses import dataclass, field, replace
from typing import Any, Optional

import numpy as np

from ffruntime.graph.event_settings import EventSettings

BLOCK = 4096  # windows that are copied at a time


@dataclass(frozen=True)
class Task:
    """A classifier has `labels`. A regressor has `targets`; a forecaster gives `horizon` steps of its target."""

    labels: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    horizon: int = 0
    from_last: bool = False  # whether the readouts give a forecast's change from the window's last value
    events: Optional[EventSettings] = field(default=None, compare=False)  # of a classifier, from format version 2

    @property
    def classifies(self) -> bool:
        return bool(self.labels)

    @property
    def detects_anomalies(self) -> bool:
        """Its one label is that of the normal samples."""
        return len(self.labels) == 1

    @property
    def outputs(self) -> int:
        return len(self.labels) or len(self.targets) * max(self.horizon, 1)

    def origin(self, x: Any) -> Any:
        """What the readouts' answers for these samples count from: [samples, 1], or 0."""
        return last_values(x) if self.from_last and len(x) else 0

    def aims(self, samples: Any) -> Any:
        """The samples, with the `y` that the readouts are to give. Every error is the same either way."""
        if not self.from_last or samples.y is None:
            return samples
        return replace(samples, y=samples.y - self.origin(samples.x))


def last_values(windows: Any) -> np.ndarray:
    """[samples, 1]: the target in each window's last row. To repeat it is the forecast called persistence."""
    blocks = (windows[start : start + BLOCK] for start in range(0, len(windows), BLOCK))
    return np.concatenate([np.array(block[:, 0, -1, :1]) for block in blocks])
