"""A forecaster that outlasts its process."""

import logging
import math
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from time import monotonic
from typing import Any, Optional, TextIO, Union

from ffruntime.base.console import message_of
from ffruntime.bundle.state import State
from ffruntime.data.rows import Row, check_log, read_rows
from ffruntime.errors import OptionError
from ffruntime.forecast.bookmarks import Bookmark, Reading, find_place
from ffruntime.forecast.online import MISSING, Forecast, Online
from ffruntime.forecast.saved import Identity, Record, StateFile, Unfinished
from ffruntime.inputs.schema import with_where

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
        self._unfinished = record.unfinished if record else None
        self._reading: Optional[Reading] = None
        self._saved_at, self._saved = monotonic(), (self.progress.rows, self._unfinished)

    def step(self, row: Any, time: Union[float, datetime, None] = None) -> Forecast:
        if self._file.closed:
            raise OptionError("This forecaster is closed. Make a new one, which continues from its state.")
        with self._signals:
            if self._unfinished:
                self._finish()
            forecast = super().step(row, time)
            if monotonic() - self._saved_at >= self.save_every:
                try:
                    self.save()
                except OSError as error:
                    log.warning("Warning: cannot save the state. %s Forecasts go on.", message_of(error))
        return forecast

    def restart(self) -> None:
        self._finish()
        super().restart()

    def follow(
        self, source: Union[str, Path, TextIO], time: Optional[str] = None, where: Sequence[str] = ()
    ) -> Iterator[tuple[int, Forecast]]:
        """The line number and forecast of each row of a CSV file or pipe, less a file's rows that were learned before.

        `time` names the column of times, and `where` the rows as "COLUMN=VALUE", if they are not those of training.
        """
        source = Path(source) if isinstance(source, str) else source
        schema = with_where(self.preprocessing.schema, where)
        rows, group = read_rows(source, self.columns, time, schema), None
        with self._signals:
            self._bookmarks, self._reading = self._all_bookmarks(), None
        if isinstance(source, Path) and source.is_file():
            if schema:
                check_log(source, self.columns, schema, forecasts=True, time=time)
            # A file in the wrong order is refused before any of it is learned.
            list(islice(read_rows(source, self.columns, time, schema), CHECKED_ROWS))
            found = find_place(source, read_rows(source, self.columns, time, schema), self._bookmarks)
            rows = self._skip_learned(source, rows, *found)
        for row in rows:
            with self._signals:  # held until the caller has dealt with the forecast, so that a restart loses none
                if group not in (None, row.group) and row.values is not None:
                    self.restart()
                    row = row._replace(problem=row.problem or "another group begins, so the window restarts")
                group = group if row.values is None else row.group
                forecast = self._take(row)
                yield row.line, forecast._replace(problem=_both(row.problem, forecast)) if row.problem else forecast
            if row.unfinished:  # the rest of the line, if it has come meanwhile, is no row
                break

    def save(self) -> None:
        self._saved_at = monotonic()
        if (self.progress.rows, self._unfinished) != self._saved:
            with self._signals:
                record = Record(self._identity, self.progress, tuple(self._all_bookmarks()), self._unfinished)
                self._file.write(record, self.arrays)
                self._saved = self.progress.rows, self._unfinished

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

    def _skip_learned(self, path: Path, rows: Iterator[Row], learned: int, mark: Optional[Bookmark]) -> Iterator[Row]:
        """The rest of the rows. They begin with one that was unfinished, if more has been written since."""
        reading, again = Reading(path), []
        unfinished = self._unfinished if self._unfinished and self._unfinished.bookmark == mark else None
        for count, row in enumerate(islice(rows, learned), 1):
            if count == learned and unfinished and not (row.unfinished and _plain(row) == unfinished.values):
                again = [row]
            else:
                reading.add(row)
        if reading.rows:
            log.warning("Skipping the first %s rows of %s, which were learned before.", f"{reading.rows:,}", path)
        with self._signals:
            self._bookmarks, self._reading = [other for other in self._bookmarks if other != mark], reading
            if unfinished:
                self._unfinished = None if again else replace(unfinished, bookmark=reading.bookmark())
        return chain(again, rows)

    def _take(self, row: Row) -> Forecast:
        if self._reading:
            self._reading.add(row)
            if row.unfinished:
                self._finish()
                self._unfinished = Unfinished(self._reading.bookmark(), _plain(row), row.time)
                return self._preview(row.values, row.time)
        return self.step(row.values, row.time)

    def _finish(self) -> None:
        if unfinished := self._unfinished:
            self._unfinished = None
            self._learn_previewed(unfinished.values or None, unfinished.time)

    def _all_bookmarks(self) -> list[Bookmark]:
        current = [self._reading.bookmark()] if self._reading and self._reading.rows else []
        return [*self._bookmarks, *current][-MOST_BOOKMARKS:]


def _plain(row: Row) -> tuple[Optional[float], ...]:
    return () if row.values is None else tuple(None if math.isnan(value) else value for value in row.values.tolist())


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
