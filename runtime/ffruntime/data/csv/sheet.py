"""A CSV file or pipe as a header and rows of cells. The header is the line that names the columns that are wanted."""

import contextlib
import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Optional, TextIO, Union

from ffruntime.base import limits
from ffruntime.data.csv.cells import Numbers, readings
from ffruntime.errors import DataError
from ffruntime.inputs.preprocess import name_key, quoted

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 100
MOST_LINES_IN_A_ROW = 20
SURVEYED_ROWS = 2000
NOT_UTF8 = "is not UTF-8 text. Save it as 'CSV UTF-8'."

_FIGURE = re.compile(r"\s*[-+.,]?\d")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\W*", re.IGNORECASE)


class Sheet:
    """Iterating gives each row's line number and cells. It reads no further than the row that it gives."""

    def __init__(self, stream: TextIO, name: str, columns: Sequence[str], decimal: Optional[str] = None) -> None:
        self.stream, self.name = stream, name
        self.line = 0
        self.unfinished = False  # whether the text ends within the latest row, with no line break
        self.header: list[str] = []
        self.delimiter = ","
        self.wanted = list(columns)
        self._unread: deque[str] = deque()
        self._filled = 0
        self._find_header()
        self.numbers = Numbers(self.delimiter if len(self.header) > 1 else None, decimal)

    def has(self, column: str) -> bool:
        return name_key(column) in map(name_key, self.header)

    def position(self, column: str) -> int:
        found = [index for index, name in enumerate(self.header) if name.strip() == column] or [
            index for index, name in enumerate(self.header) if name_key(name) == name_key(column)
        ]
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns called {quoted([column])}. Rename all but one.")
        return found[0]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width, names = len(self.header), [name_key(name) for name in self.header]
        while text := self._next_line():
            line = self.line
            self.unfinished = not text.endswith("\n") and len(text) < limits.LINE_CHARACTERS
            cells = self._quoted_row(text) if '"' in text else text.rstrip("\r\n").split(self.delimiter)
            if not _FIGURE.match(cells[0]):
                blank = not "".join(cells).strip() and (width > 1 or '"' not in text)
                comment = text.startswith("#") and (len(cells) != width or text.startswith("# "))
                repeated = name_key(cells[0]) == names[0] and list(map(name_key, cells[1:width])) == names[1:]
                if blank or comment or repeated:
                    continue
            yield line, cells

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
        passed: list[str] = []
        while len(passed) < MOST_TITLE_LINES and (text := self._next_line()):
            if "\0" in text and not passed:
                raise DataError(f"{self.name} {NOT_UTF8}")
            limits.check(len(text), limits.LINE_CHARACTERS - 1, f"characters in a line of {self.name}", "Pass a CSV.")
            if not text.strip(DELIMITERS + '" \r\n\ufeff'):
                continue
            # A lone name may be a title, so the line after it can still turn out to be the header.
            if self._adopt(text.lstrip("\ufeff")):
                if len(self.header) > 1:
                    return
            elif self.header or (not passed and len(self.wanted) == 1 and readings(text) and "," not in text):
                self._put_back([text])
                if not self.header:
                    self.header, self.delimiter = self.wanted, ";"
                return
            passed.append(text)
            if sum(sum(map(str.isdigit, line)) > len(line) / 3 for line in passed[-5:]) == 5:
                break
        if not self.header:
            raise self._no_header(passed)

    def _adopt(self, text: str) -> bool:
        wanted = set(map(name_key, self.wanted))
        for delimiter, cells in _splits(text):
            if wanted <= set(map(name_key, cells)):
                limits.check(len(cells), limits.COLUMNS, f"columns in {self.name}", "Pass an .npz.")
                # With one column a comma can only be part of a number.
                self.header, self.delimiter = cells, delimiter if delimiter in text else ";"
                return True
        return False

    def _no_header(self, passed: list[str]) -> DataError:
        if not passed:
            return DataError(f"{self.name} is empty. It needs a header with {quoted(self.wanted)}, and rows.")
        wanted = set(map(name_key, self.wanted))
        names = max(
            (_splits(text.lstrip("\ufeff"))[0][1] for text in passed),
            key=lambda cells: (len(wanted & set(map(name_key, cells))), sum(not _FIGURE.match(c) for c in cells)),
        )
        if "\ufffd" in "".join(names):
            return DataError(f"{self.name} {NOT_UTF8}")
        missing = [column for column in self.wanted if name_key(column) not in map(name_key, names)]
        if sum(bool(_FIGURE.match(name)) for name in names) * 2 >= len(names) > 0:
            return DataError(
                f"{self.name} has no header. Add a first line that names the columns, with {quoted(missing)}."
            )
        return DataError(f"{self.name} has no column {quoted(missing)}. Its columns are {quoted(names)}.")


@contextlib.contextmanager
def open_sheet(source: Union[Path, TextIO], columns: Sequence[str], decimal: Optional[str] = None) -> Iterator[Sheet]:
    """Bytes that are not UTF-8 become U+FFFD, so that noise on a serial line costs one row and not the stream."""
    if isinstance(source, (str, Path)):
        try:
            stream = Path(source).open(encoding="utf-8", errors="replace")  # noqa: SIM115
        except OSError as error:
            raise DataError(f"Cannot read {source}: {error.strerror}. Check the path.") from None
        with stream:
            yield Sheet(stream, str(source), columns, decimal)
        return
    if isinstance(source, io.TextIOWrapper):
        with contextlib.suppress(io.UnsupportedOperation):
            source.reconfigure(encoding="utf-8", errors="replace", newline=None)
    yield Sheet(source, "The input", columns, decimal)


def whole_rows(path: Path, columns: Sequence[str]) -> Iterator[list[str]]:
    """A look ahead, to settle what a single row leaves open. A named pipe gives none, as it can be read only once."""
    if path.is_file():
        with open_sheet(path, columns) as sheet:
            width = len(sheet.header)
            yield from (
                (cells + [""] * width)[:width] for _, cells in sheet if not (sheet.flaw(cells) or is_total(cells))
            )


def first_rows(path: Path, columns: Sequence[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for cells in whole_rows(path, columns):
        rows.append(cells)
        if len(rows) == SURVEYED_ROWS or len(rows) * len(cells) > 100 * SURVEYED_ROWS:
            break
    return rows


def is_total(cells: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(cells[0].strip()))


def _splits(text: str) -> list[tuple[str, list[str]]]:
    """A line under each delimiter, the one that gives most cells first. Empty cells at its end do not count."""
    splits = [(mark, _split(text.lstrip("#").rstrip(mark + " \r\n"), mark)) for mark in DELIMITERS]
    return sorted(splits, key=lambda split: -len(split[1]))


def _split(text: str, delimiter: str, strict: bool = False) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=strict), [])
    except csv.Error:
        return []
