"""The signals of each service's newest answers, which say what is usual for it."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping

import msgspec

from sidecar.signals import UNKNOWN_SERVICE, Usual
from sidecar.signals.weighing import RECENT, row_of, usual_of_rows

_SERVICES = 400  # Beyond these, the one that was least recently used is read again when needed.
_LONGEST_INTERVAL = 50

_decode = msgspec.json.Decoder(dict[str, float]).decode


class _Window:
    def __init__(self, signals: Iterable[tuple[str, str]] = ()) -> None:
        # By run key, and oldest first.
        self.signals = OrderedDict((key, row_of(_decode(each))) for key, each in signals)
        self.usual: Usual | None = None
        self.added = 0  # Since `usual` was worked out.
        self.missed = 0  # Answers that other replicas have stored since it was read.

    @property
    def interval(self) -> int:
        """One more answer matters less as they grow in number."""
        return min(max(len(self.signals) // 10, 1), _LONGEST_INTERVAL)


class RecentSignals:
    def __init__(self) -> None:
        self._windows: OrderedDict[str, _Window] = OrderedDict()
        self._lock = threading.Lock()

    def usual(self, service: str) -> Usual:
        with self._lock:
            window = self._windows.get(service)
            if window is None or not window.signals:
                return UNKNOWN_SERVICE
            self._windows.move_to_end(service)
            if window.usual is None or window.added >= window.interval:
                window.usual = usual_of_rows(window.signals.values())
                window.added = 0
            return window.usual

    def add(self, service: str, key: str, signals: Mapping[str, float]) -> None:
        with self._lock:
            window = self._windows.get(service) or self._open(service, _Window())
            window.added += key not in window.signals
            window.signals[key] = row_of(signals)
            if len(window.signals) > RECENT:
                window.signals.popitem(last=False)

    def revise(self, service: str, key: str, signals: Mapping[str, float]) -> None:
        with self._lock:
            if (window := self._windows.get(service)) and key in window.signals:
                window.signals[key] = row_of(signals)

    def outdated(self, services: Iterable[str]) -> list[str]:
        """Those that must be read from the database."""
        with self._lock:
            windows = {service: self._windows.get(service) for service in services}
            return [name for name, w in windows.items() if not w or w.missed >= w.interval]

    def load(self, service: str, signals: Iterable[tuple[str, str]]) -> None:
        with self._lock:
            self._open(service, _Window(signals))

    def miss(self, service: str, count: int) -> None:
        with self._lock:
            if window := self._windows.get(service):
                window.missed += count

    def clear(self) -> None:
        with self._lock:
            self._windows.clear()

    def _open(self, service: str, window: _Window) -> _Window:
        self._windows[service] = window
        self._windows.move_to_end(service)
        if len(self._windows) > _SERVICES:
            self._windows.popitem(last=False)
        return window
