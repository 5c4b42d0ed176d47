"""Writes the parsed spans of a trace so that each message or other text stands once.

A pack has one line of JSON for each span, and one for each value. A span's line holds ids, times
and counts, and the numbers of its values. So a pack grows by appending, and its spans hold no text.
"""

import hashlib
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from sidecar.domain.chat import Token
from sidecar.domain.parsed_span import Call, ParsedSpan, SpanFacts, ToolRun, TracedMessage

S = TypeVar("S", bound=Struct)

DIGEST_BYTES = 8

_encode = msgspec.json.Encoder().encode
_Decode = Callable[[bytes], Any]


class SpanPack(Struct, frozen=True):
    spans: list[bytes] = []
    values: list[bytes] = []

    @property
    def size(self) -> int:
        return sum(map(len, self.spans)) + sum(map(len, self.values))

    def __add__(self, more: "SpanPack") -> "SpanPack":
        return SpanPack(self.spans + more.spans, self.values + more.values)


class _PackedSpan(Struct, array_like=True, omit_defaults=True):
    """A span without its values. The other fields number those, by where they belong."""

    span: ParsedSpan
    facts: dict[str, int] = {}
    tool: dict[str, int] = {}
    call: dict[str, int] = {}
    messages: list[int] = []
    logprobs: list[int] = []
    declared: list[int] = []


class _ValueFields(Generic[S]):
    """The fields of a struct that may hold text: all that are not named as plain."""

    def __init__(self, kind: type[S], plain: str) -> None:
        found = [each for each in fields(kind) if each.name not in plain.split()]
        self.blank: dict[str, Any] = {each.name: each.default for each in found}
        self.decoders = {each.name: msgspec.json.Decoder(each.type).decode for each in found}
        self.of = attrgetter(*self.blank)
        self.none = tuple(self.blank.values())


_FACTS = _ValueFields(
    SpanFacts,
    "call tool logprobs declared agent check links one_request name model seed session_id",
)
_TOOL = _ValueFields(ToolRun, "name kind call_id result_state paused")
_CALL = _ValueFields(
    Call,
    "messages flaw finish input_tokens output_tokens response_cut definitions_cut model "
    "request_model response_id temperature top_p max_tokens seed",
)
_decode_span = msgspec.json.Decoder(_PackedSpan).decode
_decode_message = msgspec.json.Decoder(TracedMessage).decode
_decode_tokens = msgspec.json.Decoder(tuple[Token, ...]).decode
_decode_probabilities = msgspec.json.Decoder(dict[str, float] | None).decode


class Packer:
    """Packs spans to follow those of a stored pack, which it knows only by its `digests`."""

    def __init__(self, digests: bytes = b"") -> None:
        self.pack = SpanPack([], [])
        self.new_prompts: list[str] = []  # What users and instructions say in its new values.
        starts = range(0, len(digests), DIGEST_BYTES)
        self._stored = {digests[at : at + DIGEST_BYTES]: n for n, at in enumerate(starts)}
        self._first = len(starts)
        self._numbers: dict[bytes, int] = {}
        self._last_prompt: tuple[TracedMessage, ...] = ()
        self._last_numbers: list[int] = []

    def add(self, parts: Iterable[ParsedSpan]) -> "Packer":
        self.pack.spans.extend(_encode(self._packed(part)) for part in parts)
        return self

    def _packed(self, part: ParsedSpan) -> _PackedSpan:
        packed = _PackedSpan(part)
        if (facts := part.reading) is None:
            return packed
        count = len(self.pack.values)
        if facts.question and self._number(facts.question) >= self._first + count:
            self.new_prompts.append(facts.question)
        changes = self._take(_FACTS, facts, packed.facts)
        if call := facts.call:
            packed.messages = self._prompt(call.messages)
            changes["call"] = replace(call, messages=(), **self._take(_CALL, call, packed.call))
        if tool := facts.tool:
            changes["tool"] = replace(tool, **self._take(_TOOL, tool, packed.tool))
        if facts.logprobs:
            packed.logprobs = [self._number(each.tokens) for each in facts.logprobs]
            changes["logprobs"] = [replace(each, tokens=()) for each in facts.logprobs]
        if facts.declared:
            packed.declared = [self._number(each.probabilities) for each in facts.declared]
            changes["declared"] = [replace(each, probabilities=None) for each in facts.declared]
        if changes:
            packed.span = replace(part, reading=replace(facts, **changes))
        return packed

    def _take(self, kind: _ValueFields[S], holder: S, numbers: dict[str, int]) -> dict[str, Any]:
        """Numbers the holder's values, and gives the changes that empty their fields."""
        values, emptied = kind.of(holder), {}
        if values != kind.none:
            for name, value, blank in zip(kind.blank, values, kind.none, strict=True):
                if value is not blank:
                    numbers[name], emptied[name] = self._number(value), blank
        return emptied

    def _prompt(self, messages: tuple[TracedMessage, ...]) -> list[int]:
        """A prompt mostly goes on from the one before it."""
        last = self._last_prompt
        numbers = self._last_numbers.copy() if messages[: len(last)] == last else []
        for said in messages[len(numbers) :]:
            unused = self._first + len(self.pack.values)
            numbers.append(number := self._number(said))
            if number == unused and said.content and said.role in ("user", "system"):
                self.new_prompts.append(said.content)
        self._last_prompt, self._last_numbers = messages, numbers
        return numbers

    def _number(self, value: object) -> int:
        line = _encode(value)
        if self._stored and (number := self._stored.get(_digest(line))) is not None:
            return number
        values = self.pack.values
        unused = self._first + len(values)
        if (number := self._numbers.setdefault(line, unused)) == unused:
            values.append(line)
        return number


