"""A CSV file or pipe as a header and rows of cells. The header is the line that names the columns that are wanted."""

import contextlib
import csv
import io
import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Optional, TextIO, Union

from ffruntime.base import limits
from ffruntime.data.csv.cells import NOT_UTF8, Mark, Numbers, readings
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted
from ffruntime.inputs.schema import Schema

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 100
MOST_LINES_IN_A_ROW = 20
STAMP = "monitor time"  # the column of the times that Arduino's serial monitor puts before each line

_FIGURE = re.compile(r"\s*[-+.,]?\d")
_STAMP = re.compile(r"\ufeff?(\d\d:\d\d:\d\d\.\d{3}) -> ?")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\W*", re.IGNORECASE)


class Sheet:
    """Iterating gives the line number and cells of each row that the schema asks for. It reads no further than that."""

    def __init__(
        self, stream: TextIO, name: str, columns: Sequence[str], schema: Schema, decimal: Optional[Mark] = None
    ) -> None:
        self.stream, self.name, self.schema = stream, name, schema
        self.path: Optional[Path] = None  # if it can be read again
        self.line = self.paragraph = 0
        self.passed_over = self.flawed = 0  # rows of other series, and rows that `whole_rows` left out
        self.unfinished = False  # whether the text ends within the latest row, with no line break
        self.header: list[str] = []
        self.delimiter = ","
        self.wanted = [*columns, *(column for column, _ in schema.where if schema.insists)]
        self._unread: deque[str] = deque()
        self._filled = 0
        self._find_header()
        self.header = [name.strip() for name in self.header]
        self._positions: dict[str, list[int]] = {}
        for index, column in enumerate(self.header):
            self._positions.setdefault(name_key(column), []).append(index)
        self.numbers = Numbers(self.delimiter if len(self.header) > 1 else None, schema, decimal)

    def has(self, column: str) -> bool:
        return name_key(column) in self._positions

    def position(self, column: str) -> int:
        alike = self._positions[name_key(column)]
        found = [index for index in alike if self.header[index] == column] or alike
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns called {quoted([column])}. Rename all but one.")
        return found[0]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        asked: dict[int, set[str]] = {}
        for column, value in self.schema.where:
            if self.has(column):
                asked.setdefault(self.position(column), set()).add(name_key(value))
        extra = None  # how many cells the first row has beyond the header's
        for line, stamp, text, cells in self._rows():
            if extra is None:
                extra, numbered = len(cells) - len(self.header), text.startswith('"') and bool(cells[-1])
            if extra == 1 and numbered:  # R names its rows, and not their column
                del cells[0]
            elif self.header[0] == STAMP or (stamp and extra == -1):
                cells.insert(0, stamp)
            if asked and not all(name_key("".join(cells[at : at + 1])) in values for at, values in asked.items()):
                self.passed_over += 1
            else:
                yield line, cells

    def whole_rows(self) -> Iterator[list[str]]:
        """Cells for every column of the header, from the rows that are neither torn nor totals."""
        width = len(self.header)
        for _, cells in self:
            if self.flaw(cells) or is_total(cells):
                self.flawed += 1
            else:
                yield cells if len(cells) == width else (cells + [""] * width)[:width]

    def flaw(self, cells: list[str]) -> Optional[str]:
        """Why these cells cannot be a row. Trailing cells may be left off, unless the first row had figures there."""
        width = len(self.header)
        if len(cells) > width and "".join(cells[width:]).strip():
            return f"it has {len(cells)} cells, and the header has {width}"
        if not self._filled:
            self._filled = max((index + 1 for index, cell in enumerate(cells) if _FIGURE.match(cell)), default=0)
        if len(cells) < self._filled:
            return f"it has only {len(cells)} of {width} cells"
        return None

    def _rows(self) -> Iterator[tuple[int, str, str, list[str]]]:
        """The number, stamp, text and cells of each line that is no blank, comment or repeat of the header."""
        names = [name_key(name) for name in self.header if name != STAMP]
        width, mark = len(names), None if self.delimiter == " " else self.delimiter
        while text := self._next_line():
            line = self.line
            self.unfinished = not text.endswith("\n") and len(text) < limits.LINE_CHARACTERS
            stamp, text = _unstamped(text) if "->" in text else ("", text)
            cells = self._quoted_row(text) if '"' in text else text.rstrip("\r\n").split(mark) or [""]
            if ";" in cells[-1]:  # some loggers end each line with one
                cells[-1] = cells[-1].rstrip("; ")
            if not _FIGURE.match(cells[0]):
                blank = not "".join(cells).strip() and (width > 1 or '"' not in text)
                comment = text.startswith("#") and (len(cells) != width or text.startswith("# "))
                repeated = name_key(cells[0]) == names[0] and list(map(name_key, cells[1:width])) == names[1:]
                self.paragraph += blank
                if blank or comment or repeated:
                    continue
            yield line, stamp, text, cells

    def _next_line(self) -> str:
        self.line += 1
        return self._unread.popleft() if self._unread else self.stream.readline(limits.LINE_CHARACTERS)

    def _quoted_row(self, text: str) -> list[str]:
        """In a file a quoted cell may hold line breaks. A quote that a torn line left open must not swallow rows."""
        lines = [text]
        while text.count('"') % 2 and self.stream.seekable() and len(lines) < MOST_LINES_IN_A_ROW:
            lines.append(self._next_line())
            if lines[-1].count('"') % 2:
                cells = _split("".join(lines), self.delimiter, strict=True)
                if len(cells) == len(self.header):
                    return cells
                break
        self._put_back(lines[1:])
        return _split(text, self.delimiter, strict=text.count('"') % 2 == 1) or [text.strip()]

    def _put_back(self, lines: list[str]) -> None:
        self._unread.extendleft(reversed(lines))
        self.line -= len(lines)

    def _find_header(self) -> None:
        read: list[str] = []
        passed: dict[int, str] = {}  # the lines that hold something, by their index in `read`
        while len(passed) < MOST_TITLE_LINES and (line := self._next_line()):
            if "\0" in line and not passed:
                raise DataError(f"{self.name} {NOT_UTF8}")
            limits.check(len(line), limits.LINE_CHARACTERS - 1, f"characters in a line of {self.name}", "Pass a CSV.")
            read.append(line.lstrip("\ufeff"))
            stamp, text = _unstamped(read[-1])
            if not text.strip(DELIMITERS + '" \r\n'):
                continue
            # A lone name may be a title, so the line after it can still turn out to be the header.
            # With one column a comma can only be part of a number.
            if self.wanted and any(self._adopt(cells, m if m in text else ";", stamp) for m, cells in _splits(text)):
                if len(self.header) > 1 + bool(stamp):
                    return
            elif self.header or (not passed and len(self.wanted) == 1 and readings(text) and "," not in text):
                self._put_back(read[-1:])
                if not self.header:
                    self.header, self.delimiter = self.wanted, ";"
                return
            passed[len(read) - 1] = text
            if sum(sum(map(str.isdigit, text)) > len(text) / 3 for text in list(passed.values())[-5:]) == 5:
                break
        if not self.header and not (passed and self._adopt_by_shape(read, passed)):
            raise self._no_header(list(passed.values()))

    def _adopt_by_shape(self, read: list[str], passed: dict[int, str]) -> bool:
        """The header is the first line as wide as the rows. If that is a row itself, the columns are numbered."""
        for mark in ";\t|, \0":  # the last is in no line, and stands for a single column
            rows = {index: _cells(text, mark) for index, text in passed.items()}
            width = statistics.median_high(map(len, list(rows.values())[-5:]))
            widths = {index: len(cells) + (passed[index][0] == '"' and mark == " ") for index, cells in rows.items()}
            index = next(
                at
                for at, cells in rows.items()
                if width in (len(cells), widths[at]) or (mark != " " and len(cells) > width)
            )
            names, headed = rows[index], not _mostly_figures(rows[index])
            if (width > 1 or mark == "\0") and (headed or index == min(rows)):
                names = names if headed else [f"column {number + 1}" for number in range(width)]
                if self._adopt(names, mark.replace("\0", ";"), _unstamped(read[index])[0]):
                    self._put_back(read[index + headed :])
                    return True
        return False

    def _adopt(self, names: list[str], delimiter: str, stamp: str) -> bool:
        names = [STAMP] * bool(stamp) + names
        if not names or not set(map(name_key, self.wanted)) <= set(map(name_key, names)):
            return False
        limits.check(len(names), limits.COLUMNS, f"columns in {self.name}", "Pass an .npz.")
        self.header, self.delimiter = names, delimiter
        return True

    def _no_header(self, passed: list[str]) -> DataError:
        if not passed:
            return DataError(
                f"{self.name} is empty. It needs a header with {quoted(self.wanted) or 'names'}, and rows."
            )
        wanted = set(map(name_key, self.wanted))
        names = max(
            (_splits(text)[0][1] for text in passed),
            key=lambda cells: (len(wanted & set(map(name_key, cells))), sum(not _FIGURE.match(c) for c in cells)),
        )
        if "\ufffd" in "".join(names):
            return DataError(f"{self.name} {NOT_UTF8}")
        missing = [column for column in self.wanted if name_key(column) not in map(name_key, names)]
        if _mostly_figures(names):
            return DataError(
                f"{self.name} has no header. Add a first line that names the columns, with {quoted(missing)}."
            )
        return DataError(f"{self.name} has no column {quoted(missing)}. Its columns are {quoted(names)}.")


