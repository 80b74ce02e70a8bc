"""What all the commands share: errors without tracebacks, JSON, tables, and users' text kept harmless."""

import atexit
import gc
import io
import json
import logging
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Optional

import click

from ffruntime.base import units
from ffruntime.errors import FFError

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")


class Command(click.Command):
    """Shows the library's messages on stderr, and turns its errors into a line or two and a status of 1."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=120)

    def invoke(self, context: click.Context) -> Any:
        atexit.register(gc.freeze)  # or Python spends a tenth of a short run collecting garbage on its way out
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has a code page, which lacks much
        log = logging.getLogger("ffedge")
        log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
        log.setLevel(logging.INFO)
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly
        except (FFError, OSError, MemoryError) as error:
            raise click.ClickException(message_of(error)) from None


class Quantity(click.ParamType):
    """A number with a unit, such as `64KB`."""

    name = "quantity"

    def __init__(self, factors: Mapping[str, float]) -> None:
        self.factors = factors

    def convert(self, value: Any, parameter: Optional[click.Parameter], context: Optional[click.Context]) -> float:
        try:
            return units.parse(value, self.factors)
        except FFError as error:
            self.fail(str(error), parameter, context)


def message_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return harmless(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
    if isinstance(error, MemoryError):
        return "Out of memory. Use a smaller model, input size or batch size."
    return "\n".join(map(harmless, str(error).split("\n")))


def harmless(text: str) -> str:
    """The text with control characters spelt out, so that a label cannot move the cursor or start a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show_label(label: Optional[str], confidence: Optional[float], unknown: bool = False) -> str:
    missing = "(unknown)" if unknown else "(unsure)"
    return f"{missing if label is None else harmless(label)}\t{confidence:.3f}"


def show_verdict(normal: str, anomaly: Optional[float]) -> str:
    """An anomaly model's answer, with its score."""
    return f"{harmless(normal) if anomaly is not None and anomaly <= 1 else '(anomaly)'}\t{anomaly:.3f}"


def show_values(values: Sequence[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The first column is aligned left, the others right."""
    cells = [[harmless(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for index, (first, *rest) in enumerate(cells):
        line = "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        click.secho(line.rstrip(), bold=index == 0)
