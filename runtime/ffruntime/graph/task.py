"""What a model predicts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """A classifier has `labels`. A regressor has `targets`; a forecaster gives `horizon` steps of its target."""

    labels: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    horizon: int = 0

    @property
    def classifies(self) -> bool:
        return bool(self.labels)

    @property
    def outputs(self) -> int:
        return len(self.labels) or len(self.targets) * max(self.horizon, 1)
