"""Normal forms of text, and the words and numbers that rules compare."""

import re
import unicodedata
from decimal import Decimal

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
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")
# Full-width forms, and the Arabic decimal mark, thousands mark and percent sign.
_MARKS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MARKS |= {0x066B: ord("."), 0x066C: ord(","), 0x066A: ord("%"), 0xFFE5: 0xA5}
_ALONE = r"(?<![\d.,])"
# No reader takes these for anything but one number: 1'200, 1.200.000, 1.200,50 and 1,20,000.
_GROUPED = re.compile(
    _ALONE + r"[1-9]\d{0,2}(?:(?:['\u00a0\u202f\u2009]\d{3})+(?P<a>,\d+)?"
    r"|(?:\.\d{3})+(?P<b>,\d+)|(?:\.\d{3}){2,}(?!\.\d)|(?:,\d\d)+,\d{3})(?!\d)"
)
_DECIMAL_COMMA = re.compile(
    _ALONE + r"(0|[1-9]\d{0,2}(?:[. ]\d{3})+|\d+)(?:,(\d+))?(?![\d]|[.,]\d)"
)
_EARLY_HOUR = re.compile(r"(?<![\d:])0(\d:\d\d)")
_CLOCK = re.compile(r"(?<![\d:.])(\d\d?)(?::(\d\d))? ?([ap])\.?m\b\.?", re.I)
_DATE = re.compile(r"(?<![\d.])(?:(\d{4})-(\d\d)-(\d\d)|(\d\d?)([./-])(\d\d?)\5(\d{4}))(?!\d)")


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


def ascii_digits(text: str) -> str:
    if text.isascii():
        return text
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text.translate(_MARKS))


def plain_numerals(text: str) -> str:
    """The text, with each number that has only one reading written the English way."""
    return _EARLY_HOUR.sub(r"\1", _GROUPED.sub(_ungrouped, ascii_digits(text)))


def other_readings(text: str) -> set[str]:
    """The text as read where `1.200` is 1200, on a 24-hour clock, and with dates in ISO order."""
    text = plain_numerals(text)
    readings = {
        _DECIMAL_COMMA.sub(_with_a_point, text),
        _CLOCK.sub(_of_24_hours, text),
        *(_DATE.sub(order, text) for order in (_day_first, _month_first)),
    }
    return readings - {text}


def _ungrouped(number: re.Match[str]) -> str:
    fraction = number["a"] or number["b"] or ""
    whole = number[0].removesuffix(fraction)
    return re.sub(r"\D", "", whole) + fraction.replace(",", ".")


def _with_a_point(number: re.Match[str]) -> str:
    return re.sub(r"\D", "", number[1]) + (f".{number[2]}" if number[2] else "")


def _of_24_hours(time: re.Match[str]) -> str:
    return f"{int(time[1]) % 12 + 12 * (time[3] in 'pP')}:{time[2] or '00'}"


def _day_first(date: re.Match[str]) -> str:
    return date[0] if date[1] else f"{date[7]}-{date[6]:0>2}-{date[4]:0>2}"


def _month_first(date: re.Match[str]) -> str:
    return date[0] if date[1] else f"{date[7]}-{date[4]:0>2}-{date[6]:0>2}"
