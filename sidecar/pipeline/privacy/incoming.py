"""Applies redaction and the no-text mode to what is about to be stored."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sidecar.answers.redacting import redact_parts, redact_record
from sidecar.config.settings import Settings
from sidecar.domain.answer import Scored
from sidecar.domain.changes import Changes
from sidecar.domain.evidence import Evidence
from sidecar.domain.feedback import Statement
from sidecar.domain.part import Part
from sidecar.domain.record import Record
from sidecar.domain.redaction import Redactor
from sidecar.domain.turn import Turn
from sidecar.pipeline.context import Context, Work
from sidecar.pipeline.privacy.stripping import EXPIRED, NOT_STORED, concealed_label, without_text
from sidecar.store import retention

_MATCHES = ("matches", "redaction")


def redacted_parts(context: Context, parts: Iterable[Part]) -> Iterable[Part]:
    redacted, changes = redact_parts(parts, context.settings.privacy), Changes()
    if redacted.matches:
        changes.removed[_MATCHES] += redacted.matches
        context.metrics.record(changes)
    return redacted.parts


def redacted_record(work: Work, record: Record) -> tuple[Turn, Evidence]:
    turn, evidence, matches = redact_record(record, work.settings.privacy)
    work.changes.removed[_MATCHES] += matches
    return turn, evidence


def redacted_evidence(work: Work, evidence: Evidence) -> Evidence:
    """A model may come up with an address that was not in its prompt."""
    patterns = work.settings.privacy.patterns
    if not patterns:
        return evidence
    redactor = Redactor(patterns)
    redacted = redactor.whole(evidence)
    work.changes.removed[_MATCHES] += redactor.count
    return redacted


def storable_statement(settings: Settings, said: Statement, scored: Scored | None) -> Statement:
    """A label's words last as long as its answer's text. `scored` is None while it waits."""
    if patterns := settings.privacy.patterns:
        comment, label = Redactor(patterns).value([said.comment, said.true_label])
        said = replace(said, comment=comment, true_label=label)
    if scored and scored.turn.text_removed:
        return replace(said, comment=None, true_label=concealed_label(said.true_label, scored))
    return said if settings.privacy.store_text else replace(said, comment=None)


def at_rest(settings: Settings, settled: Scored) -> Scored:
    privacy = settings.privacy
    return settled if privacy.store_text else without_text(settled, NOT_STORED, privacy)


def waits_for_late_spans(settings: Settings, turn: Turn) -> bool:
    """Without its text an answer cannot be revised, so it does not settle at once."""
    return not settings.privacy.store_text and turn.replied and not turn.is_record


def without_expired_text(work: Work, new: Sequence[Scored]) -> Sequence[Scored]:
    """An answer as old as those that were deleted for their age may be one of them, replayed."""
    privacy = work.settings.privacy
    too_old = work.now - privacy.keep_scores
    if all(scored.time >= too_old for scored in new):
        return new
    deleted = retention.mark(work.connection, "deleted")
    return [
        without_text(each, EXPIRED, privacy) if deleted and each.time <= deleted else each
        for each in new
    ]
