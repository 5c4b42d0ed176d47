"""Counts what committed transactions did."""

import collections
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from prometheus_client import Counter, Histogram
from prometheus_client.metrics_core import Metric as Family

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.changes import Changes
from sidecar.domain.ids import SHORT_ID, short_id
from sidecar.metrics import catalog
from sidecar.metrics.catalog import Metric
from sidecar.metrics.coverage import coverage_of, missing_scores
from sidecar.metrics.limits import Key, LabelLimits, SeriesKind, SeriesPool

# Counters by metric and by the values of its fixed labels.
Bundle = dict[tuple[Metric, *tuple[str, ...]], Counter]

_BOUNDS = sorted({bound for metric in catalog.ALL for bound in metric.buckets})
_LABELS = {True: "correct", False: "incorrect", None: "withdrawn"}
_REASONS = (catalog.FLAG_REASONS, catalog.FLAG_STAGES, catalog.MISSING_SCORES)
_KNOWN_REASONS = [(metric.name, *known) for metric in _REASONS for known in metric.known]
_KNOWN_FINDINGS = [(catalog.FINDINGS.name, *known) for known in catalog.FINDINGS.known]


class Recorder:
    def __init__(self, limits: LabelLimits, topics: Iterable[str]) -> None:
        self._limits = limits
        self._counters = {m: _counter(m) for m in catalog.ALL if m.kind == "counter"}
        self._histograms = {m: _histogram(m) for m in catalog.ALL if m.kind == "histogram"}
        self._plain = self._at_zero([m for m in self._counters if not m.labels], ())
        for topic in ("", *topics):
            self._counters[catalog.DEAD_LETTERS].labels(topic)
        self._counts = self._counter_pool(
            "counts", catalog.ANSWERS, catalog.SETTLED, catalog.FLAGGED, catalog.LABELS
        )
        self._reasons = self._sparse_pool("reasons", *_REASONS)
        self._findings = self._sparse_pool("findings", catalog.FINDINGS)
        self._doubts = self._histogram_pool("doubt", catalog.DOUBT)
        self._tokens = self._counter_pool("tokens", catalog.TOKENS)
        self._scores = self._histogram_pool("scores", catalog.ENTROPY, catalog.CERTAINTY)
        self._tools = self._histogram_pool("tools", catalog.TOOL_ENTROPY)

    def collect(self) -> Iterator[Family]:
        for instrument in (*self._counters.values(), *self._histograms.values()):
            for family in instrument.collect():
                # Prometheus would store each creation time as one more series.
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family

    def record(self, changes: Changes) -> None:
        for group, count in collections.Counter(each.group for each in changes.new).items():
            self._counts.get(*group)[catalog.ANSWERS,].inc(count)
        self._count_settled(changes.settled)
        self._count_findings([(each, finding_codes(each)) for each in changes.settled])
        self._count_findings(changes.found_later)
        self._observe(changes.settled)
        for scored in changes.flagged:
            self._count_flagged(scored)
        for scored in changes.labelled:
            self._counts.get(*scored.group)[catalog.LABELS, _LABELS[scored.label]].inc()
        for model, tokens in changes.tokens.items():
            self._tokens.get(model)[catalog.TOKENS,].inc(tokens)
        self._add(catalog.FEEDBACK, changes.feedback)
        self._add(catalog.METHOD_TOKENS, changes.method_tokens)
        self._add(catalog.JOBS, changes.jobs)
        self._add(catalog.DEAD_LETTERS, changes.dead_letters)
        self._add(catalog.REMOVED, changes.removed)
        self._add(catalog.NOTIFICATIONS, changes.notifications)
        self._add(catalog.WRITTEN_BACK, changes.written_back)
        self._add(catalog.FAILED_DELIVERIES, changes.failed_deliveries)

    def _count_settled(self, settled: Sequence[StoredAnswer]) -> None:
        kinds = [(each.group, coverage_of(each), tuple(missing_scores(each))) for each in settled]
        for (group, coverage, missing), count in collections.Counter(kinds).items():
            self._counts.get(*group)[catalog.SETTLED, coverage].inc(count)
            self._reasons.start(group, _KNOWN_REASONS)
            self._findings.start(group, _KNOWN_FINDINGS)
            for score, reason in missing:
                self._reasons.get(*group, catalog.MISSING_SCORES.name, score, reason).inc(count)

    def _count_findings(self, found: Iterable[tuple[StoredAnswer, Iterable[str]]]) -> None:
        for scored, codes in found:
            for code in codes:
                counter = self._findings.get(*scored.group, catalog.FINDINGS.name, code)
                counter.inc(exemplar=_exemplar(scored))

    def _observe(self, settled: Sequence[StoredAnswer]) -> None:
        """A bucket keeps only its last exemplar, so the others are not made."""
        last: dict[tuple[Histogram, int], tuple[float, StoredAnswer]] = {}
        for scored in settled:
            for histogram, value in self._observations(scored):
                bucket = histogram, bisect_left(_BOUNDS, value)
                if bucket in last:
                    histogram.observe(last[bucket][0])
                last[bucket] = value, scored
        for (histogram, _), (value, scored) in last.items():
            histogram.observe(value, _exemplar(scored))

    def _observations(self, scored: StoredAnswer) -> Iterator[tuple[Histogram, float]]:
        service, model = scored.group
        scores = scored.assessment.measures() | {"p_correct": scored.verdict.p_correct}
        # One NaN would spoil a histogram's sum for good.
        for name, value in scores.items():
            if value is not None and math.isfinite(value):
                yield self._scores.get(service, model, name), value
        if scored.verdict.doubt is not None and math.isfinite(scored.verdict.doubt):
            yield self._doubts.get(service, model), scored.verdict.doubt
        for use, reading in zip(scored.turn.tools, scored.assessment.tools, strict=True):
            if reading.entropy is not None and math.isfinite(reading.entropy):
                yield self._tools.get(service, use.name), reading.entropy

    def _count_flagged(self, scored: StoredAnswer) -> None:
        group, verdict = scored.group, scored.verdict
        self._counts.get(*group)[catalog.FLAGGED,].inc(exemplar=_exemplar(scored))
        for reason in verdict.flag_reasons:
            self._reasons.get(*group, catalog.FLAG_REASONS.name, reason).inc()
        if verdict.stage_in_doubt:
            self._reasons.get(*group, catalog.FLAG_STAGES.name, verdict.stage_in_doubt).inc()

    def _add(self, metric: Metric, counts: Mapping[Any, int]) -> None:
        for key, count in counts.items():
            values = key if isinstance(key, tuple) else (key,)
            self._counters[metric].labels(*values).inc(count)

    def _at_zero(self, metrics: Sequence[Metric], key: Key) -> Bundle:
        """A series that first appears above zero hides that increase from Prometheus."""
        bundle: Bundle = {}
        for metric in metrics:
            counter = self._counters[metric]
            for known in metric.known:
                values = key + known
                bundle[metric, *known] = counter.labels(*values) if values else counter
        return bundle

    def _counter_pool(self, part: SeriesKind, *metrics: Metric) -> SeriesPool[Bundle]:
        room = self._limits.series_for(part) // sum(len(metric.known) for metric in metrics)
        make = partial(self._at_zero, metrics)
        return SeriesPool(self._limits, metrics[0].labels, room, make, self._count_overflow)

    def _sparse_pool(self, part: SeriesKind, *metrics: Metric) -> SeriesPool[Counter]:
        """Single series, by service, model, the metric's name and its fixed labels."""
        counters = {metric.name: self._counters[metric] for metric in metrics}

        def make(key: Key) -> Counter:
            service, model, name, *fixed = key
            return counters[name].labels(service, model, *fixed)

        room = self._limits.series_for(part)
        return SeriesPool(self._limits, catalog.GROUP, room, make, self._count_overflow)

    def _histogram_pool(self, part: SeriesKind, *metrics: Metric) -> SeriesPool[Histogram]:
        """Made only for the scores that an app has, since each takes many series."""
        owners = {known: metric for metric in metrics for known in metric.known}
        labels = metrics[0].labels

        def make(key: Key) -> Histogram:
            return self._histograms[owners[key[len(labels) :]]].labels(*key)

        room = self._limits.series_for(part) // max(metric.series_each for metric in metrics)
        return SeriesPool(self._limits, labels, room, make, self._count_overflow)

    def _count_overflow(self) -> None:
        self._plain[catalog.OVERFLOWS,].inc()


def finding_codes(scored: StoredAnswer) -> set[str]:
    """A mistake of an earlier turn was counted with that turn's answer."""
    return {found.code for found in scored.assessment.findings if found.turns_ago <= 0}


def _counter(metric: Metric) -> Counter:
    return Counter(metric.name, metric.help, metric.label_names, registry=None)


def _histogram(metric: Metric) -> Histogram:
    names = metric.label_names
    return Histogram(metric.name, metric.help, names, buckets=metric.buckets, registry=None)


def _exemplar(scored: StoredAnswer) -> dict[str, str]:
    """The trace's id goes along where the limit of 128 characters leaves room for it."""
    exemplar, trace_id = {"answer_id": short_id(scored.id)}, scored.turn.trace_id or ""
    if trace_id.isalnum() and len(f"{exemplar['answer_id']}trace_id{trace_id}") <= SHORT_ID:
        exemplar["trace_id"] = trace_id
    return exemplar
