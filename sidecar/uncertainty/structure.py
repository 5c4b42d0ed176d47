"""Replies that are data, not prose: JSON, Python literals and calls such as `pay(id=1)`."""

import re
from typing import Any

import msgspec

from sidecar.parsing.literals import parse_value
from sidecar.uncertainty.text import fold

# A model explains its decision in other words every time, so these never tell two apart.
COMMENTARY = frozenset(
    {"reason", "reasons", "reasoning", "rationale", "explanation", "justification", "confidence"}
    | {"thought", "thoughts", "thinking"}
)
_PROSE_WORDS = 4

_WRAPPER = re.compile(r"```\w*+\s*+(.*)```|<tool_call>(.*)</tool_call>|`(.*)`", re.DOTALL)
_CALL = re.compile(r"([A-Za-z_][\w.-]*)\s*\((.*)\)", re.DOTALL)
_NUMERAL = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d{1,15})?")


def structure_of(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list that a text is. A call becomes its `name` and `arguments`."""
    text = text.strip()
    if text.startswith(("`", "<")) and (wrapped := _WRAPPER.fullmatch(text)):
        text = wrapped[wrapped.lastindex or 0].strip()
    if text.startswith(("{", "[")):
        value = parse_value(text)
        return value if isinstance(value, dict | list) else None
    call = _CALL.fullmatch(text) if text.endswith(")") else None
    arguments = _arguments(call[2].strip()) if call else None
    return {"name": call[1], "arguments": arguments} if call and arguments is not None else None


def plain(value: Any) -> Any:
    """One form for scalars that a tool would take alike: 1, 1.0 and "1"; "Oslo" and "oslo"."""
    if isinstance(value, str):
        value = fold(value)
        if _NUMERAL.fullmatch(value):
            value = float(value) if "." in value else int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split(maxsplit=_PROSE_WORDS)) >= _PROSE_WORDS


def to_json(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _arguments(source: str) -> dict[str, Any] | list[Any] | None:
    if not source:
        return {}
    named = parse_value(f"Call({source})")
    if isinstance(named, dict):
        return named
    listed = parse_value(f"[{source}]")
    if not isinstance(listed, list):
        return None
    return listed[0] if len(listed) == 1 and isinstance(listed[0], dict) else listed
