"""Makes an answer's notification: without users' text for the outbox, and whole for delivery."""

from urllib.parse import quote

from msgspec import UNSET
from msgspec.structs import replace

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.findings import Finding, StoredFinding
from sidecar.domain.notice import Notice
from sidecar.signals.registry import SIGNAL_OF_FINDING
from sidecar.signals.wording import worded

_MOST_FINDINGS = 20
_LONGEST_TEXT = 500


def notice_of(scored: StoredAnswer) -> Notice:
    return Notice(
        id=scored.id,
        trace_id=scored.turn.trace_id,
        time=scored.time,
        service=scored.turn.service,
        model=scored.turn.model,
        flag_reasons=scored.verdict.flag_reasons,
        stage_in_doubt=scored.verdict.stage_in_doubt,
        scores=scored.assessment.measures(),
        p_correct=scored.verdict.p_correct,
        doubt=scored.verdict.doubt,
        findings=tuple(map(_without_text, _findings(scored))),
    )


def completed(notice: Notice, now: StoredAnswer | None, site: str, include_text: bool) -> Notice:
    """Adds what is read from the answer as it is `now`, after any retention or redaction."""
    notice = replace(notice, url=f"{site}/answers/{quote(notice.id, safe='')}")
    if now is None:
        return notice
    notice = replace(notice, session_id=now.turn.session_id, tags=now.turn.tags)
    if not include_text:
        return notice
    # A finding that a revision has since dropped goes out as it was stored.
    unused, findings = _findings(now), []
    for stored in notice.findings:
        same = next((each for each in unused if _place(each) == _place(stored)), None)
        findings.append(_with_text(unused.pop(unused.index(same))) if same else stored)
    return replace(
        notice,
        findings=tuple(findings),
        question=_cut(now.turn.question) or UNSET,
        answer=_cut(now.turn.answer) or UNSET,
    )


def _findings(scored: StoredAnswer) -> list[StoredFinding]:
    """Those of the answer's own turn come first."""
    ordered = sorted(scored.assessment.findings, key=lambda found: max(found.turns_ago, 0))
    return ordered[:_MOST_FINDINGS]


def _place(found: Finding | StoredFinding) -> tuple[str, int | None, int]:
    return found.code, found.step, found.turns_ago


def _with_text(found: StoredFinding) -> Finding:
    if found.quote is None and found.detail is None:
        return _without_text(found)
    cut = replace(found, tool=_cut(found.tool), quote=_cut(found.quote), detail=_cut(found.detail))
    return worded(cut)


def _without_text(found: StoredFinding) -> Finding:
    """Its title stands in for a message that would repeat users' words."""
    finding = worded(replace(found, tool=_cut(found.tool), quote=None, detail=None))
    signal = SIGNAL_OF_FINDING.get(found.code)
    if signal and "{detail" in (kind := signal.findings[found.code]).message:
        return replace(finding, message=f"{kind.title}.")
    return finding


def _cut(text: str | None) -> str | None:
    return text and text[:_LONGEST_TEXT]
