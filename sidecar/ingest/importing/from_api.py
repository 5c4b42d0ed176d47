"""Imports from a platform's API, a period at a time, and then follows it."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.domain.ids import digest
from sidecar.ingest.files import FileItem, RefusedInput
from sidecar.ingest.importing.from_files import ShowProgress
from sidecar.ingest.importing.ordering import OrderedInput
from sidecar.ingest.importing.storing import ImportCounts, Importer
from sidecar.platforms.client import PlatformError
from sidecar.platforms.langfuse import LangfuseApi
from sidecar.platforms.phoenix import PhoenixApi
from sidecar.store import imports
from sidecar.store.imports import ImportPlace
from sidecar.traces.rows import read_row

DEFAULT_PERIOD = timedelta(days=30)

_DAY = timedelta(days=1)
# Platforms list a span by its start, but have it only some time after its end.
_USUAL_LAG, _LONGEST_LAG = timedelta(minutes=2), timedelta(minutes=20)
_LOOK_FAR_EVERY = timedelta(minutes=5)
_TRIES = 7


class ApiImport:
    """Waits on `stop`, so that setting it ends a wait."""

    def __init__(
        self,
        importer: Importer,
        api: LangfuseApi | PhoenixApi,
        since: datetime | None,
        follows: bool,
        stop: threading.Event,
    ) -> None:
        self._importer, self._api, self._stop, self._follows = importer, api, stop, follows
        self._context = importer.context
        self._key = digest(api.name, api.identity, importer.options, since, follows)
        with self._context.database.read() as connection:
            self.resumed = imports.place(connection, self._key)
        self._reached = self.resumed.time or since or self._context.clock() - DEFAULT_PERIOD
        self._looked_far: datetime | None = None
        self._seen: dict[Hashable, datetime] = {}

    def import_history(self, show: ShowProgress) -> None:
        now = self._context.clock()
        self._read(self._reached, now, show)
        self._save(ImportPlace(time=now, following=True) if self._follows else None)
        self._seen.clear()

    def follow(self, pause: timedelta) -> None:
        """What comes from here on is live traffic. It goes on through outages."""
        while not self._stop.is_set():
            try:
                self.poll()
            except UnavailableError as error:
                if isinstance(error, PlatformError) and not error.may_pass:
                    raise
                self._importer.tell(f"{error}; trying again")
            self._stop.wait(pause.total_seconds())

    def poll(self) -> None:
        context, now = self._context, self._context.clock()
        context.importing, self._importer.counts = False, ImportCounts()
        context.calibrations.refresh()
        context.history.refresh()
        far = self._looked_far is None or now - self._looked_far >= _LOOK_FAR_EVERY
        since = self._reached - (_LONGEST_LAG if far else _USUAL_LAG)
        self._read(since, now, lambda *_: None)
        self._save(ImportPlace(time=now, following=True))
        if far:
            self._looked_far = now
            self._seen = {key: time for key, time in self._seen.items() if time >= since}
        if count := len(self._importer.counts.trace_ids):
            self._importer.tell(f"traces with new spans: {count:,}")

    def _read(self, since: datetime, until: datetime, show: ShowProgress) -> None:
        """A trace that may go on in the next period is stored with that one."""
        start, length, waiting = since, _DAY, OrderedInput()
        try:
            while start < until:
                end = min(start + length, until)
                keys = self._gather(start, end, waiting, show)
                total, done = len(waiting), 0
                cut = math.inf if end == until else (end - _LONGEST_LAG).timestamp()
                for count, batch in waiting.take(cut):
                    self._importer.store(batch)
                    if done := done + count:
                        show(f"Scoring traces from {start:%Y-%m-%d}", done, total)
                if self._context.importing:
                    held = min(end.timestamp(), waiting.earliest_start - 1)
                    self._save(ImportPlace(time=max(datetime.fromtimestamp(held, UTC), since)))
                elif end == until:
                    self._seen |= dict.fromkeys(keys, until)
                waiting = _carried_over(waiting)
                start, length = end, _DAY if keys else 2 * length
        finally:
            waiting.close()

    def _gather(
        self, start: datetime, end: datetime, waiting: OrderedInput, show: ShowProgress
    ) -> list[Hashable]:
        """Gives a key for each row that is new."""
        keys: list[Hashable] = []
        for row in self._api.rows(start, end, self._with_retries):
            if (key := hash(repr(row))) not in self._seen:
                keys.append(key)
                for item in self._items(row):
                    waiting.add(self._importer.prepared(item))
                show(f"Reading rows from {start:%Y-%m-%d}", len(keys), None)
        return keys

    def _items(self, row: Any) -> Iterator[FileItem | RefusedInput]:
        place = f"{self._api.name}, row {row.get('id') if isinstance(row, dict) else None}"
        try:
            payload = read_row(row)
        except InvalidInputError as error:
            yield RefusedInput(place, str(error))
        else:
            yield from (RefusedInput(place, reason) for reason in payload.rejected)
            yield FileItem(place, payload)

    def _with_retries(self, request: Callable[[], Any]) -> Any:
        for failures in range(_TRIES - 1):
            try:
                return request()
            except PlatformError as error:
                if not error.may_pass:
                    raise
                wait = error.wait or 2**failures
                self._importer.tell(f"{error}; trying again in {wait:.0f} s")
                if self._stop.wait(wait):
                    raise
        return request()

    def _save(self, place: ImportPlace | None) -> None:
        with self._context.database.transaction() as connection:
            imports.save(connection, self._key, place)
        self._reached = (place and place.time) or self._reached


def _carried_over(old: OrderedInput) -> OrderedInput:
    """Into a new file, so that it never holds more than one period."""
    new = OrderedInput()
    with closing(old):
        for _, batch in old.take():
            new.add(batch)
    return new
