"""Ids, digests, and the random draws that an id fixes."""

import hashlib
import re
from typing import Any

import msgspec

# A Prometheus exemplar holds 128 characters, the name of its label among them.
SHORT_ID = 128 - len("answer_id")


_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical_trace_id(text: str) -> str:
    """Trace ids are stored in lower case, though some viewers show them in upper case."""
    return text.lower() if re.fullmatch("[0-9A-Fa-f]{32}", text) else text


def digest(*values: Any) -> str:
    """32 hex characters that depend on the values alone, whatever the order of their keys."""
    return hashlib.sha256(_encode_sorted(values)).hexdigest()[:32]


def short_id(answer_id: str) -> str:
    """The id itself, or an alias for one that is too long for an exemplar or would be escaped."""
    fits = len(answer_id) <= SHORT_ID and answer_id.isprintable()
    escaped = '"' in answer_id or "\\" in answer_id
    return answer_id if fits and not escaped else f"~{digest(answer_id)}"


def draw(purpose: str, identifier: str) -> float:
    """A uniform number in [0, 1) fixed by an id. Draws for different purposes are independent."""
    return int(digest(purpose, identifier)[:13], 16) / 16**13
