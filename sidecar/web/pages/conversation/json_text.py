"""Lays out a tool's arguments or result to be read: JSON, with as much on each line as fits."""

import re
from typing import Any

import msgspec

_WIDTH = 90
_DEEPEST = 6
_ESCAPE = re.compile(r"\\(.)")

_encode = msgspec.json.Encoder().encode


def laid_out(value: Any) -> str:
    return value if isinstance(value, str) else _laid_out(value, 0)


def _laid_out(value: Any, depth: int, has_key: bool = False) -> str:
    line = msgspec.json.format(_encode(value), indent=0).decode()
    indent = "  " * (depth + 1)
    if isinstance(value, str) and "\n" in value:  # Documents are read by their paragraphs.
        return _ESCAPE.sub(lambda found: f"\n{indent}" if found[1] == "n" else found[0], line)
    if len(line) + len(indent) <= _WIDTH or depth == _DEEPEST or not isinstance(value, dict | list):
        return line
    keys = [f"{_encode(key).decode()}: " for key in value] if isinstance(value, dict) else None
    lines: list[str] = []
    has_room = False
    for place, item in enumerate(value.values() if isinstance(value, dict) else value):
        text = (keys[place] if keys else "") + _laid_out(item, depth + 1, bool(keys))
        is_plain = not isinstance(item, dict | list) and "\n" not in text
        if has_room and is_plain and len(indent) + len(lines[-1]) + len(text) < _WIDTH:
            lines[-1] += f", {text}"
        else:
            lines.append(text)
        has_room = is_plain
    opening = f"\n{indent}" if has_key else " "
    return f"{line[0]}{opening}" + f",\n{indent}".join(lines) + f" {line[-1]}"