def digests_of(pack: SpanPack) -> bytes:
    return b"".join(map(_digest, pack.values))


def links_in(pack: SpanPack) -> list[ParsedSpan]:
    """The spans without their values."""
    return [_decode_span(line).span for line in pack.spans]


def unpack(pack: SpanPack) -> list[ParsedSpan]:
    """Spans that repeat a value share one object for it."""
    values = _DecodedValues(pack.values)
    return [_unpacked(_decode_span(line), values) for line in pack.spans]


class _Decoded(dict[int, Any]):
    def __init__(self, lines: list[bytes], decode: _Decode) -> None:
        self._lines, self._decode = lines, decode

    def __missing__(self, number: int) -> Any:
        value = self[number] = self._decode(self._lines[number])
        return value


class _DecodedValues(dict[_Decode, _Decoded]):
    """By decoder, and then by number."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines

    def __missing__(self, decode: _Decode) -> _Decoded:
        decoded = self[decode] = _Decoded(self._lines, decode)
        return decoded

    def of(self, kind: _ValueFields[S], numbers: dict[str, int]) -> dict[str, Any]:
        return {name: self[kind.decoders[name]][number] for name, number in numbers.items()}


def _unpacked(packed: _PackedSpan, values: _DecodedValues) -> ParsedSpan:
    if (facts := packed.span.reading) is None:
        return packed.span
    changes = values.of(_FACTS, packed.facts)
    if facts.call:
        messages = tuple(map(values[_decode_message].__getitem__, packed.messages))
        changes["call"] = replace(facts.call, messages=messages, **values.of(_CALL, packed.call))
    if facts.tool:
        changes["tool"] = replace(facts.tool, **values.of(_TOOL, packed.tool))
    if packed.logprobs:
        changes["logprobs"] = tuple(
            replace(each, tokens=values[_decode_tokens][number])
            for each, number in zip(facts.logprobs, packed.logprobs, strict=True)
        )
    if packed.declared:
        changes["declared"] = tuple(
            replace(each, probabilities=values[_decode_probabilities][number])
            for each, number in zip(facts.declared, packed.declared, strict=True)
        )
    return replace(packed.span, reading=replace(facts, **changes))


def as_document(pack: SpanPack) -> bytes:
    """One JSON object, for a dead letter."""
    return b'{"spans":[%b],"values":[%b]}' % (b",".join(pack.spans), b",".join(pack.values))


class _PackDocument(Struct):
    spans: list[msgspec.Raw]
    values: list[msgspec.Raw]


_decode_document = msgspec.json.Decoder(_PackDocument | list[ParsedSpan]).decode


def spans_in_document(document: bytes) -> list[ParsedSpan]:
    """The dead letters of earlier releases hold a list of whole spans."""
    read: _PackDocument | list[ParsedSpan] = _decode_document(document)
    if isinstance(read, list):
        return read
    return unpack(SpanPack(list(map(bytes, read.spans)), list(map(bytes, read.values))))


def _digest(line: bytes) -> bytes:
    return hashlib.sha256(line).digest()[:DIGEST_BYTES]
