"""A page is sections, and a section is blocks: text, facts, tables, galleries and charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import jinja2

from ffreport.charts import Chart
from ffreport.pictures import Gallery
from ffreport.seal import sealed


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "note", "warning"] = "plain"


@dataclass(frozen=True)
class Cell:
    """A value with a small `note` below it. `share`, from 0 to 1, draws a meter."""

    text: str
    note: str = ""
    tone: Literal["plain", "good", "bad"] = "plain"
    share: float | None = None


@dataclass(frozen=True)
class Facts:
    """Headline figures, as a row of tiles: a value for each name."""

    values: Mapping[str, str | Cell]


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns are set to the left, and the others, as figures, to the right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    title: str = ""
    text_columns: int = 1


@dataclass(frozen=True)
class Section:
    """Neighbouring charts sit side by side where there is room. A `folded` section opens on a click."""

    title: str
    blocks: Sequence[Text | Facts | Table | Gallery | Chart]
    folded: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    subtitle: str = ""


def render(page: Page) -> bytes:
    """The page as one HTML file, with no script and no outside resource."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ffreport"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["a"] = isinstance
    template = environment.get_template("page.html")
    kinds = {kind.__name__: kind for kind in (Text, Facts, Table, Cell, Gallery)}
    return sealed(template.render(page=page, **kinds).encode(errors="replace"))
