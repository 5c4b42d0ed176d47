"""Reads OTLP and records, and assembles them into turns. Only this package knows attributes."""

from sidecar.traces.arrivals import arrivals_in, most_telling, why_no_answer
from sidecar.traces.assembly import assemble, assemble_closed
from sidecar.traces.assembly.identities import with_ids
from sidecar.traces.assembly.pauses import resumes
from sidecar.traces.conventions import library_name
from sidecar.traces.duplicates import richer, same_call
from sidecar.traces.misreadings import Misreading, misreadings_of
from sidecar.traces.payload import SLICE_BYTES, Payload, read_document, read_payload, read_slices
from sidecar.traces.records import checked_record, turn_of
from sidecar.traces.times import timed

__all__ = [
    "SLICE_BYTES",
    "Misreading",
    "Payload",
    "arrivals_in",
    "assemble",
    "assemble_closed",
    "checked_record",
    "library_name",
    "misreadings_of",
    "most_telling",
    "read_document",
    "read_payload",
    "read_slices",
    "resumes",
    "richer",
    "same_call",
    "timed",
    "turn_of",
    "why_no_answer",
    "with_ids",
]
