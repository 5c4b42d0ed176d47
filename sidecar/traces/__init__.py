"""Reads OTLP and records, and assembles them into turns. Only this package knows attributes."""

from sidecar.traces.assembly import assemble
from sidecar.traces.conventions import library_name
from sidecar.traces.duplicates import richer, same_call
from sidecar.traces.payload import Payload, read_document, read_payload
from sidecar.traces.records import turn_of

__all__ = [
    "Payload",
    "assemble",
    "library_name",
    "read_document",
    "read_payload",
    "richer",
    "same_call",
    "turn_of",
]
