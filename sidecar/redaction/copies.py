"""Hides a credential in every copy of a message, when only some spans showed it to be one.

The spans of a trace come apart, and what was hidden in one is never stored. But a copy that differs
from a redacted message only where that has placeholders must hold the credentials there.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.redaction.credentials.names import looks_random
from sidecar.redaction.patterns import MARK, SECRET, Pattern
from sidecar.redaction.redactor import Redactor

_HIDDEN = f"{MARK}{SECRET}"
_PLACEHOLDER = re.compile(rf"{re.escape(_HIDDEN)}(?: \d+)?\]")
_GAP = "\0"  # No stored text has it.
_MOST_MESSAGES = 20


def with_copies_redacted(
    parts: Sequence[ParsedSpan], credentials: Sequence[Pattern]
) -> list[ParsedSpan]:
    """For the redacted parts of one trace."""
    texts = [set(_texts(part)) for part in parts] if credentials else []
    # A part that hid a credential hid it everywhere, so what stands beside it there is no copy.
    beside: dict[str, set[str]] = {}
    for held in texts:
        for text in (each for each in held if _HIDDEN in each):
            beside[text] = beside[text] & held if text in beside else held
    if not beside:
        return list(parts)
    words = {text: _PLACEHOLDER.sub(_GAP, text).split() for text in set().union(*texts)}
    redacted: dict[str, str] = {}
    values: set[str] = set()
    # Of several forms of one message, the one that hides the most comes last and counts.
    for text in sorted(beside, key=lambda each: (each.count(_HIDDEN), each))[-_MOST_MESSAGES:]:
        for copy in words.keys() - beside[text]:
            if found := _values_in(words[copy], words[text]):
                redacted[copy] = text
                values |= found
    if not values:
        return list(parts)
    redactor = Redactor(credentials, apart=[SECRET])
    return [redactor.whole(_with_texts(part, redacted), sorted(values)) for part in parts]


def hides_credential(text: str) -> bool:
    return _HIDDEN in text


def _texts(part: ParsedSpan) -> Iterator[str]:
    if reading := part.reading:
        messages = reading.call.messages if reading.call else ()
        given = (each.content for each in messages if each.role in ("user", "system"))
        yield from filter(None, (reading.question, *given))


def _values_in(copy: list[str], redacted: list[str]) -> set[str]:
    """What stands in the place of the placeholders. Empty if the words differ in any other way."""
    if len(copy) != len(redacted):
        return set()
    values = set()
    for word, hidden in zip(copy, redacted, strict=True):
        if word != hidden:
            before, gap, after = hidden.partition(_GAP)
            value = word.removeprefix(before).removesuffix(after)
            if not gap or word != before + value + after or _GAP in word or not looks_random(value):
                return set()
            values.add(value)
    return values


def _with_texts(part: ParsedSpan, redacted: dict[str, str]) -> ParsedSpan:
    """Assembly compares the copies, so even the numbers of their placeholders must agree."""
    if not (reading := part.reading):
        return part
    if call := reading.call:
        messages = (
            replace(each, content=redacted.get(each.content or "", each.content))
            for each in call.messages
        )
        call = replace(call, messages=tuple(messages))
    question = redacted.get(reading.question or "", reading.question)
    return replace(part, reading=replace(reading, call=call, question=question))
