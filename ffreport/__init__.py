"""Self-contained HTML pages from plain data: `render(Page(title, sections=[Section(title, [blocks])]))`.

Every string is shown as text, never as markup or mathematics.
"""

from ffreport.charts import Bars, HeatMap, Histogram, Lines, Scatter, Series
from ffreport.page import Cell, Facts, Page, Section, Table, Text, render
from ffreport.pictures import Gallery, Picture

__all__ = [
    "Bars",
    "Cell",
    "Facts",
    "Gallery",
    "HeatMap",
    "Histogram",
    "Lines",
    "Page",
    "Picture",
    "Scatter",
    "Section",
    "Series",
    "Table",
    "Text",
    "render",
]
