"""Applies redaction and the no-text mode to what is about to be stored."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sidecar.answers.context import Context, Transaction
from sidecar.answers.text.redacting import redact_parts, redact_record
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.changes import Changes
from sidecar.domain.evidence import Evidence
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.record import Record
from sidecar.domain.turn import Turn
from sidecar.redaction.redactor import Redactor
from sidecar.store import retention
from sidecar.store.stripping import EXPIRED, NOT_STORED, concealed_label, without_text

_MATCHES = ("matches", "redaction")


def redacted_parts(context: Context, parts: Iterable[ParsedSpan]) -> Iterable[ParsedSpan]:
    redacted, changes = redact_parts(parts, context.settings.privacy), Changes()
    if redacted.matches:
        changes.removed[_MATCHES] += redacted.matches
        context.metrics.record(changes)
    return redacted.parts


def redacted_record(tx: Transaction, record: Record) -> tuple[Turn, Evidence]:
    turn, evidence, matches = redact_record(record, tx.settings.privacy)
    tx.changes.removed[_MATCHES] += matches
    return turn, evidence


def redacted_evidence(tx: Transaction, evidence: Evidence) -> Evidence:
    """A model may come up with an address that was not in its prompt."""
    patterns = tx.settings.privacy.patterns
    if not patterns:
        return evidence
    redactor = Redactor(patterns)
    redacted = redactor.whole(evidence)
    tx.changes.removed[_MATCHES] += redactor.count
    return redacted


def storable_feedback(
    settings: Settings, event: FeedbackEvent, scored: StoredAnswer | None
) -> FeedbackEvent:
    """A label's words last as long as its answer's text. `scored` is None while it waits."""
    if patterns := settings.privacy.patterns:
        words = [event.comment, event.true_label, event.category]
        comment, label, category = Redactor(patterns).value(words)
        event = replace(event, comment=comment, true_label=label, category=category)
    if scored and scored.turn.text_removed:
        event = replace(event, true_label=concealed_label(event.true_label, scored))
    elif settings.privacy.store_text:
        return event
    # A category that the settings do not list may be anybody's words.
    listed = event.category in settings.review.categories
    return replace(event, comment=None, category=event.category if listed else None)


def at_rest(settings: Settings, settled: StoredAnswer) -> StoredAnswer:
    privacy = settings.privacy
    return settled if privacy.store_text else without_text(settled, NOT_STORED, privacy)


def waits_for_late_spans(settings: Settings, turn: Turn) -> bool:
    """Without its text an answer cannot be revised, so it does not settle at once."""
    return not settings.privacy.store_text and turn.replied and not turn.is_record


def without_expired_text(tx: Transaction, new: Sequence[StoredAnswer]) -> Sequence[StoredAnswer]:
    """An answer as old as those that were deleted for their age may be one of them, replayed."""
    privacy = tx.settings.privacy
    too_old = tx.now - privacy.keep_scores
    if all(scored.time >= too_old for scored in new):
        return new
    deleted = retention.mark(tx.connection, "deleted")
    return [
        without_text(each, EXPIRED, privacy) if deleted and each.time <= deleted else each
        for each in new
    ]
