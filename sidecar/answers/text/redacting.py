"""Redacts input before it is scored. It needs no database, so every way of scoring can use it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.config.privacy import PrivacySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import Evidence
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.record import Record
from sidecar.domain.turn import Turn
from sidecar.redaction.patterns import SECRET
from sidecar.redaction.redactor import Redactor
from sidecar.redaction.screening import Screen
from sidecar.traces import turn_of
from sidecar.uncertainty import evidence_of


class RedactedRecord(NamedTuple):
    turn: Turn
    evidence: Evidence
    matches: int


class RedactedParts(NamedTuple):
    parts: list[ParsedSpan]
    matches: int


def redact_record(record: Record, privacy: PrivacySettings) -> RedactedRecord:
    """Its id, when it has none, is still the digest of what was sent."""
    sent = turn_of(record)
    # Credentials are numbered as in a trace, so that both forms of a run give the same signals.
    redactor = Redactor(privacy.patterns, apart=[SECRET])
    turn = redactor.whole(sent)
    if record.samples or record.votes:
        samples, votes = redactor.beside(sent.answer, [record.samples, record.votes])
        record = replace(record, samples=samples, votes=votes)
    return RedactedRecord(turn, evidence_of(record), redactor.count)


def redact_parts(parts: Iterable[ParsedSpan], privacy: PrivacySettings) -> RedactedParts:
    if not (patterns := privacy.patterns):
        return RedactedParts(list(parts), 0)
    redactor = Redactor(patterns, apart=[each.name for each in patterns])

    @cache  # Most spans of a busy topic hold nothing but their resource's tags.
    def plain_tags(*tags: tuple[str, str]) -> dict[str, str]:
        return Redactor(patterns).whole(dict(tags))

    known: defaultdict[str, dict[str, None]] = defaultdict(dict)

    screen = Screen(
        patterns, (privacy.redact, privacy.redact_credentials, *privacy.redact_patterns.items())
    )

    def redact(part: ParsedSpan) -> ParsedSpan:
        if not part.relevant:
            return replace(part, tags=plain_tags(*part.tags.items())) if part.tags else part
        if part.trace_id not in known and screen.passes(part):
            return part
        redacted = redactor.whole(part, known.get(part.trace_id, ()))
        if found := redactor.known_credentials:
            known[part.trace_id] |= dict.fromkeys(found)
        return redacted

    sent = list(parts)
    redacted = list(map(redact, sent))
    if known:  # A later part may show that an earlier one holds a credential.
        redactor.count = 0
        redacted = list(map(redact, sent))
    return RedactedParts(redacted, redactor.count)


def redact_stored(scored: StoredAnswer, privacy: PrivacySettings) -> StoredAnswer:
    """Take credentials out of an answer that was stored with them. Its scores stay as they are."""
    redactor = Redactor(privacy.credentials, apart=[SECRET])
    turn, old = redactor.whole(scored.turn), scored.assessment
    evidence, tools, ensemble, predicted, findings, label = redactor.beside(
        scored.turn.answer,
        [
            *(scored.evidence, old.tools, old.ensemble, old.predicted_class, old.findings),
            scored.true_label,
        ],
    )
    assessment = replace(
        old,
        tools=tools,
        ensemble=ensemble,
        predicted_class=predicted,
        findings=findings,
        unavailable={name: redactor.text(why) for name, why in old.unavailable.items()},
        notes={name: redactor.text(note) for name, note in old.notes.items()},
    )
    return replace(scored, turn=turn, evidence=evidence, assessment=assessment, true_label=label)
