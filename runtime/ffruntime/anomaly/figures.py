"""How well scores tell anomalies from normal samples."""

from dataclasses import dataclass
from typing import Optional

import numpy as np

EDGES = (0.125, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 4.0, 8.0)  # between the histogram's bins
BINS = (f"up to {EDGES[0]:g}", *(f"{low:g} to {high:g}" for low, high in zip(EDGES, EDGES[1:])), f"over {EDGES[-1]:g}")
COLUMNS = ("normal samples", "anomalies", "AUC", "false alarms", "missed")


@dataclass(frozen=True)
class Detection:
    """Rates are in percent. A figure is None if the samples lack the kind that it needs."""

    auc: Optional[float]
    false_alarms: Optional[float]
    missed: Optional[float]
    histogram: dict[str, tuple[int, int]]  # by range of the score: how many normal samples, and how many anomalies

    @classmethod
    def of(cls, scores: np.ndarray, y: np.ndarray) -> "Detection":
        scores = np.nan_to_num(scores, nan=np.inf)
        normal, odd = np.sort(scores[y == 0]), scores[y != 0]
        below = (np.searchsorted(normal, odd, "left") + np.searchsorted(normal, odd, "right")) / 2
        counts = (np.bincount(np.searchsorted(EDGES, part), minlength=len(BINS)).tolist() for part in (normal, odd))
        return cls(
            float(below.mean() / len(normal)) if len(normal) and len(odd) else None,
            float(100 * np.mean(normal > 1)) if len(normal) else None,
            float(100 * np.mean(odd <= 1)) if len(odd) else None,
            dict(zip(BINS, zip(*counts))),
        )

    @property
    def counts(self) -> tuple[int, int]:
        normal, odd = map(sum, zip(*self.histogram.values()))
        return normal, odd

    @property
    def cells(self) -> list[str]:
        """One for each of `COLUMNS`."""
        figures = zip(
            ("{:,}", "{:,}", "{:.3f}", "{:.1f}%", "{:.1f}%"), (*self.counts, self.auc, self.false_alarms, self.missed)
        )
        return ["" if figure is None else form.format(figure) for form, figure in figures]

    @property
    def error(self) -> float:
        """The percentage of samples on the wrong side of the threshold."""
        normal, odd = self.counts
        return ((self.false_alarms or 0) * normal + (self.missed or 0) * odd) / (normal + odd)

    @property
    def headline(self) -> str:
        forms = {"AUC {:.3f}": self.auc, "{:.1f}% false alarms": self.false_alarms, "{:.1f}% missed": self.missed}
        return ", ".join(form.format(figure) for form, figure in forms.items() if figure is not None)
