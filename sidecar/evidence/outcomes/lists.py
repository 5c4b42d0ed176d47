"""Cuts the lists in printed JSON or Python down to one item, and leaves the rest as written."""

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise

from sidecar.parsing.json_values import MAX_DEPTH

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\w)'(?:[^'\\]|\\.)*+'|[\[\]{}(),]""", re.DOTALL)
_HOLDS_A_VALUE = re.compile(r'"\s*[\[{]')
_KEYED_NUMBER = re.compile(r".*:\s*[-+\d.eE]+\s*", re.DOTALL)

Cut = tuple[int, int, str]


@dataclass
class _Group:
    opener: str
    marks: list[int]  # Where its brackets and its own commas are.
    cuts: list[Cut] = field(default_factory=list)


def keep_item(text: str, count: int, index: int) -> str | None:
    """Keep one item of each outermost list of `count` items, since scores may lie in their own."""
    stack = [_Group("", [])]
    for token in _TOKEN.finditer(text):
        mark, group = token[0], stack[-1]
        if mark in "[{(":
            if len(stack) > MAX_DEPTH:
                return None
            stack.append(_Group(mark, [token.start()]))
        elif mark == ",":
            group.marks.append(token.start())
        elif mark in "]})" and len(stack) > 1:
            stack.pop().marks.append(token.start())
            stack[-1].cuts += _cut(text, group, count, index) or group.cuts
        elif inner := _inside_string(mark, count, index):
            group.cuts.append((token.start(), token.end(), inner))
    for start, end, kept in reversed(stack[0].cuts):
        text = text[:start] + kept + text[end:]
    return text if stack[0].cuts else None


def _cut(text: str, group: _Group, count: int, index: int) -> list[Cut]:
    marks = group.marks
    if len(marks) != count + 1 or group.opener == "(":
        return []
    items = [text[start + 1 : end] for start, end in pairwise(marks)]
    # Only a bare map of ids to scores is a ranking; one inside a result is its metadata.
    is_whole = not text[: marks[0]].strip() and not text[marks[-1] + 1 :].strip()
    if group.opener == "{" and not (is_whole and all(map(_KEYED_NUMBER.fullmatch, items))):
        return []
    start = marks[0] + 1 + len(items[0]) - len(items[0].lstrip())
    end = marks[-1] - len(items[-1]) + len(items[-1].rstrip())
    return [(start, end, items[index].strip())]


def _inside_string(literal: str, count: int, index: int) -> str | None:
    if not _HOLDS_A_VALUE.match(literal):
        return None
    try:
        kept = keep_item(json.loads(literal), count, index)
    except ValueError:
        return None
    return kept and json.dumps(kept, ensure_ascii=literal.isascii())
