"""Credentials that follow their name in a text: a header, a URL, a command, code or a sentence."""

import re
from collections.abc import Iterator

from sidecar.redaction.credentials.names import (
    SCHEME,
    SCHEME_WITH_FIELDS,
    SUFFIXES,
    Naming,
    is_credential,
    is_state,
    looks_random,
    naming_of,
)

_LAST_WORDS = (
    *("pass(?:words?|wd|phrase|code)?", "pwd", "secrets?", "keys?", "token", "cookies?"),
    *("auth(?:orization)?", "credentials?", "bearer", "sig(?:nature)?(?==)"),
)
# One expression for each word, since one that starts with fixed letters is searched far faster.
NAME_ENDS = tuple(
    re.compile(rf"{word}(?:[_-]?(?:{'|'.join(SUFFIXES)}))?(?![_-]?[a-z]|[.,])".encode())
    for word in _LAST_WORDS
)

_NAME = re.compile(r"(?:(?<![\w\\])[A-Za-z]+ )?(?:(?<=\\[nrt])|(?<![\w\\.-]))([\w.-]+)$", re.ASCII)
_LONGEST_NAME = 60
_LINK = re.compile(
    r"""\d?(?:\\{0,8}["']|[\]*`]){0,3}"""
    r"""(?:, ?\\*["']value\\*["'](?:: ?\{"stringValue")?)?"""  # A name and a value, as two fields.
    r"(?: provided(?=:))?"
    r"(?:(?P<tight>=(?![=> ])|>)|[ \t]{0,20}(?:=>|:=|:|=(?!=))(?:\*\*)?[ \t]{0,20}"
    r"""|(?P<sentence> (?:(?:has been|was|is) (?:set|reset|changed) to|is now|is|was|to):? """
    r"| \| )"
    r"|(?P<space> ))"
    r"""(?:\*\*)?(?:\[?b?(?P<quote>\\{0,8}["'`]))?"""
)
_LONGEST_VALUE = 4096
_WORD = re.compile(r"""[^\s"'`<\\]+""")
_FIELD = re.compile(r"""[^\s"'`<\\&;]+""")
_HEADER_VALUES = {
    "authorization": re.compile(
        rf"""{SCHEME} [^\s"'`<\\]+"""
        rf"""|{SCHEME_WITH_FIELDS} (?:\w+=(?:\\*"[^"\n]*"|[^\s"',\\]+)(?:, ?)?)+"""
    ),
    "cookie": re.compile(r"""(?:[\w.%-]+=[^\s;"'`<\\]+(?:; ?)?)+"""),
}
_URL = ("http://", "https://")
_CLOSING = ".,;:)]}*|>"
_CODE = re.compile(
    r"[A-Za-z_][\w.]*[(\[]|[{\[(|]|\$[({]|(?:self|this|os|process|env|settings|config|args)\."
    r"|https?:|www\."
)
_UNLIKE_A_WORD = re.compile(r"\d|\w[._!@#$%^&*+=]+\w|[a-z][A-Z]")
_HAS_DIGIT = re.compile(r"(?:[\w.!@#$%^&*+=]*|(?=.{20})[\w.-]*)\d")
_MEASURE = re.compile(r"\d+[a-z]{0,2}-[a-z-]+")  # As in "the secret is 24-hour dough".
_ADDRESS = re.compile(r"@.+\.[a-z]{2,}$")
_ENDS_ITS_LINE = re.compile(r"[ \t]*(?:$|[\r\n|]|\\+[nr])| [A-Z]")
_SIGNED_URL = re.compile(r"(?i)key|(?:x-\w+-)?sig(?:nature)?")
_SHORTEST_IN_A_URL = 16


def assigned_values(text: str, folded: bytes) -> Iterator[tuple[int, int]]:
    for name_end in NAME_ENDS:
        position = 0
        while match := name_end.search(folded, position):
            position = match.end()
            if (link := _LINK.match(text, position)) and (span := _value(text, link)):
                position = span[1]
                yield span


def _value(text: str, link: re.Match[str]) -> tuple[int, int] | None:
    name = _NAME.search(text, max(link.start() - _LONGEST_NAME, 0), link.start())
    if name is None:
        return None
    before = text[name.start(1) - 1 : name.start(1)]
    if link["tight"] == ">" and before != "<":
        return None
    in_url = link["tight"] and before in ("?", "&") and _SIGNED_URL.fullmatch(name[1])
    naming = "token" if in_url else naming_of(name[1]) or naming_of(name[0])
    if naming is None:
        return None
    start = link.end()
    end = _quoted_end(text, link) if link["quote"] else _bare_end(text, link, naming)
    value = text[start:end]
    if not is_credential(naming, value) or (in_url and len(value) < _SHORTEST_IN_A_URL):
        return None
    if not link["tight"] and _MEASURE.fullmatch(value):
        return None
    if link["space"] and not name[1].startswith("-"):
        sure = naming == "secret" and looks_random(value) and bool(_HAS_DIGIT.match(value))
    elif link["quote"]:
        sure = not link["sentence"] or " " not in value
    else:
        sure = value.lower() != name[1].lower() and _is_bare_value(text, link, naming, end)
    return (start, end) if sure and (link["tight"] or not _is_address(link, value)) else None


def _quoted_end(text: str, link: re.Match[str]) -> int:
    """A value that was cut runs to the end of its line."""
    start, quote = link.end(), link["quote"]
    window = text[start : start + _LONGEST_VALUE].partition("\n")[0]
    if window.startswith(tuple(" ,)]}")):  # The quote closes a text that ends with the name.
        return start
    closing = re.search(rf"(?<!\\)(?:\\\\)*?({re.escape(quote)})", window)
    return start + (closing.start(1) if closing else len(window))


def _bare_end(text: str, link: re.Match[str], naming: Naming) -> int:
    start = link.end()
    limit = start + _LONGEST_VALUE
    header = _HEADER_VALUES.get(naming)
    match = header.match(text, start, limit) if header else None
    match = match or (_FIELD if link["tight"] == "=" else _WORD).match(text, start, limit)
    return start + len(match[0].rstrip(_CLOSING + " ")) if match else start


def _is_bare_value(text: str, link: re.Match[str], naming: Naming, end: int) -> bool:
    """With no quotes around it, the next word may as well be code or the rest of a sentence."""
    value = text[link.end() : end]
    if _CODE.match(value):
        return False
    if link["tight"] or link["space"] or naming in _HEADER_VALUES:
        return not link["sentence"] or bool(_UNLIKE_A_WORD.search(value))
    if _UNLIKE_A_WORD.search(value):
        return len(value) >= 4
    ends_its_line = not link["sentence"] and _ENDS_ITS_LINE.match(text, end)
    return bool(ends_its_line) and not is_state(value)


def _is_address(link: re.Match[str], value: str) -> bool:
    """As in "we sent the password to ada@example.org"."""
    return bool(link["sentence"] and _ADDRESS.search(value)) or value.startswith(_URL)
