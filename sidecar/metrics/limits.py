"""Caps on the label values that come from traces, and on the number of series."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Generic, Literal, TypeVar

from sidecar.config.metrics import MetricsSettings
from sidecar.metrics import catalog

OVERFLOW = "_other"

T = TypeVar("T")
Key = tuple[str, ...]
SeriesKind = Literal[
    "counts", "reasons", "findings", "doubt", "scores", "tools", "tokens", "calibration", "releases"
]

# Each part has a share of its own, so that histograms cannot crowd out what alerts need.
_SHARES: dict[SeriesKind, float] = {
    "counts": 0.13,
    "reasons": 0.13,
    "findings": 0.15,
    "doubt": 0.07,
    "scores": 0.19,
    "tools": 0.10,
    "tokens": 0.01,
    "calibration": 0.20,
    "releases": 0.02,
}
# For the overflow series, and for those whose labels do not come from traces.
_SET_ASIDE = 60 + sum(
    len(metric.known) * metric.series_each for metric in catalog.ALL if metric.scope == "process"
)
_LONGEST_VALUE = 200


class LabelLimits:
    """The first values that a process sees keep their names for as long as it lives."""

    def __init__(self, settings: MetricsSettings) -> None:
        self._settings = settings
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def series_for(self, part: SeriesKind) -> int:
        return int((self._settings.max_series - _SET_ASIDE) * _SHARES[part])

    def admit(self, labels: Key, values: Key) -> Key:
        """The values, with `OVERFLOW` in place of each that its label has no room for."""
        with self._lock:
            return tuple(map(self._admit, labels, values))

    def _admit(self, label: str, value: str) -> str:
        seen, value = self._seen[label], value[:_LONGEST_VALUE]
        if len(seen) < self._settings.max_label_values:
            seen.add(value)
        return value if value in seen else OVERFLOW


class SeriesPool(Generic[T]):
    """Up to `room` bundles of series, made on first use. The rest share an overflow bundle."""

    def __init__(
        self,
        limits: LabelLimits,
        labels: Key,
        room: int,
        make: Callable[[Key], T],
        on_overflow: Callable[[], None],
    ) -> None:
        self._limits, self._labels, self._room = limits, labels, room
        self._make, self._on_overflow = make, on_overflow
        self._bundles: dict[Key, T] = {}
        self._started: set[Key] = set()
        self._lock = threading.Lock()

    def get(self, *key: str) -> T:
        """The key starts with the values of the capped labels. Any further ones are kept."""
        bundle = self._bundles.get(key)
        return self._place(key) if bundle is None else bundle

    def start(self, values: Key, known: Sequence[Key]) -> None:
        """Make a bundle for each known ending, while half the room stays for those in use."""
        if values in self._started or 2 * (len(self._bundles) + len(known)) > self._room:
            return
        if self._limits.admit(self._labels, values) == values:
            self._started.add(values)
            for ending in known:
                self.get(*values, *ending)

    def _place(self, key: Key) -> T:
        capped = len(self._labels)
        key = self._limits.admit(self._labels, key[:capped]) + key[capped:]
        with self._lock:
            if key not in self._bundles and len(self._bundles) >= self._room:
                key = (OVERFLOW,) * capped + key[capped:]
            if key not in self._bundles:
                self._bundles[key] = self._make(key)
        if OVERFLOW in key:
            self._on_overflow()
        return self._bundles[key]