@contextlib.contextmanager
def open_sheet(
    source: Union[Path, TextIO], columns: Sequence[str], schema: Optional[Schema] = None, decimal: Optional[Mark] = None
) -> Iterator[Sheet]:
    """Bytes that are not UTF-8 become U+FFFD, so that noise on a serial line costs one row and not the stream."""
    if isinstance(source, (str, Path)):
        try:
            stream = Path(source).open(encoding="utf-8", errors="replace")  # noqa: SIM115
        except OSError as error:
            raise DataError(f"Cannot read {source}: {error.strerror}. Check the path.") from None
        with stream:
            sheet = Sheet(stream, str(source), columns, schema or Schema(), decimal)
            sheet.path = Path(source) if Path(source).is_file() else None
            yield sheet
        return
    if isinstance(source, io.TextIOWrapper):
        with contextlib.suppress(io.UnsupportedOperation):
            source.reconfigure(encoding="utf-8", errors="replace", newline=None)
    yield Sheet(source, "The input", columns, schema or Schema(), decimal)


def look_ahead(sheet: Sheet) -> Iterator[list[str]]:
    """A file's whole rows, to settle what a single row leaves open. A pipe gives none, as it can be read only once."""
    if sheet.path:
        with open_sheet(sheet.path, sheet.wanted, sheet.schema) as again:
            yield from again.whole_rows()


def refuse_pipe(path: Path) -> None:
    if path.is_fifo():
        raise DataError(f"{path} is a pipe, and a table is read more than once. Save it to a file first.")


def is_total(cells: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(cells[0].strip()))


def _unstamped(text: str) -> tuple[str, str]:
    found = _STAMP.match(text)
    return (found[1], text[found.end() :]) if found else ("", text)


def _mostly_figures(cells: list[str]) -> bool:
    return sum(bool(_FIGURE.match(cell)) for cell in cells) * 2 >= len(cells) > 0


def _splits(text: str) -> list[tuple[str, list[str]]]:
    """A line under each delimiter, the one that gives most cells first."""
    return sorted(((mark, _cells(text, mark)) for mark in DELIMITERS), key=lambda split: -len(split[1]))


def _cells(text: str, mark: str) -> list[str]:
    """Empty cells at the end do not count."""
    text = text.lstrip("#").rstrip(mark + "; \r\n")
    return [text.strip('"')] if mark == "\0" else _split(text, mark)


def _split(text: str, delimiter: str, strict: bool = False) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=strict), [])
    except csv.Error:
        return []
