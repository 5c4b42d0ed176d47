"""Reads a conversation in order, and notes each value and sentence that nothing before supports."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sidecar.domain.findings import StoredFinding
from sidecar.redaction.patterns import MARK
from sidecar.signals.arithmetic import (
    MAX_OPERANDS,
    follows_from,
    is_percentage,
    is_sum_or_difference,
    lengths_in,
    percentages_in,
    totals_in,
)
from sidecar.signals.conversation import RunCall, RunTurn, leaves_of
from sidecar.signals.derived_dates import is_worked_out
from sidecar.signals.sources import MAX_SEARCHES, Sources, key_words
from sidecar.signals.values import Value, values_in
from sidecar.signals.words import FUNCTION_WORDS, quoted

# With no tool, and less than this in its prompt, the model speaks from what it knows.
_DOCUMENT_LENGTH = 1500
# More would not be read by a reviewer, and the arithmetic for each is slow.
_MAX_UNSUPPORTED = 30
_MAX_ARGUMENT = 80  # A longer one is prose that the model was meant to write.
_SHORT_RESULT = 200
_HANDFUL = 6  # Among so few numbers, a pair seldom gives an amount by chance.
_MEDIA = re.compile(r"\[(?:image|audio|video|file|document|blob|uri)\b")
CODE_BLOCK = re.compile(r"```.*?(?:```|$)", re.S)
_PLACEHOLDER = re.compile(rf"{re.escape(MARK)}[^\]]{{1,50}}\]")
_CITATION = re.compile(r"\[\^?\d{1,3}(?:[,\u2013-] ?\d{1,3}){0,9}\]|\u3010[^\u3011]{1,60}\u3011")
_END_OF_YEARS = re.compile(r"(?<=\b\d{4})[\u2013/]\d\d\b(?![/\d])")  # As in 2025/26.
# An example, the top of a scale, or a rating that the model was asked to give.
_NO_CLAIM = re.compile(
    r"(?:\b(?:e\.g\.|for (?:example|instance)|format|(?:id|code|number)\W+such as)\W[^.\n]*"
    r'|\d ?/ ?|\bout of |(?:confidence|probability|certainty|score)": ?)$',
    re.I,
)
_EMERGENCY_NUMBERS = frozenset({"911", "112", "999", "988"})
_SPEAKS_OF_SOURCES = re.compile(
    r"\b(?:context|passages?|documents?|sources?|policy|excerpts?)\b", re.I
)
_CALCULATED = re.compile(
    r"total|sum|altogether|combined|differen|remain|left|balance|sav(?:e|ing)|more|less|extra"
    r"|refund|comes to|average|after|=",
    re.I,
)
_AMOUNT_KEYS = frozenset({"amount", "price", "total", "cost", "fee", "sum", "payment", "balance"})
_ID_KEYS = frozenset({"id", "ids", "number", "no", "account", "iban", "sku", "code", "zip"})
_OWN_KEYS = frozenset({"idempotency", "nonce"})  # The caller is meant to make these up.
_NOT_UNITS = FUNCTION_WORDS | {"per", "a", "x"}


@dataclass
class Grounding:
    arguments: list[StoredFinding] = field(default_factory=list)
    values: list[StoredFinding] = field(default_factory=list)
    # Why the answer's own turn could not be checked, as the code of a reason.
    unchecked: str | None = None
    has_documents: bool = False
    sources: Sources = field(default_factory=Sources)  # As they stood before the last reply.


def ground(instructions: str, offered: str, turns: Sequence[RunTurn], whole: bool) -> Grounding:
    """`offered` is the tools' definitions. `whole` is false when an earlier turn's text is gone."""
    if not whole:
        return Grounding(unchecked="earlier")
    found = Grounding(has_documents=bool(offered) or holds_documents(instructions))
    found.sources.add(f"{instructions}\n{offered}")
    return _Reader(found, turns).read()


def holds_documents(prompt: str) -> bool:
    return len(prompt) >= _DOCUMENT_LENGTH or (
        len(prompt) > 100 and _SPEAKS_OF_SOURCES.search(prompt) is not None
    )


class _Reader:
    def __init__(self, found: Grounding, turns: Sequence[RunTurn]) -> None:
        self._turns = turns
        self._found = found
        self._sources = found.sources
        self._operands: list[float] = []  # The numbers that the user and the model have spoken of.
        self._unread: list[str] = []
        self._results: list[RunCall] = []
        self._totals: set[float] = set()
        self._lengths: set[float] = set()
        self._percentages: set[float] = set()
        self._unsupported = 0

    def read(self) -> Grounding:
        found = self._found
        # An app may keep only the replies of earlier turns, and drop what supported them.
        kept_results = any(turn.calls for turn in self._turns[:-1])
        for turn in self._turns:
            self._unsupported = 0
            if not turn.turns_ago:
                self._sources.searches_left = MAX_SEARCHES
            for text in turn.given:
                self._tell(text)
                found.has_documents = found.has_documents or holds_documents(text)
                if "[" in text and _MEDIA.search(text):
                    found.unchecked = "media"
            for call in turn.calls:
                self._read_call(call)
            if not found.unchecked and (kept_results or not turn.turns_ago):
                found.values += self._check_reply(turn)
            if turn.turns_ago:
                self._tell(turn.reply)
        if self._sources.searches_left < 0:
            found.unchecked = found.unchecked or "many"
        return found

    def _tell(self, text: str) -> None:
        self._sources.add(text)
        self._unread.append(text[-2000:])

    def _read_call(self, call: RunCall) -> None:
        if not self._found.unchecked:
            seen = set()
            for key, value in _checked_arguments(call.use.arguments):
                if value.text not in seen and not self._is_supported(value, (), calculated=True):
                    finding = call.finding("unsupported_argument", value.text, quoted(key))
                    self._found.arguments.append(finding)
                seen.add(value.text)
        # An invented argument is reported once, and not again where the reply repeats it.
        self._sources.add(f"{call.name} {call.arguments_text}")
        (self._tell if len(call.result_text) <= _SHORT_RESULT else self._sources.add)(
            call.result_text
        )
        self._results.append(call)
        self._found.has_documents = True
        if not call.is_readable:
            self._found.unchecked = "results"

    def _check_reply(self, turn: RunTurn) -> Iterator[StoredFinding]:
        text = turn.reply
        for pattern in (CODE_BLOCK, _PLACEHOLDER, _CITATION, _END_OF_YEARS):
            text = pattern.sub(lambda found: " " * len(found[0]), text)
        values = list(values_in(text))
        missing = [place for place, value in enumerate(values) if not self._sources.supports(value)]
        if not missing:
            return
        unsure = set(missing)
        # A total may stand before its parts.
        stated = [v.readings[0] for n, v in enumerate(values) if _is_amount(v) and n not in unsure]
        # A reply may explain the values that it chose for its own code.
        seen = {value.text for code in CODE_BLOCK.findall(turn.reply) for value in values_in(code)}
        for place in missing:
            value, nearby = values[place], values[max(place - 12, 0) : place]
            before = text[max(value.start - 80, 0) : value.start]
            dials = value.text in _EMERGENCY_NUMBERS and before.lower().endswith(("call ", "dial "))
            if value.text in seen or dials or _NO_CLAIM.search(before):
                continue
            seen.add(value.text)
            if is_worked_out(value, nearby, text, self._sources):
                continue
            operands = stated[-MAX_OPERANDS:] + [v.readings[0] for v in nearby if _is_amount(v)]
            around = before.rpartition("\n")[2] + text[value.start : value.start + 40]
            calculated = value.unit == "$" or bool(_CALCULATED.search(around))
            if not self._is_supported(value, operands, calculated) and (
                finding := self._finding(value, turn, text)
            ):
                yield finding

    def _finding(self, value: Value, turn: RunTurn, text: str) -> StoredFinding | None:
        code, quote, other = "unsupported_value", value.text, None
        if value.kind == "number" and value.unit not in _NOT_UNITS and len(value.unit) > 1:
            written = text[value.start : value.start + len(quote) + 40]
            end = written.lower().find(value.unit)
            if end >= 0 and (other := self._sources.with_unit(value.unit)):
                quote = written[: end + len(value.unit)]
        if other:
            code = "conflicting_value"
        elif not self._found.has_documents or _is_a_count(value):
            return None
        return turn.finding(code, quote, other)

    def _is_supported(self, value: Value, stated: Sequence[float], calculated: bool) -> bool:
        if self._unsupported >= _MAX_UNSUPPORTED or self._sources.supports(value):
            return True
        if value.kind == "id" and (len(value.text) < 5 or value.text[:-1].isalpha()):
            return True  # Such as CO2, Q3 or address2.
        self._unsupported += 1
        return _is_amount(value) and self._is_derived(value, stated, calculated)

    def _is_derived(self, value: Value, stated: Sequence[float], calculated: bool) -> bool:
        amount = value.readings[0]
        margin = value.precision / 2 if value.precision < 1 or amount >= 100 else 0.0
        while self._results:
            result = self._results.pop().use.result
            self._totals.update(totals_in(result))
            self._lengths.update(lengths_in(result))
            self._percentages.update(percentages_in(result))
        worked_out = {"%": self._percentages, "$": set()}.get(value.unit, self._lengths)
        if any(abs(each - amount) <= value.precision / 2 for each in (*self._totals, *worked_out)):
            return True
        if follows_from(amount, margin, stated, freely=calculated):
            return True
        known = self._sources.numbers
        if value.unit == "%":
            few_known = known if len(known) <= _HANDFUL // 2 else ()
            pairs = (few_known, set(stated[-_HANDFUL // 2 :]))
            if any(is_percentage(amount, value.precision / 2, each) for each in pairs):
                return True
        if not calculated:
            is_derived = len(known) <= _HANDFUL and is_sum_or_difference(amount, known)
            return is_derived and not (value.unit and self._sources.with_unit(value.unit))
        told = (each for text in self._unread for each in values_in(text))
        self._operands += [each.readings[0] for each in told if _is_amount(each)]
        self._unread.clear()
        # Among many numbers, some pair gives almost any amount by chance.
        few = MAX_OPERANDS if value.precision < 1 and amount % 1 else MAX_OPERANDS // 2
        if len(known) <= few:
            operands = [*sorted(self._totals), *sorted(known)]
            if follows_from(amount, margin, operands, freely=False):
                return True
        return follows_from(amount, margin, [*self._operands[-20:], *stated[-20:]], freely=True)


def _is_amount(value: Value) -> bool:
    return value.kind == "number" and bool(value.readings) and value.readings[0] < 1e12


def _is_a_count(value: Value) -> bool:
    """Models count and number things themselves."""
    is_small = value.kind == "number" and value.text.isdecimal() and int(value.text) <= 10
    return is_small or value.readings == (0.0,)


def _checked_arguments(arguments: Any) -> Iterator[tuple[str, Value]]:
    """Ids, addresses and amounts. Dates, limits and queries are the model's to work out."""
    for key, text in leaves_of(arguments):
        if len(text) > _MAX_ARGUMENT or MARK in text or " " in text.strip():
            continue
        for each in values_in(text):
            words = set(key_words(key))
            if words & _OWN_KEYS:
                break
            if each.kind in ("link", "email", "id"):
                yield key or "an argument", each
            elif each.kind == "number" and each.readings != (0.0,):
                if words & _AMOUNT_KEYS and not words & {"min", "max"}:
                    in_cents = (amount / 100 for amount in each.readings if amount >= 100)
                    yield key, each._replace(unit="$", readings=(*each.readings, *in_cents))
                elif words & _ID_KEYS and len(each.text) > 2 and each.text.isdecimal():
                    yield key, each._replace(kind="id")
