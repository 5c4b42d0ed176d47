"""Redacts input before it is scored. It needs no database, so every way of scoring can use it."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.config.privacy import PrivacySettings
from sidecar.domain.answer import Scored
from sidecar.domain.evidence import Evidence
from sidecar.domain.part import Part
from sidecar.domain.record import Record
from sidecar.domain.redaction import Redactor
from sidecar.domain.turn import Turn
from sidecar.traces import turn_of
from sidecar.uncertainty import evidence_of


class RedactedRecord(NamedTuple):
    turn: Turn
    evidence: Evidence
    matches: int


class RedactedParts(NamedTuple):
    parts: list[Part]
    matches: int


def redact_record(record: Record, privacy: PrivacySettings) -> RedactedRecord:
    """Its id, when it has none, is still the digest of what was sent."""
    redactor = Redactor(privacy.patterns)
    turn = redactor.struct(turn_of(record))
    samples, votes = redactor.value(record.samples), redactor.value(record.votes)
    evidence = evidence_of(replace(record, samples=samples, votes=votes))
    return RedactedRecord(turn, evidence, redactor.count)


def redact_parts(parts: Iterable[Part], privacy: PrivacySettings) -> RedactedParts:
    redactor = Redactor(privacy.patterns, apart=True)
    redacted = [redactor.struct(part) if part.relevant else part for part in parts]
    return RedactedParts(redacted, redactor.count)


def redact_stored(scored: Scored, privacy: PrivacySettings) -> Scored:
    """For an answer that was stored before these settings. Its scores stay as they are."""
    redactor = Redactor(privacy.patterns)
    return replace(scored, turn=redactor.struct(scored.turn))
