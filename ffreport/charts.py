"""Charts as data, and their drawing as inline SVG. Titles and legends are HTML, so that they wrap on a phone."""

import io
import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Numbers = Sequence[float] | np.ndarray

COLORS = ("#2563c9", "#e07b1a", "#1a9c6e", "#c4407a", "#7556c9", "#8a6d3b", "#2aa5c4", "#6b7683")
LONGEST_TICK = 22  # characters
MOST_TICKS = 25  # names along one axis
MOST_WRITTEN_CELLS = 12  # along one side of a heat map
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ffreport",  # the same data gives the same bytes
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.edgecolor": "#b9c1cb",
    "axes.labelcolor": "#566170",
    "xtick.color": "#566170",
    "ytick.color": "#566170",
    "grid.color": "#e8ecf0",
}


@dataclass(frozen=True)
class Series:
    """Without `x`, values are drawn at 1, 2, 3 and so on. NaN leaves a gap."""

    name: str
    y: Numbers
    x: Numbers | None = None
    dashed: bool = False

    @property
    def positions(self) -> Numbers:
        return np.arange(1, len(self.y) + 1) if self.x is None else self.x


@dataclass(frozen=True, kw_only=True)
class _Axes:
    x_label: str = ""
    y_label: str = ""
    wide: bool = False  # takes a whole row


@dataclass(frozen=True)
class Chart(_Axes, ABC):
    title: str

    @abstractmethod
    def draw(self, axes: "Axes") -> None: ...

    def legend(self) -> list[tuple[str, str]]:
        """Names and their colours."""
        return []

    def height(self) -> float:
        return 2.9  # inches

    def svg(self) -> str:
        # matplotlib takes a third of a second to import, which a page without charts need not pay.
        from matplotlib import rc_context, rcParamsDefault
        from matplotlib.figure import Figure

        defaults = {key: value for key, value in dict.items(rcParamsDefault) if key != "backend"}
        with rc_context(defaults | STYLE), warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Glyph|Matplotlib currently does not support"
            )  # the browser has the fonts
            figure = Figure(figsize=(9.8 if self.wide else 4.7, self.height()), layout="tight")
            axes = figure.add_subplot(xlabel=self.x_label, ylabel=self.y_label)
            self.draw(axes)
            buffer = io.StringIO()
            figure.savefig(
                buffer, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        return "<svg" + buffer.getvalue().partition("<svg")[2]


@dataclass(frozen=True)
class _SeriesChart(Chart):
    series: Sequence[Series]

    def colored(self) -> Iterable[tuple[Series, str]]:
        return zip(self.series, itertools.cycle(COLORS))

    def legend(self) -> list[tuple[str, str]]:
        return [(series.name, color) for series, color in self.colored() if series.name]


@dataclass(frozen=True)
class Lines(_SeriesChart):
    def draw(self, axes: "Axes") -> None:
        for series, color in self.colored():
            size = 7 if len(series.y) == 1 else 3 if len(series.y) <= 30 else 0
            style = "--" if series.dashed else "-"
            axes.plot(
                series.positions,
                series.y,
                style,
                color=color,
                linewidth=1.5,
                marker="o" if size else "",
                markersize=size,
            )
        if all(np.asarray(series.positions).dtype.kind in "iu" for series in self.series):
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid()


@dataclass(frozen=True)
class Scatter(_SeriesChart):
    diagonal: bool = False  # draws the line y = x

    def draw(self, axes: "Axes") -> None:
        for series, color in self.colored():
            crowded = len(series.y) > 100
            axes.plot(
                series.positions,
                series.y,
                "o",
                color=color,
                markersize=2.5 if crowded else 5,
                alpha=0.5 if crowded else 0.9,
            )
        if self.diagonal:
            start = axes.get_xlim()[0]
            axes.axline((start, start), slope=1, color=COLORS[-1], linewidth=0.8, linestyle="--")
        axes.grid()


@dataclass(frozen=True)
class Histogram(_SeriesChart):
    """Counts of each series' `y` values, in bins that they share."""

    bins: int = 30

    def draw(self, axes: "Axes") -> None:
        values = [np.extract(np.isfinite(series.y), series.y) for series in self.series]
        edges = np.histogram_bin_edges(np.concatenate(values), self.bins)
        for own, (_, color) in zip(values, self.colored(), strict=True):
            axes.stairs(np.histogram(own, edges)[0], edges, fill=True, color=color, alpha=0.6)
        axes.grid(axis="y")


@dataclass(frozen=True)
class Bars(_SeriesChart):
    """Horizontal bars: a group for each of `names`, with a bar from each series."""

    names: Sequence[str]

    def height(self) -> float:
        return min(max(super().height(), 0.8 + 0.16 * len(self.names) * len(self.series)), 7)

    def draw(self, axes: "Axes") -> None:
        thickness = 0.75 / len(self.series)
        for index, (series, color) in enumerate(self.colored()):
            middles = np.arange(len(self.names)) + (index - (len(self.series) - 1) / 2) * thickness
            axes.barh(middles, series.y, thickness, color=color)
        axes.set_yticks(*_ticks(self.names))
        axes.invert_yaxis()
        axes.grid(axis="x")


@dataclass(frozen=True)
class HeatMap(Chart):
    """`values[row][column]`. A small map has its values written in."""

    values: Sequence[Numbers] | np.ndarray
    rows: Sequence[str]
    columns: Sequence[str]

    def height(self) -> float:
        return 4.3

    def draw(self, axes: "Axes") -> None:
        values = np.asarray(self.values, float)
        image = axes.imshow(values, cmap="Blues", aspect="auto", interpolation="none")
        axes.set_yticks(*_ticks(self.rows))
        axes.set_xticks(*_ticks(self.columns), rotation=90 if max(map(len, self.columns)) > 2 else 0)
        if max(values.shape) > MOST_WRITTEN_CELLS:
            axes.figure.colorbar(image)
            return
        for (row, column), value in np.ndenumerate(values):
            if value and np.isfinite(value):
                text, color = (
                    f"{value:{'.0f' if value >= 10 else '.2g'}}",
                    "white" if value > np.average(image.get_clim()) else "#1b2430",
                )
                axes.text(column, row, text, ha="center", va="center", size=8, color=color, in_layout=False)


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    shown = range(0, len(names), len(names) // (MOST_TICKS + 1) + 1)
    lines = ["".join(letter if letter.isprintable() else " " for letter in names[index]) for index in shown]
    return shown, [line if len(line) <= LONGEST_TICK else f"{line[: LONGEST_TICK - 1]}…" for line in lines]
