"""Reads OTLP and records, and assembles them into turns. Only this package knows attributes."""

from sidecar.traces.assembly import assemble
from sidecar.traces.conventions import library_name
from sidecar.traces.duplicates import richer, same_call
from sidecar.traces.payload import Payload, read_document, read_payload
from sidecar.traces.records import checked_record, turn_of
from sidecar.traces.times import timed

__all__ = [
    "Payload",
    "assemble",
    "checked_record",
    "library_name",
    "read_document",
    "read_payload",
    "richer",
    "same_call",
    "timed",
    "turn_of",
]
