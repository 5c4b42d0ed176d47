"""Every Prometheus metric."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from sidecar.domain.changes import Changes

_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.5, 2.0, 3.0)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        group = ["service", "model"]
        self._answers = Counter("sidecar_answers", "Answers stored.", group, registry=registry)
        self._flagged = Counter("sidecar_flagged", "Answers flagged.", group, registry=registry)
        self._labels = Counter("sidecar_labels", "Labels.", [*group, "label"], registry=registry)
        self._scores = Histogram(
            "sidecar_score", "Scores.", [*group, "score"], buckets=_BUCKETS, registry=registry
        )
        self._dead = Counter("sidecar_dead_letters", "Dead letters.", ["topic"], registry=registry)
        self._lag = Gauge("sidecar_consumer_lag", "Unread messages.", ["topic"], registry=registry)

    def record(self, changes: Changes) -> None:
        for scored in changes.new:
            self._answers.labels(scored.turn.service, scored.turn.model or "").inc()
        for scored in changes.flagged:
            self._flagged.labels(scored.turn.service, scored.turn.model or "").inc()
        for scored in changes.labelled:
            label = {True: "correct", False: "incorrect", None: "withdrawn"}[scored.label]
            self._labels.labels(scored.turn.service, scored.turn.model or "", label).inc()
        for scored in changes.settled:
            for name, value in scored.assessment.measures().items():
                if value is not None:
                    series = self._scores.labels(scored.turn.service, scored.turn.model or "", name)
                    series.observe(value)
        for topic, count in changes.dead_letters.items():
            self._dead.labels(topic).inc(count)

    def set_lag(self, lag: dict[str, int]) -> None:
        """Unread messages by topic, in the partitions that this replica holds."""
        for topic, count in lag.items():
            self._lag.labels(topic).set(count)
