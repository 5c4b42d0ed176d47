"""Replaces matches with placeholders, and leaves ids, logprobs and JSON readable."""

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import Token
from sidecar.domain.literals import parse_value
from sidecar.domain.patterns import MARK, Found, Pattern, find

S = TypeVar("S", bound=Struct)

# Ids, names and our own vocabulary. Any other field is redacted, and so is one added later.
_SPARED = frozenset(
    {
        *("id", "trace_id", "parent_id", "session_id", "response_id", "call_id", "tool_call_id"),
        *("part_ids", "service", "library", "model", "request_model", "name", "stand_in", "judge"),
        *("role", "flaw", "finish", "kind", "result_state", "source", "scale", "declared_scale"),
        *("stopped_early", "session_ids", "other_session_ids", "user_ids"),
    }
)
_KEYED_BY_US = ("gaps", "problems")
# A smaller whole number is a count, a class or a percentage.
_SMALLEST_SECRET = 10_000


class Redactor:
    """Unlike values get unlike placeholders, so that labels and samples stay apart.

    With `apart` the numbering starts anew in each field. Equal text then gives equal text, in
    whichever span it came, as assembly needs.
    """

    def __init__(self, patterns: Sequence[Pattern], apart: bool = False) -> None:
        self.count = 0
        self._patterns, self._apart = patterns, apart
        self._numbers: dict[str, dict[str, int]] = {}

    def struct(self, item: S) -> S:
        changes = {}
        for name in item.__struct_fields__:
            value = getattr(item, name)
            if not value or name in _SPARED or isinstance(value, int | float):
                continue
            if self._apart:
                self._numbers.clear()
            if name in _KEYED_BY_US:
                changes[name] = {key: self.text(reason) for key, reason in value.items()}
            else:
                changes[name] = self.value(value)
        return replace(item, **changes)

    def value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self._plain(key): self.value(item) for key, item in value.items()}
            case [Token(), *_]:
                return self._tokens(value)
            case list() | tuple():
                return type(value)(map(self.value, value))
            case Struct():
                return self.struct(value)
            case int() if abs(value) >= _SMALLEST_SECRET:
                return written if MARK in (written := self._plain(str(value))) else value
        return value

    def text(self, text: str) -> str:
        """Text that stands for a value is redacted as that value, so that it still parses."""
        found = find(text, self._patterns)
        may_hide = "\\" in text  # An escape can split a match, or join it to a letter.
        if (found or may_hide) and isinstance(parsed := parse_value(text), dict | list):
            redacted = self.value(parsed)
            return json.dumps(redacted, ensure_ascii=False) if found or redacted != parsed else text
        return self._replaced(text, found)

    def _plain(self, text: str) -> str:
        return self._replaced(text, find(text, self._patterns))

    def _replaced(self, text: str, found: Sequence[Found]) -> str:
        pieces, position = [], 0
        for each in found:
            pieces += [text[position : each.start], self._placeholder(text, each)]
            position = each.end
        return "".join(pieces) + text[position:]

    def _placeholder(self, text: str, found: Found) -> str:
        self.count += 1
        numbers = self._numbers.setdefault(found.name, {})
        number = numbers.setdefault(text[found.start : found.end], len(numbers) + 1)
        return f"{MARK}{found.name}]" if number == 1 else f"{MARK}{found.name} {number}]"

    def _tokens(self, tokens: Sequence[Token]) -> tuple[Token, ...]:
        """Tokens spell the text too. Each keeps its place and its logprob, so no score moves."""
        spelled = "".join(token.text or "" for token in tokens)
        found = find(_without_escapes(spelled), self._patterns)
        if not found:
            return tuple(tokens)
        letters: list[str] = list(spelled)
        for each in found:
            hidden = [""] * (each.end - each.start - 1)
            letters[each.start : each.end] = [self._placeholder(spelled, each), *hidden]
        ends = accumulate(len(token.text or "") for token in tokens)
        return tuple(
            Token(token.logprob, token.text and "".join(letters[end - len(token.text) : end]))
            for token, end in zip(tokens, ends, strict=True)
        )


def _without_escapes(text: str) -> str:
    return text.replace("\\n", "  ").replace("\\t", "  ").replace("\\r", "  ")
