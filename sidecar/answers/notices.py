"""An answer's notification: put in the outbox without users' text, and completed on delivery."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from urllib.parse import quote

from msgspec import UNSET
from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.findings import Finding, StoredFinding
from sidecar.domain.notice import DESTINATIONS, Channel, Notice
from sidecar.signals.registry import SIGNAL_OF_FINDING
from sidecar.signals.wording import worded
from sidecar.store import late_notices, outbox

_MOST_FINDINGS = 20
_LONGEST_TEXT = 500
# An answer this old is history, unless nothing of its service and model has come since.
_HISTORY = timedelta(days=1)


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


def enqueue_notices(
    connection: Connection, flagged: Sequence[StoredAnswer], settings: Settings, now: datetime
) -> None:
    """Those that cannot each be notified in time are counted, for one summary."""
    if not flagged:
        return
    max_age = settings.resample.max_age
    fresh = [scored for scored in flagged if now - _latest_time(scored) <= max_age]
    old = [scored for scored in flagged if now - _latest_time(scored) > max_age]
    served = open_channels(connection, settings, now)
    if fresh and served:
        outbox.add(connection, [notice_of(scored) for scored in fresh], served, now)
    late = _held_up(connection, old, max_age, now)
    for channel in sorted({*outbox.known(connection), *served}.difference(DESTINATIONS)):
        late_notices.add(connection, channel, late if channel in served else late + fresh, now)


def _held_up(
    connection: Connection, old: Sequence[StoredAnswer], max_age: timedelta, now: datetime
) -> list[StoredAnswer]:
    """Leaves out history. After an outage of days, answers go on from the last that came."""
    starts = {}
    for group in {scored.group for scored in old}:
        last = late_notices.last_receipt(connection, group, now - _HISTORY)
        starts[group] = (last or now - _HISTORY) - max_age
    return [scored for scored in old if scored.time >= starts[scored.group]]


def _latest_time(scored: StoredAnswer) -> datetime:
    return scored.time + scored.turn.time_slack


def open_channels(connection: Connection, settings: Settings, now: datetime) -> list[Channel]:
    """Also those of other replicas: a worker that settles an answer may know of no Kafka."""
    return sorted(outbox.served(connection, now).difference(DESTINATIONS) | own_channels(settings))


def own_channels(settings: Settings) -> set[Channel]:
    wanted: dict[Channel, object] = {
        "kafka": settings.kafka,
        "webhook": settings.notify.webhook_url,
    }
    return {channel for channel, address in wanted.items() if address}
