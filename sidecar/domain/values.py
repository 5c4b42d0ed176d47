"""Reads untrusted JSON and text into values that every database and encoder accepts."""

import hashlib
import json
import math
import re
from typing import Any

import msgspec

from sidecar.domain.errors import InvalidInputError, TooLargeError

MAX_DEPTH = 100
# A Prometheus exemplar holds 128 characters, the name of its label among them.
SHORT_ID = 128 - len("answer_id")

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_DATA_URI = re.compile(r"data:([\w.+/-]{0,80})(?:;[\w=.-]{1,40}){0,3};base64,[\w+/=-]{256,}")
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def clean_text(text: str) -> str:
    """Replace what PostgreSQL refuses with U+FFFD, and inline media with a placeholder."""
    if "\x00" in text or not text.isascii():
        text = _UNSTORABLE.sub("\ufffd", text)
    if ";base64," in text:
        text = _DATA_URI.sub(lambda uri: f"[{uri[1] or 'data'}, {len(uri[0])} characters]", text)
    return text


def clean(value: Any, depth: int = 0) -> Any:
    """Clean every string and key. NaN and infinities, which JSON lacks, become None."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if depth >= MAX_DEPTH and isinstance(value, dict | list | tuple):
        raise TooLargeError(_TOO_DEEP)
    if isinstance(value, dict):
        return {clean_text(str(key)): clean(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [clean(item, depth + 1) for item in value]
    return value


def load_json(data: bytes | str) -> Any:
    """Parse JSON without cleaning it. Takes NaN, lone surrogates and a byte-order mark too."""
    try:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
    except RecursionError:
        raise TooLargeError(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidInputError(f"not valid JSON: {error}") from None


def parse_json(data: bytes | str) -> Any:
    """Parse JSON and clean it."""
    if isinstance(data, str) and _is_plain(data):
        try:
            return msgspec.json.decode(data)  # It refuses NaN and lone surrogates.
        except (msgspec.DecodeError, UnicodeError):
            pass
    return clean(load_json(data))


def _is_plain(source: str) -> bool:
    """Whether JSON can spell no NUL, no inline media and no deep nesting."""
    shallow = source.count("{") + source.count("[") <= MAX_DEPTH
    return shallow and "\\u" not in source and ";base64," not in source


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
