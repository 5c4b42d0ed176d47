"""Reads the numbers that a text spells out."""

import re
from collections.abc import Iterator

_SMALL = "zero one two three four five six seven eight nine ten"
# 11 to 20, then the tens to 100. In other languages the smaller ones are too often other words.
_LARGER = (
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty "
    "thirty forty fifty sixty seventy eighty ninety hundred",
    "- zwölf dreizehn vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn zwanzig "
    "dreißig vierzig fünfzig sechzig siebzig achtzig neunzig hundert",
    "- doce trece catorce quince dieciséis diecisiete dieciocho diecinueve veinte "
    "treinta cuarenta cincuenta sesenta setenta ochenta noventa cien",
    "onze douze treize quatorze quinze - - - - vingt trente quarante cinquante soixante - - - -",
)
_NUMBERS: dict[str, float] = {
    **{word: number for number, word in enumerate(_SMALL.split())},
    **{
        word: number
        for words in _LARGER
        for word, number in zip(words.split(), (*range(11, 20), *range(20, 101, 10)), strict=True)
    },
    "thousand": 1000,
    "dozen": 12,
    "half": 0.5,
    "twice": 2,
    "once": 1,
    "fortnight": 14,
}
_HAN_DIGITS = {digit: number for number, digit in enumerate("一二三四五六七八九", 1)}
_HAN_TENS = re.compile("([二三四五六七八九]?)十([一二三四五六七八九]?)")
_COMPOUND = re.compile(r"\b([a-z]{3,5}ty)[ -]([a-z]{3,5})\b|\b([a-z]{3,7}) (hundred|thousand)")


def spelled_numbers(text: str, words: set[str]) -> Iterator[float]:
    """`words` holds at least those of the text."""
    named = [_NUMBERS[word] for word in words & _NUMBERS.keys()]
    yield from named
    for tens, ones in _HAN_TENS.findall(text) if "十" in text else ():
        yield 10 * _HAN_DIGITS.get(tens, 1) + _HAN_DIGITS.get(ones, 0)
    if any(number >= 20 for number in named):
        for tens, ones, times, scale in _COMPOUND.findall(text.lower()):
            yield _NUMBERS.get(tens, 0) + _NUMBERS.get(ones, 0)
            yield _NUMBERS.get(times, 0) * _NUMBERS.get(scale, 0)
