"""A service's standing in words, with the page that shows more."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sidecar.calibration import wording as report_wording
from sidecar.calibration.comparison import wording
from sidecar.calibration.comparison.results import ServiceComparison
from sidecar.review.trends.ranking import RankedService, Standing
from sidecar.web.pages import formats
from sidecar.web.pages.links import link, time_text

# The text of the chip, and its CSS class.
_CHIPS: dict[Standing, tuple[str, str]] = {
    "worse": ("▲ Worse", "incorrect"),
    "over target": ("Over target", "incorrect"),
    "silent": ("Silent", "doubt"),
    "steady": ("No clear change", ""),
    "better": ("▼ Better", "correct"),
    "unknown": ("Too early to say", ""),
    "retired": ("Retired", ""),
}
_ROUNDING = timedelta(milliseconds=1)


@dataclass(frozen=True)
class StandingView:
    chip: str
    kind: str
    sentences: list[str]
    href: str | None


def standing_view(service: RankedService, now: datetime) -> StandingView:
    sentences, href = [], None
    if (evidence := service.evidence) and not service.retired:
        sentences.append(_change(service, evidence))
        href = _comparison_link(evidence)
    if report := service.over_target:
        wrong = report_wording.percent(report.unflagged_error_rate)
        target = formats.percent(report.threshold.target_error_rate or 0)
        sentences.append(f"{wrong} of unflagged answers are wrong; the target is {target}.")
    if service.silent or service.retired:
        sentences.append(f"It fell silent: its last answer was {_when(service.newest, now)}.")
    if service.as_of:
        sentences.append(f"Its trend was worked out {_when(service.as_of, now)}.")
    if service.trend is None and not sentences:
        sentences.append("Its trend is still being worked out.")
    return StandingView(*_CHIPS[service.standing], sentences, href)


def _change(service: RankedService, compared: ServiceComparison) -> str:
    moved = wording.movement(compared)
    if compared.by != "time":
        new, old = (formats.cut(side.name, 60) for side in (compared.b, compared.a))
        return formats.sentence(f"{moved} with {compared.by} {new}, against {old}")
    release = service.release_at_change
    cause = f", when {release.by} {formats.cut(release.name, 60)} began" if release else ""
    moment = formats.moment(release.first if release else compared.b.since)
    return formats.sentence(f"{moved} around {moment}{cause}")


def _comparison_link(compared: ServiceComparison) -> str:
    a, b = compared.a.name, compared.b.name
    if compared.by == "time":
        start, cut = (
            time_text(side.since - _ROUNDING, "milliseconds") for side in (compared.a, compared.b)
        )
        a, b = f"{start}/{cut}", f"{cut}/"
    return link("/compare", service=compared.service, by=compared.by, a=a, b=b)


def _when(time: datetime, now: datetime) -> str:
    ago = formats.ago(time, now)
    return ago if ago.endswith("ago") else f"on {ago}"
