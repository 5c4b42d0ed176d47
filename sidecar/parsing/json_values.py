"""Reads untrusted JSON and text into values that every database and encoder accepts."""

import json
import math
import re
from typing import Any

import msgspec

from sidecar.domain.errors import InvalidInputError, TooLargeError

MAX_DEPTH = 100
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_DATA_URI = re.compile(r"data:([\w.+/-]{0,80})(?:;[\w=.-]{1,40}){0,3};base64,[\w+/=-]{256,}")
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"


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
