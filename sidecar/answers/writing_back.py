"""An answer's scores for write-back: queued by its id alone, and read when they are delivered."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection

from sidecar.answers.notices import completed, notice_of
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.findings import Finding
from sidecar.domain.ids import digest
from sidecar.domain.notice import DESTINATIONS, Channel
from sidecar.domain.written_scores import DOUBT, FINDING, FLAGGED, ScoreTarget, WrittenScore
from sidecar.store import outbox, written_back


def open_destinations(connection: Connection, settings: Settings, now: datetime) -> list[Channel]:
    """Also those of other replicas."""
    served = outbox.served(connection, now)
    return [each for each in DESTINATIONS if each in served or each in settings.write_back.to]


def enqueue_scores(
    connection: Connection,
    ids: Collection[str],
    if_written: Collection[str],
    settings: Settings,
    now: datetime,
) -> None:
    """Those `if_written` go only to the destinations that already have scores of theirs."""
    for channel in open_destinations(connection, settings, now) if ids or if_written else ():
        known = written_back.load(connection, channel, if_written) if if_written else {}
        outbox.add_ids(connection, channel, dict.fromkeys([*ids, *known], 0), now)


def target_of(scored: StoredAnswer) -> ScoreTarget:
    """A turn's id is a digest of its trace and the span of its last call."""
    turn = scored.turn
    span_id = next((part for part in turn.part_ids if digest(turn.trace_id, part) == turn.id), None)
    environment = turn.tags.get("environment")
    return ScoreTarget(scored.time, turn.trace_id, span_id, turn.response_id, environment)


def scores_of(
    scored: StoredAnswer, site: str, include_text: bool
) -> tuple[tuple[WrittenScore, ...], str | None, str]:
    """Its scores, the address of its page, and a digest that changes when the scores do."""
    notice = completed(notice_of(scored), scored, site, include_text)
    if notice.doubt is None:
        return (), None, ""
    doubt, flagged, findings = round(notice.doubt, 4), scored.verdict.flagged, notice.findings
    scores = [WrittenScore(DOUBT, float(doubt), explanation=notice.url)]
    if flagged is not None:
        why = f"Flagged by {', '.join(notice.flag_reasons)}." if flagged else "Not flagged."
        scores.append(WrittenScore(FLAGGED, float(flagged), "flagged" if flagged else "ok", why))
    behind_flag = [each for each in findings if each.signal in notice.flag_reasons]
    code = next((each.code for each in (*behind_flag, *findings)), "none")
    listed = "\n".join(map(_line, findings)) or "No findings."
    scores.append(WrittenScore(FINDING, label=code, explanation=listed))
    places = [(each.code, each.step, each.turns_ago) for each in findings]
    return tuple(scores), notice.url, digest(doubt, flagged, notice.flag_reasons, places)


def _line(finding: Finding) -> str:
    place = "" if finding.step is None else f" (step {finding.step})"
    if finding.turns_ago:
        place = " (an earlier turn)" if finding.turns_ago > 0 else " (the next message)"
    quote = f' "{finding.quote}"' if finding.quote else ""
    return f"{finding.code}{place}: {finding.message}{quote}"
