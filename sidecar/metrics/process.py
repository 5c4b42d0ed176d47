"""The metrics of one process, on a registry of their own."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import Metric as Family

from sidecar.config.settings import Settings
from sidecar.domain.changes import Changes
from sidecar.metrics import catalog
from sidecar.metrics.gauges import Figure, families
from sidecar.metrics.limits import LabelLimits
from sidecar.metrics.recorder import Recorder

log = logging.getLogger(__name__)

# A consumer that has lost its broker no longer knows its lag.
_LAG_LASTS_SECONDS = 60


class Metrics:
    """`tasks` gives, by name, whether each background task of the process works."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        topics = settings.topics
        self.limits = LabelLimits(settings.metrics)
        self.tasks: Callable[[], Mapping[str, bool]] = dict
        self._recorder = Recorder(self.limits, (topics.spans, topics.logs, topics.feedback))
        self._clock = clock
        self._version = version("llm-uncertainty-sidecar")
        self._lag: tuple[float, Mapping[str, int]] = clock(), {}
        self._has_failed = False
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="sidecar", registry=self.registry)

    def record(self, changes: Changes) -> None:
        """Never raises: the changes are committed, and their sender must be told so."""
        try:
            self._recorder.record(changes)
        except Exception:
            if not self._has_failed:
                log.exception("some changes were not counted; this is logged only once")
            self._has_failed = True

    def set_lag(self, lag: Mapping[str, int]) -> None:
        """Unread messages by topic, in the partitions that this replica holds."""
        self._lag = self._clock(), lag

    def collect(self) -> Iterator[Family]:
        yield from self._recorder.collect()
        yield from families(self._figures())

    def _figures(self) -> Iterator[Figure]:
        yield catalog.BUILD, (self._version,), 1
        for task, works in self.tasks().items():
            yield catalog.TASK_UP, (task,), works
        measured_at, lag = self._lag
        if self._clock() - measured_at <= _LAG_LASTS_SECONDS:
            yield from ((catalog.LAG, (topic,), count) for topic, count in lag.items())
