"""Turns figures into gauges. A figure that is None is left out, never shown as 0."""

import math
from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily

from sidecar.metrics.catalog import Metric

# A metric, the values of its labels, and its value.
Figure = tuple[Metric, tuple[str, ...], float | None]


def known(figures: Iterable[Figure]) -> Iterator[tuple[Metric, tuple[str, ...], float]]:
    for metric, labels, value in figures:
        if value is not None and math.isfinite(value):
            yield metric, labels, float(value)


def families(figures: Iterable[Figure]) -> list[GaugeMetricFamily]:
    found: dict[Metric, GaugeMetricFamily] = {}
    for metric, labels, value in known(figures):
        if metric not in found:
            found[metric] = GaugeMetricFamily(metric.name, metric.help, labels=metric.label_names)
        found[metric].add_metric(labels, value)
    return list(found.values())
