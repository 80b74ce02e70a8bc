"""What `fftrain --task anomaly` prints, and the page that its `--report` writes."""

from pathlib import Path

from ffreport import Bars, Facts, Page, Section, Series, Table, Text, render
from ffruntime.anomaly.figures import COLUMNS
from ffruntime.base.units import COUNTS, show
from fftrain.checkpoint import Summary
from fftrain.report.saving import save_page

HELD_OUT = (
    "A sample is an anomaly if its score is above 1. Each normal sample under held-out was scored while its group, "
    "or its stretch of time, was left out. Those scores set the threshold, for 1% of false alarms."
)


def write_report(path: Path, summary: Summary) -> None:
    facts = {"Normal samples": f"{summary.samples['train']:,}", "MACs": show(summary.macs, COUNTS)}
    rows = [[split, *detection.cells] for split, detection in summary.detections.items()]
    histograms = []
    for split, detection in summary.detections.items():
        sides = zip(("normal", "anomalies"), zip(*detection.histogram.values(), strict=True), strict=True)
        series = [Series(name, counts) for name, counts in sides if any(counts)]
        histograms.append(
            Bars(split.capitalize(), series, list(detection.histogram), x_label="samples", y_label="score")
        )
    sections = [
        Section("Results", [Facts(facts), Table(["", *COLUMNS], rows), Text(HELD_OUT, "note")]),
        Section("Scores", histograms),
    ]
    save_page(path, render(Page("Training report", sections, f"anomalies, {summary.settings.model}")))
