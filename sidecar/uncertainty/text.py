"""Normal forms of text, and the words and numbers that rules compare."""

import re
import unicodedata
from decimal import Decimal

from sidecar.uncertainty.numerals import ascii_digits, plain_numerals

# Signs and symbols stay, because "-5", "5%" and "C++" are not "5" and "C".
_PIECE = re.compile(
    r"(?<![\w.,])-?(?:\d{1,3}(?:,\d{3})+(?![\d,]\d)|\d+|(?=\.\d))(?:\.\d+)?(?![\d]|[.,]\d)"
    r"|\d+(?:[.,]\d+)+"
    r"|[^\W\d_]+(?:'[^\W\d_]+)?|\d+"
    r"|!=|(?<=\d)\*|(?<= )[*-](?= ?\d)"
    r"|[^\w\s.,;:!\"'`*()\[\]\-\u2013\u2014\u3001\u3002\u201c\u201d]"
)
_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d+)?")
_LOOK_ALIKES = str.maketrans({"\u2019": "'", "\u2018": "'", "\u2212": "-"})
_SPELLINGS = {"it's": ("it", "is"), "that's": ("that", "is"), "percent": ("%",)} | {
    f"{verb}n't": (verb, "not")
    for verb in ("is", "are", "was", "were", "do", "does", "did", "has", "have", "should", "would")
}
_SPELLINGS |= {"can't": ("can", "not"), "cannot": ("can", "not"), "won't": ("will", "not")}

_YES_OR_NO = re.compile(r"[\W_]*(yes|no|true|false)[*_\"' ]*(?:[,.!;:\n(\u2013\u2014]|- |$)", re.I)

Words = tuple[str, ...]


def words_of(text: str) -> Words:
    """Words, numbers and symbols, without case, punctuation or Markdown emphasis."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOOK_ALIKES)
    words: list[str] = []
    for piece in _PIECE.findall(plain_numerals(text).casefold()):
        if piece in _SPELLINGS:
            words += _SPELLINGS[piece]
        else:
            words.append(_plain_number(piece) if is_number(piece) else piece)
    return tuple(words)


def opening_yes_or_no(text: str) -> str | None:
    """The "no" of "No, it is not", but not that of "No flights were cancelled"."""
    opening = _YES_OR_NO.match(text)
    return opening[1].lower() if opening else None


def is_number(word: str) -> bool:
    return word[-1].isdigit() and _NUMBER.fullmatch(word) is not None


def fold(text: str) -> str:
    """A name or a value, whatever its case, spacing, quotes and final full stop."""
    text = " ".join(ascii_digits(text).casefold().split())
    return text.strip("\"'`*").rstrip(".!\u3002").strip("\"'`* ")


def _plain_number(number: str) -> str:
    """`1,200.50` is `1200.5`. Digits with a leading zero are a code, and stay."""
    if number.isdigit():
        return number
    plain = format(Decimal(number.replace(",", "")), "f")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
