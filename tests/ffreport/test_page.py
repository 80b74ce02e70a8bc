import re
import subprocess
import sys

import numpy as np
import pytest

from browser import in_browser
from ffreport import Bars, Cell, Facts, HeatMap, Histogram, Lines, Page, Scatter, Section, Series, Table, Text, render

NAMES = ["$x^2$ costs $5", "<script>x</script>", '_猫 & "dog"', "</svg><b>"]


def page_of(*blocks):
    return Page(NAMES[1], [Section(NAMES[3], blocks)], NAMES[2])


@pytest.fixture(scope="module")
def everything():
    series = [Series(name, np.arange(1.0, 5) * (index + 1)) for index, name in enumerate(NAMES)]
    return page_of(
        Text("x" * 300),
        Facts({name: Cell(name, name, "bad", 1.5) for name in NAMES}),
        Table(NAMES * 3, [NAMES * 3], NAMES[1]),
        Lines(NAMES[1], series, x_label=NAMES[0]),
        Bars("bars", series, NAMES),
        Histogram("histogram", series),
        HeatMap("heat", np.eye(4) * 37, NAMES, NAMES),
        Scatter("scatter", series, diagonal=True, wide=True),
    )


@pytest.mark.parametrize("width", [360, 1280])
def test_a_page_fits_the_window_and_keeps_text_as_text(everything, width, tmp_path):
    seen = in_browser(render(everything), width, tmp_path)
    assert seen["overflow"] == 0 and seen["foreign"] == 0
    assert all(name in seen["text"] and name in seen["chart_text"] for name in NAMES)
    assert "37" in seen["chart_text"] and not any("mathdefault" in text for text in seen["chart_text"])
    assert len(seen["chart_widths"]) == 5 and min(seen["chart_widths"]) > 280


def test_a_page_is_self_contained_and_repeatable(everything):
    content = render(everything)
    assert content == render(everything)
    assert not re.search(rb'(src|href)="(?!#|data:)|url\((?!#)|@import', content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[], [0.0], [3.0, 3.0], [np.nan, 1.0, np.inf]])
def test_charts_take_degenerate_data(values):
    series = [Series("only", values)]
    charts = [Lines("", series), Scatter("", series, diagonal=True), Histogram("", series)]
    assert render(page_of(*charts)).count(b"<svg") == 3


def test_a_large_heat_map_stays_small_and_legible():
    names = [f"class {number}" for number in range(300)]
    content = render(page_of(HeatMap("", np.eye(300), names, names)))
    assert len(content) < 100_000 and 20 <= content.count(b">class ") <= 50


def test_a_page_without_charts_does_not_import_matplotlib():
    code = "import sys, ffreport as r; r.render(r.Page('t', [])); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
