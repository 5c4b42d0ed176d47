"""Turns what somebody typed into regular expressions that SQLite and PostgreSQL read alike."""

import re
import unicodedata

_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb'
# A keyboard gives one of each set, and a model or a phone another.
_ALIKE = {
    character: alike
    for alike in ("'\u2018\u2019\u02bc", _QUOTES, "\u2010\u2011\u2013\u2014\u2212-")
    for character in alike
}
# Between the words of a phrase: any white space, and the marks of Markdown that a page hides.
_GAP = r"[*_`]*(?:\s|[\u00a0\u202f])(?:\s|[\u00a0\u202f*_`>#-])*"
_PHRASE_OR_WORD = re.compile(rf"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|(\S+)")


def patterns_of(query: str) -> list[str]:
    """One for each word, or phrase in double quotes. Each must occur."""
    found = _PHRASE_OR_WORD.findall(query)
    words = (phrase.strip() or word.strip(_QUOTES) or word for phrase, word in found)
    return [_in_any_form(word) for word in dict.fromkeys(words) if word]


def in_any_case(text: str) -> str:
    """SQLite, and PostgreSQL in the C locale, fold the case of ASCII letters alone."""
    return "".join(map(_character, text))


def _in_any_form(phrase: str) -> str:
    """An accent may be part of its letter, or follow it."""
    forms = {phrase, unicodedata.normalize("NFC", phrase), unicodedata.normalize("NFD", phrase)}
    return "|".join(_GAP.join(map(in_any_case, form.split())) for form in sorted(forms))


def _character(character: str) -> str:
    cases = {each for each in (character, character.lower(), character.upper()) if len(each) == 1}
    alike = _ALIKE.get(character) or "".join(sorted(cases))
    return f"[{alike}]" if len(alike) > 1 else re.escape(character)
