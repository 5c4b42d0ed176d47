"""What to fix next, the most pressing first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sidecar.calibration import wording
from sidecar.calibration.results import GroupReport
from sidecar.domain.scores import Assessment, Stage
from sidecar.pipeline.reviewing import Waiting
from sidecar.web.pages import formats, words
from sidecar.web.pages.links import link
from sidecar.web.pages.traffic import Traffic

_MOST_SHOWN = 5
_OFTEN_MISSING = 0.2
_LEAST_FLAGS = 5
# What is lost without each kind of evidence; any one of its scores will do.
_EVIDENCE = {
    "the tool's doubt": ("tool_entropy",),
    "the reply's doubt": ("predictive_entropy", "semantic_entropy"),
}
_REMEDIES: dict[Stage, str] = {
    "call": "Make the tools' descriptions more distinct, or add examples to the prompt.",
    "tool": "Give the tool better inputs or more training data, or let the app ask the user.",
    "answer": "Tighten the prompt, or try a stronger model.",
}


@dataclass(frozen=True)
class Advice:
    title: str
    detail: str
    action: str
    href: str
    urgent: bool = False


def advise(
    traffic: Traffic,
    reports: Sequence[GroupReport],
    newest: Sequence[Assessment],
    waiting: Waiting,
    service: str | None,
) -> list[Advice]:
    found = [
        *(advice for report in reports for advice in _alarms(report)),
        *_missing_evidence(newest, service),
        *_labels(reports, waiting, service),
        *_source_of_doubt(traffic, service),
    ]
    return found[:_MOST_SHOWN]


def _alarms(report: GroupReport) -> Iterator[Advice]:
    name = f"{report.service} / {report.model or 'unknown model'}"
    page = link("/calibration", service=report.service, model=report.model or "")
    target, wrong = report.threshold.target_error_rate, report.unflagged_error_rate
    if target and wrong.low is not None and wrong.low > target:
        detail = f"{wording.percent(wrong)} are wrong; the target is {formats.percent(target)}."
        yield Advice(
            f"{name}: too many errors pass unflagged", detail, "See why", page, urgent=True
        )
    if drifts := wording.drift_sentences(report.drift):
        detail = formats.sentence(drifts[-1])
        yield Advice(f"{name} has changed lately", detail, "See the drift", page, urgent=True)


def _missing_evidence(newest: Sequence[Assessment], service: str | None) -> Iterator[Advice]:
    for what, scores in _EVIDENCE.items():
        reasons = Counter(
            each.unavailable[scores[0]]
            for each in newest
            if all(score in each.unavailable for score in scores)
        )
        if reasons and reasons.total() >= _OFTEN_MISSING * len(newest):
            detail = (
                f"It is unknown for {reasons.total()} of the newest {len(newest)} answers. "
                + formats.sentence(reasons.most_common(1)[0][0])
            )
            yield Advice(
                f"Measure {what}", detail, "See answers", link("/answers", service=service)
            )


def _labels(
    reports: Sequence[GroupReport], waiting: Waiting, service: str | None
) -> Iterator[Advice]:
    if not waiting.total.value:
        return
    needed = sum(report.threshold.labels_needed or 0 for report in reports)
    if needed:
        detail = f"Certifying the target takes about {formats.plural(needed, 'more label')}."
    elif not reports or any(report.error_rate.estimate is None for report in reports):
        detail = "Labels give the error rate, and show which scores to trust."
    else:
        detail = "Each label sharpens the error rate and the chance that an answer is correct."
    title = f"Review what is waiting ({formats.count(waiting.total)})"
    yield Advice(title, detail, "Open the queue", link("/queue", service=service))


def _source_of_doubt(traffic: Traffic, service: str | None) -> Iterator[Advice]:
    flags: Counter[tuple[Stage, str | None]] = Counter()
    for cell in traffic.cells:
        if cell.flagged and cell.stage:
            flags[cell.stage, cell.tool] += cell.count
    if flags.total() < _LEAST_FLAGS:
        return
    [((stage, tool), size)] = flags.most_common(1)
    where = f", in answers that use “{formats.cut(tool, 60)}”" if tool else ""
    yield Advice(
        f"{words.DOUBTS[stage]}: {formats.percent(size / flags.total())} of flags",
        f"This is the commonest doubt{where}. {_REMEDIES[stage]}",
        "See them",
        link("/answers", service=service, flagged="true", stage=stage, tool=tool),
    )
