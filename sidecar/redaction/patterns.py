"""Finds what is to be redacted in a text."""

import ipaddress
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sidecar.redaction.credentials import credentials_in

MARK = "[redacted "
SECRET = "secret"

Spans = Iterable[tuple[int, int]]


class Pattern(NamedTuple):
    name: str
    spans: Callable[[str], Spans]  # Where its matches in a text start and end.


class PatternMatch(NamedTuple):
    start: int
    end: int
    name: str


def pattern_of(
    name: str, regex: re.Pattern[str], confirms: Callable[[str], bool] = bool, sign: str = ""
) -> Pattern:
    """`sign` is what every match holds. Looking for it is far quicker than the expression."""

    def spans(text: str) -> Spans:
        position = 0 if sign in text else len(text)
        while position < len(text) and (match := regex.search(text, position)):
            confirmed = match[0] and confirms(match[0])
            if confirmed:
                yield match.span()
            # A true match may start inside a false one, as a card's number does after a year.
            position = match.end() if confirmed else match.start() + 1

    return Pattern(name, spans)


def _passes_luhn(text: str) -> bool:
    digits = [int(each) for each in reversed(text) if each.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return len(text) > 6  # Not a slice such as 1::2.


def _alone(pattern: str) -> re.Pattern[str]:
    """ASCII, since Chinese and Japanese put no space around a number."""
    return re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.ASCII)


_LETTERS = r"A-Za-z\u00c0-\u052f"
_EMAIL = rf"[{_LETTERS}\d._%+-]{{1,64}}@(?:[{_LETTERS}\d-]{{1,63}}\.){{1,8}}[{_LETTERS}]{{2,24}}"
_PHONE = r"\+\d(?:[ ().-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
_CARD = r"[2-6]\d{3}(?:[ -]\d{4}){3}|3\d{3}[ -]\d{6}[ -]\d{4,5}|[2-6]\d{12,18}"
_IBAN = r"[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?"
_IP = r"\d{1,3}(?:\.\d{1,3}){3}|(?:[\da-fA-F]{0,4}:){2,7}[\da-fA-F]{1,4}"

BUILT_IN = {
    pattern.name: pattern
    for pattern in (
        pattern_of("email", re.compile(_EMAIL), sign="@"),
        pattern_of("phone", _alone(_PHONE)),
        pattern_of("card", _alone(_CARD), _passes_luhn),
        pattern_of("iban", _alone(_IBAN)),
        pattern_of("ssn", _alone(r"\d{3}-\d{2}-\d{4}"), sign="-"),
        pattern_of("ip", _alone(_IP), _is_address),
        Pattern(SECRET, credentials_in),
    )
}

PLACEHOLDER = re.compile(rf"{re.escape(MARK)}[a-z\d_]{{1,40}}(?: \d{{1,4}})?\]")
# What a probability or a score looks like. A date or an address has a second dot.
_DECIMAL = re.compile(r"(?<![\d.])(?:\d{1,2}|100)\.\d+(?:[eE][+-]?\d+)?(?!\.?\d)")
_NUMERIC = re.compile(r"[\d\s.,()eE+-]+")


def find(text: str, patterns: Sequence[Pattern]) -> list[PatternMatch]:
    """Matches in order, with overlapping ones joined. Placeholders and decimals are spared."""
    found = sorted(PatternMatch(*span, each.name) for each in patterns for span in each.spans(text))
    if not found:
        return found
    decimals = [match.span() for match in _DECIMAL.finditer(text)]
    placeholders = [match.span() for match in PLACEHOLDER.finditer(text)]
    joined: list[PatternMatch] = []
    for each in found:
        start, end = _last_to_start_before(each.end, placeholders)
        if start <= each.start and each.end <= end:
            continue
        in_decimal = _last_to_start_before(each.end, decimals)[1] > each.start
        if in_decimal and _NUMERIC.fullmatch(text, each.start, each.end):
            continue
        if joined and each.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(each.end, joined[-1].end))
        else:
            joined.append(each)
    return joined


def _last_to_start_before(position: int, spans: Sequence[tuple[int, int]]) -> tuple[int, int]:
    index = bisect_left(spans, (position, 0))
    return spans[index - 1] if index else (0, 0)
