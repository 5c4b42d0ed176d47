"""The ways to write one number: other scripts, other grouping marks, clocks and dates."""

import re
import unicodedata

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
