"""Replaces matches with placeholders, and leaves ids, logprobs and JSON readable."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import Token
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.literals import parse_value
from sidecar.redaction.credentials import may_hold_credentials
from sidecar.redaction.credentials.names import (
    Naming,
    is_credential,
    looks_random,
    naming_inside,
    naming_of,
)
from sidecar.redaction.patterns import (
    BUILT_IN,
    MARK,
    SECRET,
    Pattern,
    PatternMatch,
    find,
    pattern_of,
)

S = TypeVar("S", bound=Struct)
T = TypeVar("T")

# Ids, names and our own vocabulary. Any other field is redacted, and so is one added later.
SPARED = frozenset(
    {
        *("id", "trace_id", "parent_id", "session_id", "response_id", "call_id", "tool_call_id"),
        *("part_ids", "service", "library", "model", "request_model", "name", "stand_in", "judge"),
        *("role", "flaw", "finish", "kind", "result_state", "source", "scale", "declared_scale"),
        *("stopped_early", "session_ids", "other_session_ids", "user_ids", "code", "paused_calls"),
        *("resumed_calls", "tool_choice", "allowed_tools", "reasoning_effort", "method_tokens"),
    }
)
_KEYED_BY_US = ("gaps", "problems")
# A smaller whole number is a count, a class or a percentage.
_SMALLEST_SECRET = 10_000
_SMALLEST_PIN = 1000
_MOST_REPEATED = 50
_NAMES_ITS_VALUE = ("name", "key", "header", "Name", "Key")
_LEAD_TO_TOKENS = ("reading", "call", "logprobs", "tokens", "call_tokens")
_ONLY_CREDENTIALS = [BUILT_IN[SECRET]]

_encode = msgspec.json.Encoder().encode


class Redactor:
    """Unlike values get unlike placeholders, so that labels and samples stay apart.

    For the patterns named in `apart`, the numbering starts anew in each field. Equal text then
    gives equal text, in whichever span it came, as assembly needs.
    """

    def __init__(self, patterns: Sequence[Pattern], apart: Collection[str] = ()) -> None:
        self.count = 0
        self._apart = apart
        self._patterns = list(patterns)
        self._finds_credentials = BUILT_IN[SECRET] in patterns
        self._numbers: dict[str, dict[str, int]] = {}
        self._credentials: dict[str, None] = {}
        self._repeats: Pattern | None = None

    @property
    def known_credentials(self) -> list[str]:
        """Those that it has hidden and that cannot be ordinary words."""
        return list(self._credentials)[:_MOST_REPEATED]

    def whole(self, item: T, known_elsewhere: Iterable[str] = ()) -> T:
        """A credential that is known in one place also goes wherever the item repeats it."""
        self._credentials, self._repeats = dict.fromkeys(known_elsewhere), None
        count = self.count
        redacted: T = self.value(item)
        known = self.known_credentials
        rest = _encode(redacted).decode() if known else ""
        if repeated := [re.escape(each) for each in known if _encode(each)[1:-1].decode() in rest]:
            self.count, longest_first = count, "|".join(sorted(repeated, key=len, reverse=True))
            self._repeats = pattern_of(SECRET, re.compile(rf"(?:{longest_first})(?![^\W_])", re.A))
            redacted = self.value(item)
        return redacted

    def beside(self, reply: str | None, values: list[Any]) -> list[Any]:
        """For what is compared with a reply, such as samples: they share its numbering."""
        count, self._apart = self.count, ()
        self._numbers.pop(SECRET, None)
        self.value(reply)
        self.count = count
        return [self.value(each) for each in values]

    def value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case [Token(), *_]:
                return self._tokens(value)
            case dict() | list() | tuple() | Struct() if self._is_clean(value):
                return value
            case dict():
                return self._object(value)
            case [[str(), str()], *_]:  # Headers, as pairs.
                return type(value)(map(self._pair, value))
            case list() | tuple():
                return type(value)(map(self.value, value))
            case Struct():
                return self._fields(value)
            case int() if abs(value) >= _SMALLEST_SECRET:
                return written if MARK in (written := self._plain(str(value))) else value
        return value

    def text(self, text: str) -> str:
        """Text that stands for a value is redacted as that value, so that it still parses."""
        if self._is_clean(text):
            return text
        try:
            return self._as_its_value(text)
        except RecursionError:  # The limit on nesting holds for each layer of JSON by itself.
            return self._plain(text)

    def _as_its_value(self, text: str) -> str:
        if (parsed := _json_in(text)) is not None:
            redacted = self.value(parsed)
            # With no change it may still hold a match, under a key that it has twice.
            if redacted != parsed or find(text, self._patterns):
                return json.dumps(redacted, ensure_ascii=False)
            return text
        replaced = self._plain(text)
        # A Python repr keeps its form, unless that would break it or leave something behind.
        if isinstance(literal := parse_value(text), dict | list):
            after = parse_value(replaced) if replaced != text else literal
            if isinstance(after, str) or Redactor(self._patterns).value(after) != after:
                return json.dumps(self.value(literal), ensure_ascii=False)
        return replaced

    def _is_clean(self, value: Any) -> bool:
        """Most input holds no credential, and one search of its JSON shows that."""
        if self._repeats or self._patterns != _ONLY_CREDENTIALS:
            return not self._patterns
        return not may_hold_credentials(value if isinstance(value, str) else _written(value))

    def _fields(self, item: S) -> S:
        changes = {}
        for name in item.__struct_fields__:
            value = getattr(item, name)
            if not value or name in SPARED or isinstance(value, int | float):
                continue
            for pattern in self._apart:
                self._numbers.pop(pattern, None)
            if name in _KEYED_BY_US:
                changes[name] = {key: self.text(reason) for key, reason in value.items()}
            else:
                changes[name] = self.value(value)
        return replace(item, **changes)

    def _object(self, fields: dict[str, Any], outer: Naming | None = None) -> dict[str, Any]:
        if not self._finds_credentials:
            return {self._plain(key): self.value(item) for key, item in fields.items()}
        names = (fields.get(key) for key in _NAMES_ITS_VALUE)
        stated = next((naming_of(name) for name in names if isinstance(name, str)), None)
        redacted = {}
        for key, item in fields.items():
            naming = stated if stated and key in ("value", "Value") else naming_of(key)
            if outer and naming in (None, "token"):
                naming = naming_inside(outer, key) if naming is None else "secret"
            redacted[self._plain(key)] = self._named(naming, item)
        return redacted

    def _pair(self, pair: Any) -> Any:
        match pair:
            case [str() as name, str() as value] if self._finds_credentials:
                return type(pair)((self.text(name), self._named(naming_of(name), value)))
        return self.value(pair)

    def _named(self, naming: Naming | None, value: Any) -> Any:
        if naming is None:
            return self.value(value)
        match value:
            case str() if is_credential(naming, value):
                return self._placeholder(SECRET, value)
            case int() if naming == "secret" and value >= _SMALLEST_PIN:
                return self._placeholder(SECRET, str(value))
            case dict():
                return self._object(value, naming)
            case list() | tuple():
                return type(value)(self._named(naming, each) for each in value)
        return self.value(value)

    def _find(self, text: str) -> list[PatternMatch]:
        patterns = [*self._patterns, self._repeats] if self._repeats else self._patterns
        return find(_without_escapes(text), patterns)

    def _plain(self, text: str) -> str:
        pieces, position = [], 0
        for start, end, name in self._find(text):
            pieces += [text[position:start], self._placeholder(name, text[start:end])]
            position = end
        return "".join(pieces) + text[position:]

    def _placeholder(self, name: str, value: str) -> str:
        self.count += 1
        if name == SECRET and looks_random(token := value.rpartition(" ")[2]):
            self._credentials[token] = None
        numbers = self._numbers.setdefault(name, {})
        number = numbers.setdefault(value, len(numbers) + 1)
        return f"{MARK}{name}]" if number == 1 else f"{MARK}{name} {number}]"

    def _tokens(self, tokens: Sequence[Token]) -> tuple[Token, ...]:
        """Tokens spell the text too. Each keeps its place and its logprob, so no score moves."""
        spelled = "".join(token.text or "" for token in tokens)
        found = self._find(spelled)
        if not found:
            return tuple(tokens)
        letters: list[str] = list(spelled)
        for start, end, name in found:
            hidden = [""] * (end - start - 1)
            letters[start:end] = [self._placeholder(name, spelled[start:end]), *hidden]
        ends = accumulate(len(token.text or "") for token in tokens)
        return tuple(
            Token(token.logprob, token.text and "".join(letters[end - len(token.text) : end]))
            for token, end in zip(tokens, ends, strict=True)
        )


def _written(value: Any) -> str:
    """As JSON. Tokens are spelled out as well, since a credential is spread over several."""
    return _encode(value).decode() + "".join(_spelled(value))


def _spelled(value: Any) -> Iterator[str]:
    if isinstance(value, Token):
        yield value.text or ""
    elif isinstance(value, tuple):
        for each in value:
            yield from _spelled(each)
    elif isinstance(value, Struct):
        for name in _LEAD_TO_TOKENS:
            if inner := getattr(value, name, None):
                yield from _spelled(inner)


def _json_in(text: str) -> Any:
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(InvalidInputError):
            return parse_json(text)
    return None


def _without_escapes(text: str) -> str:
    """An escape can join a match to a letter. The length stays, and so do the line breaks."""
    return text.replace("\\n", "\n\n").replace("\\t", "  ").replace("\\r", "\n\n")
