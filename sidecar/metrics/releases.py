"""The gauges of each service's new releases."""

from collections.abc import Iterable, Iterator

from sidecar.calibration.comparison.results import ServiceTrend
from sidecar.metrics import catalog
from sidecar.metrics.gauges import Figure
from sidecar.metrics.limits import LabelLimits

_SERIES_EACH = 4
_LONGEST_NAME = 100


def release_figures(trends: Iterable[ServiceTrend], limits: LabelLimits) -> Iterator[Figure]:
    """A service has one new value of each key at a time. Past the cap, the worse ones stay."""
    watched = [each for trend in trends for each in trend.new_releases]
    watched.sort(key=lambda each: (each.verdict != "worse", each.service, each.by))
    seen = set()
    for each in watched[: limits.series_for("releases") // _SERIES_EACH]:
        labels = (*limits.admit(("service",), (each.service,)), each.by)
        if labels in seen:  # Verdicts cannot be added up under the overflow value.
            continue
        seen.add(labels)
        name = each.b.name[:_LONGEST_NAME]
        yield catalog.RELEASE_WORSE, (labels[0], name, each.by), each.verdict == "worse"
        labels = (*labels, each.basis)
        yield catalog.RELEASE_DIFFERENCE, labels, each.difference.estimate
        yield catalog.RELEASE_DIFFERENCE_LOW, labels, each.difference.low
        yield catalog.RELEASE_DIFFERENCE_HIGH, labels, each.difference.high
