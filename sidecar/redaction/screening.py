"""Tells quickly that a span holds nothing to redact, as nearly all spans do.

Each model call repeats its instructions, its tools and its history. So a value that was found clean
is remembered by a hash, which is keyed anew in each process, and is not searched again.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from sidecar.domain.chat import Token
from sidecar.domain.parsed_span import Logprobs, ParsedSpan, TracedMessage
from sidecar.redaction.credentials import may_hold_credentials
from sidecar.redaction.patterns import BUILT_IN, SECRET, Pattern
from sidecar.redaction.redactor import SPARED, Redactor

_MOST_REMEMBERED = 100_000
_NUMBERS = (int, float, bool)

_encode = msgspec.json.Encoder().encode


class Screen:
    def __init__(self, patterns: Sequence[Pattern], settings: Hashable) -> None:
        """Screens with equal `settings` have the same patterns, and share what they remember."""
        self._patterns = patterns
        self._only_credentials = list(patterns) == [BUILT_IN[SECRET]]
        self._clean = _clean_hashes(settings)

    def passes(self, part: ParsedSpan) -> bool:
        """True only if a redactor would leave it as it is."""
        values: list[Any] = []
        _gather(part, values)
        clean, lines = self._clean, list(map(_encode, values))
        keys = list(map(hash, zip(map(type, values), lines, strict=True)))
        unseen = [place for place, key in enumerate(keys) if key not in clean]
        if not unseen:
            return True
        spelled = any(_is_tokens(values[place]) for place in unseen)
        joined = b"\n".join([lines[place] for place in unseen]).decode()
        if spelled or not self._only_credentials or may_hold_credentials(joined):
            redactor = Redactor(self._patterns)
            if any(redactor.value(values[place]) != values[place] for place in unseen):
                return False
        if len(clean) > _MOST_REMEMBERED:
            clean.clear()
        clean.update(keys)
        return True


@cache
def _clean_hashes(_settings: Hashable) -> set[int]:
    return set()


@cache
def _unspared(kind: type[Struct]) -> "attrgetter[tuple[Any, ...]]":
    return attrgetter(*(name for name in kind.__struct_fields__ if name not in SPARED))


def _gather(item: Struct, values: list[Any]) -> None:
    """All that a redactor would look at, with each message as a value of its own."""
    for value in filter(None, _unspared(type(item))(item)):
        kind = type(value)
        if kind in _NUMBERS:
            continue
        first = type(value[0]) if kind is tuple else None
        if first is TracedMessage:
            values += value
        elif first is Logprobs:
            for each in value:
                _gather(each, values)
        elif first is Token:
            if any([token.text for token in value]):  # noqa: C419
                values.append(value)
        elif kind is not TracedMessage and isinstance(value, Struct):
            _gather(value, values)
        else:
            values.append(value)


def _is_tokens(value: Any) -> bool:
    return type(value) is tuple and type(value[0]) is Token
