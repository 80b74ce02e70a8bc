"""Points in named groups, such as a t-SNE map of classes."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ffreport.charts import COLORS, Scatter, Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GROUP_COLORS = (*COLORS, "#d62728", "#b5bd22", "#111827", "#f2a6d3")


@dataclass(frozen=True)
class Clusters(Scatter):
    """It has more colours than other charts, and no scales, since only nearness has a meaning."""

    def colored(self) -> Iterable[tuple[Series, str]]:
        return zip(self.series, itertools.cycle(GROUP_COLORS))

    def height(self) -> float:
        return 3.8

    def draw(self, axes: "Axes") -> None:
        for series, color in self.colored():
            axes.plot(series.positions, series.y, "o", color=color, markersize=3, alpha=0.8)
        axes.set_axis_off()
