"""Retention, redaction and erasure. Named here is what the paths that store input must call."""

from sidecar.pipeline.privacy.incoming import (
    at_rest,
    redacted_evidence,
    redacted_parts,
    redacted_record,
    storable_statement,
    waits_for_late_spans,
    without_expired_text,
)
from sidecar.pipeline.privacy.letters import storable_letter, storable_reason
from sidecar.pipeline.privacy.purging import erased_records, erased_statements, erased_traces
from sidecar.pipeline.privacy.staging import date_text, unstage

__all__ = [
    "at_rest",
    "date_text",
    "erased_records",
    "erased_statements",
    "erased_traces",
    "redacted_evidence",
    "redacted_parts",
    "redacted_record",
    "storable_letter",
    "storable_reason",
    "storable_statement",
    "unstage",
    "waits_for_late_spans",
    "without_expired_text",
]
