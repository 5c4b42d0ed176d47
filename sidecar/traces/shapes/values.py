"""Takes typed, cleaned values out of untrusted attributes and JSON."""

import math
import re
from typing import Any, TypeVar

import msgspec
from pydantic_core import from_json

from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import clean, clean_text, load_json

S = TypeVar("S", bound=msgspec.Struct)

REDACTED = "__REDACTED__"
MAX_NAME_LENGTH = 200

_MAX_INDEX_DIGITS = 6
_STRUCTURE = re.compile(r"""\s*(?:\{\s*["']|\[\s*[\[{"'\d-])""")


def text(value: Any) -> str | None:
    return clean_text(value) if isinstance(value, str) and value != REDACTED else None


def name(value: Any) -> str | None:
    """An id or a name: never empty, and short enough for an indexed column."""
    if isinstance(value, str):
        return clean_text(value[:MAX_NAME_LENGTH]) if value else None
    return str(value)[:MAX_NAME_LENGTH] if type(value) is int else None


def number(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        converted = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return converted if math.isfinite(converted) else None


def numbers_in(value: Any) -> list[float | None]:
    """`number` of each item of a list."""
    items = sequence(value)
    if set(map(type, items)) == {float} and math.isfinite(sum(items)):
        return items
    return list(map(number, items))


def integer(value: Any) -> int | None:
    converted = None if value is None else number(value)
    if converted is None or abs(converted) >= 2**63:
        return None
    return value if isinstance(value, int) else int(converted)


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def first(holder: dict[str, Any], *keys: str) -> Any:
    """The value of the first key that has one."""
    for key in keys:
        if key in holder and (value := holder[key]) is not None:
            return value
    return None


def decode(value: Any) -> tuple[Any, bool]:
    """The structure that a JSON attribute holds, not cleaned, and whether it was cut short.

    Of a cut one, what is left is returned. Plain text is returned as it is.
    """
    if not isinstance(value, str):
        return value, False
    if not value.lstrip().startswith(("{", "[")):
        return (None if value == REDACTED else value), False
    try:
        return load_json(value), False
    except InvalidInputError:
        if not looks_cut(value):
            return value, False
    try:
        return from_json(clean_text(value), allow_partial="trailing-strings"), True
    except ValueError:
        return None, True


def structure(value: Any) -> Any:
    """Like `decode`, with None for what was cut."""
    decoded, cut = decode(value)
    return None if cut else decoded


def looks_cut(value: str) -> bool:
    """Whether text opens like JSON or a Python literal, and leaves a bracket open."""
    opened = value.count("{") + value.count("[")
    return bool(_STRUCTURE.match(value)) and opened > value.count("}") + value.count("]")


def as_json(value: Any) -> str:
    return msgspec.json.encode(clean(value)).decode()


def unflatten(attributes: dict[str, Any], prefix: str) -> dict[int, dict[str, Any]]:
    """Group keys such as `prefix.3.role` by their index, in order."""
    groups: dict[int, dict[str, Any]] = {}
    skip = len(prefix)
    for key in attributes:
        if key.startswith(prefix):
            index, _, rest = key[skip:].partition(".")
            if index.isdecimal() and len(index) <= _MAX_INDEX_DIGITS:
                groups.setdefault(int(index), {})[rest] = attributes[key]
    return dict(sorted(groups.items())) if len(groups) > 1 else groups


def fill(preferred: S, other: S) -> S:
    """`preferred`, with its empty fields taken from `other`."""
    missing = {
        field: theirs
        for field, ours, theirs in zip(
            preferred.__struct_fields__,
            msgspec.structs.astuple(preferred),
            msgspec.structs.astuple(other),
            strict=True,
        )
        if ours is None or ours is False or ours == ()
    }
    return msgspec.structs.replace(preferred, **missing)
