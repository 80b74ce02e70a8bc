"""A forecaster that outlasts its process."""

import logging
import signal
import threading
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, Optional, TextIO, Union

from ffruntime.base.console import message_of
from ffruntime.bundle.state import State
from ffruntime.data.rows import read_rows
from ffruntime.errors import OptionError
from ffruntime.forecast.bookmarks import Bookmark, Reading, find_place
from ffruntime.forecast.online import MISSING, Forecast, Online
from ffruntime.forecast.saved import Identity, Record, StateFile

SAVE_EVERY = 60.0  # seconds
MOST_BOOKMARKS = 64
CHECKED_ROWS = 200

log = logging.getLogger("ffedge")


class Forecaster(Online):
    """Continues from the state folder, and saves to it every `save_every` seconds and when closed.

    Within a `with` block in the main thread, SIGTERM and Ctrl-C wait for the row in hand, and then leave the block.
    """

    def __init__(
        self,
        path: Union[str, Path],
        state: Union[str, Path, None] = None,
        update: str = "kalman",
        save_every: float = SAVE_EVERY,
    ) -> None:
        folders = State(Path(path).absolute(), None if state is None else Path(state).absolute())
        generation, bundle = folders.live()
        super().__init__(bundle.network, update)
        self.save_every, self._identity = save_every, Identity(folders.model_id, generation, update)
        self._file, self._signals = StateFile(folders.root), _Signals()
        try:
            record = self._file.read_into(self.arrays, self._identity)
        except BaseException:
            self._file.close()
            raise
        self.progress = record.progress if record else self.progress
        self._bookmarks: list[Bookmark] = list(record.bookmarks) if record else []
        self._reading = Reading()
        self._saved_at, self._saved_rows = monotonic(), self.progress.rows

    def step(self, row: Any, time: Union[float, datetime, None] = None) -> Forecast:
        if self._file.closed:
            raise OptionError("This forecaster is closed. Make a new one, which continues from its state.")
        with self._signals:
            forecast = super().step(row, time)
            if monotonic() - self._saved_at >= self.save_every:
                try:
                    self.save()
                except OSError as error:
                    log.warning("Warning: cannot save the state. %s Forecasts go on.", message_of(error))
        return forecast

    def follow(self, source: Union[str, Path, TextIO], time: Optional[str] = None) -> Iterator[tuple[int, Forecast]]:
        """The line number and forecast of each row of a CSV file or pipe, less a file's rows that were learned before.

        `time` names a column of times. A file's last line is not learned until a line break ends it.
        """
        source = Path(source) if isinstance(source, str) else source
        rereadable = isinstance(source, Path) and source.is_file()
        if rereadable and time:  # a file in the wrong order is refused before any of it is learned
            list(islice(read_rows(source, self.columns, time), CHECKED_ROWS))
        known, self._reading, reading = self._all_bookmarks(), Reading(), Reading()
        self._bookmarks = known
        learned, bookmark = find_place(read_rows(source, self.columns, time), known) if rereadable else (0, None)
        rows = read_rows(source, self.columns, time)
        for row in islice(rows, learned):
            reading.add(row)
        if bookmark:
            log.warning("Skipping the first %s rows of %s, which were learned before.", f"{learned:,}", source)
        with self._signals:
            self._bookmarks, self._reading = [other for other in known if other != bookmark], reading
        for row in rows:
            with self._signals:  # held until the caller has dealt with the forecast, so that a restart loses none
                unfinished = rereadable and row.unfinished
                if rereadable and not unfinished:
                    reading.add(row)
                forecast = (self._preview if unfinished else self.step)(row.values, row.time)
                yield row.line, forecast._replace(problem=_both(row.problem, forecast)) if row.problem else forecast
            if unfinished:  # the rest of the line, if it has come meanwhile, is no row
                break

    def save(self) -> None:
        self._saved_at = monotonic()
        if self.progress.rows > self._saved_rows:
            with self._signals:
                self._file.write(Record(self._identity, self.progress, tuple(self._all_bookmarks())), self.arrays)
                self._saved_rows = self.progress.rows

    def close(self) -> None:
        try:
            if not self._file.closed:
                self.save()
        finally:
            self._file.close()

    def __enter__(self) -> "Forecaster":
        self._signals.take_over()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.close()
        finally:
            self._signals.hand_back()

    def _all_bookmarks(self) -> list[Bookmark]:
        current = [self._reading.bookmark()] if self._reading.rows > 1 else []
        return [*self._bookmarks, *current][-MOST_BOOKMARKS:]


def _both(reason: str, forecast: Forecast) -> str:
    """The reader knows better why a value is missing."""
    rest = [part for part in (forecast.problem or "").split("; ") if part and not part.endswith(MISSING)]
    return "; ".join([reason, *rest])


class _Signals:
    """Within a `with` block, a signal to stop waits for its end, so that no half-learned row is ever saved."""

    def __init__(self) -> None:
        self._depth = 0
        self._waiting: Optional[BaseException] = None
        self._before: dict[int, Any] = {}

    def take_over(self) -> None:
        """A handler that the program has set is left alone."""
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGTERM, signal.SIGINT:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._before[number] = signal.signal(number, self._arrive)

    def hand_back(self) -> None:
        while self._before:
            signal.signal(*self._before.popitem())

    def _arrive(self, number: int, frame: object) -> None:
        stop = SystemExit(0) if number == signal.SIGTERM else KeyboardInterrupt()
        if not self._depth:
            raise stop
        self._waiting = stop

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, kind: Optional[type], *rest: object) -> None:
        self._depth -= 1
        if self._waiting and not self._depth and kind is None:
            stop, self._waiting = self._waiting, None
            raise stop
