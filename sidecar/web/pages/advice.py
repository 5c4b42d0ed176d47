"""What to fix next, the most pressing first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sidecar.calibration import wording
from sidecar.calibration.results import GroupReport
from sidecar.domain.scores import Assessment, Stage
from sidecar.review.queue import Waiting
from sidecar.review.trends.ranking import is_over_target
from sidecar.signals.registry import SIGNAL_OF_FINDING, SIGNALS
from sidecar.signals.wording import reason_text
from sidecar.store.overview import Cell
from sidecar.web.pages import formats, words
from sidecar.web.pages.links import link
from sidecar.web.pages.traffic import TrafficSummary

_MOST_SHOWN = 5
_OFTEN_MISSING = 0.2
_LEAST_FLAGS = 5
# The reasons for a null free signal that a change to the app's tracing would remove.
_MENDABLE = {
    "text": "Record the text of replies",
    "results": "Record the tools' whole results",
    "no_definitions": "Record the tools' definitions",
}
_CHECKS: dict[Stage, str] = {
    "call": "Check the tools' descriptions and schemas, and what the prompt says of them.",
    "tool": "Check the tool or the index, and what the app does when it gets no usable result.",
    "answer": "Check that the prompt keeps the model to what its tools returned.",
    "user": "Read what the users said: it often names the mistake.",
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
    traffic: TrafficSummary,
    reports: Sequence[GroupReport],
    newest: Sequence[Assessment],
    waiting: Waiting,
    service: str | None,
) -> list[Advice]:
    found = [
        *(advice for report in reports for advice in _alarms(report)),
        *_missing_evidence(newest, service),
        *_commonest_finding(traffic, newest, service),
        *_labels(reports, waiting, service),
        *_source_of_doubt(traffic, service),
    ]
    return found[:_MOST_SHOWN]


def _alarms(report: GroupReport) -> Iterator[Advice]:
    name = f"{report.service} / {report.model or 'unknown model'}"
    page = link("/calibration", service=report.service, model=report.model or "")
    target, wrong = report.threshold.target_error_rate, report.unflagged_error_rate
    if target and is_over_target(report):
        detail = f"{wording.percent(wrong)} are wrong; the target is {formats.percent(target)}."
        yield Advice(
            f"{name}: too many errors pass unflagged", detail, "See why", page, urgent=True
        )
    if report.drift.calibration_drifted:
        detail = formats.sentence(wording.drift_sentences(report.drift)[-1])
        yield Advice(f"{name}: its chances of being correct are off", detail, "See the drift", page)


def _missing_evidence(newest: Sequence[Assessment], service: str | None) -> Iterator[Advice]:
    """Logprobs are not asked for: many models have none, and the free signals need none."""
    lacking: Counter[tuple[str, str]] = Counter()
    for each in newest:
        lacking.update(
            {
                (_MENDABLE[code], reason_text(name, code))
                for name, code in each.unmeasured.items()
                if code in _MENDABLE
            }
        )
    for (title, reason), size in lacking.most_common():
        if size >= _OFTEN_MISSING * len(newest):
            detail = f"For {size} of the newest {len(newest)} answers, {reason}."
            yield Advice(title, detail, "See answers", link("/answers", service=service))


def _commonest_finding(
    traffic: TrafficSummary, newest: Sequence[Assessment], service: str | None
) -> Iterator[Advice]:
    """Among flagged answers, and only of a kind that is more common there than elsewhere."""
    flagged, others = traffic.findings(True), traffic.findings(False)
    for code, size in flagged.items():
        share, signal = size / traffic.seen(True), SIGNAL_OF_FINDING.get(code)
        if (
            size < _LEAST_FLAGS
            or not signal
            or share * traffic.seen(False) < 2 * others.get(code, 0)
        ):
            continue
        tools = Counter(f.tool for each in newest for f in each.findings if f.code == code)
        tool, times = next(iter(tools.most_common(1)), (None, 0))
        lately = f"Lately it is mostly about “{formats.cut(tool, 60)}”. " if tool else ""
        yield Advice(
            f"{words.finding(code)}: {formats.percent(share)} of flagged answers",
            (lately if 2 * times > tools.total() else "") + _CHECKS[signal.stage],
            "See them",
            link("/answers", service=service, flagged="true", finding=code),
        )
        return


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


def _flagged_by_scores(cell: Cell) -> bool:
    """Its stage in doubt has one of the papers' scores, and no finding."""
    found = (SIGNAL_OF_FINDING.get(code) for code in cell.findings)
    scores = (SIGNALS[name] for name, count in cell.with_score.items() if count)
    return any(each.stage == cell.stage for each in scores) and not any(
        each and each.stage == cell.stage for each in found
    )


def _source_of_doubt(traffic: TrafficSummary, service: str | None) -> Iterator[Advice]:
    flags: dict[tuple[Stage, str | None], float] = defaultdict(float)
    for cell in traffic.cells:
        if cell.flagged and cell.stage and _flagged_by_scores(cell):
            flags[cell.stage, cell.tool] += cell.answers
    if sum(flags.values()) < _LEAST_FLAGS:
        return
    (stage, tool), size = max(flags.items(), key=lambda each: each[1])
    where = f", in answers that use “{formats.cut(tool, 60)}”" if tool else ""
    yield Advice(
        f"{words.DOUBTS[stage]}: {formats.percent(size / traffic.seen(True))} of flags",
        f"This is the commonest doubt{where}. {_REMEDIES[stage]}",
        "See them",
        link("/answers", service=service, flagged="true", stage=stage, tool=tool),
    )
