"""Finds the numbers, dates, times, ids and addresses in a text, whatever their spelling."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_ORDINAL = r"(?:st|nd|rd|th)?"
_CURRENCIES = "$\u20ac\u00a3\u00a5\u20b9"
_MONEY_WORDS = frozenset({"usd", "eur", "gbp", "chf", "dollar", "dollars", "euro", "euros"})
_SCALES = {
    **dict.fromkeys(("k", "thousand", "mil"), 1e3),
    **dict.fromkeys(("m", "million", "millions", "millionen", "mio", "millones"), 1e6),
    **dict.fromkeys(("bn", "billion"), 1e9),
    "万": 1e4,
}

# Only words with a digit, an @ or a link's start are looked at, which keeps long texts quick.
_CANDIDATE = re.compile(r"[\d@]|://|www\.")
_VALUE = re.compile(
    r"(?P<link>(?:https?://|www\.)[^\s<>\"'`)\]*]*[^\s<>\"'`)\].,;:!?*])"
    r"|(?P<email>(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)"
    r"|(?P<iso>(?<![\d-])\d{4}[-/]\d\d?[-/]\d\d?(?![\d-]))T?"
    r"|(?P<dotted>(?<![\d./])\d\d?(?P<mark>[./])\d\d?(?P=mark)\d{4}(?!\d))"
    r"|(?P<time>(?<![\d:.])\d\d?(?::\d\d?(?::\d\d(?:\.\d+)?)?(?: ?[AaPp]\.?[Mm]\b)?(?!\d)"
    r"|(?:\.\d\d)? ?[AaPp]\.?[Mm]\b|\.\d\d(?= Uhr)|h\d\d\b))"
    r"|(?P<id>(?<![\d$])\d{3}(?:-\d{3})?-\d{4}(?!\d)|(?<![A-Za-z\d_])(?:[A-Za-z][A-Za-z_]{0,40}-?\d|\d{1,40}[A-Z_]+\d|\d{1,40}[A-Z]{4}"
    r"|\d{1,40}[a-f]+\d[a-f\d]{3})[A-Za-z\d_]*(?:(?:-[A-Za-z]{0,12}|\.)\d[A-Za-z\d]*)*)"
    r"|(?P<number>\d{1,3}(?:[ \u00a0\u202f']\d{3})+(?:[.,]\d\d?)?(?!\d)|\d+(?:[.,]\d+)*)"
)
_MONTH_BEFORE = re.compile(rf"\b({_MONTH})\.?(?:\s|\\n)+$")
_MONTH_AFTER = re.compile(rf"{_ORDINAL} (?:of )?({_MONTH})\b")
_YEAR_AFTER = re.compile(rf"{_ORDINAL},? (\d{{4}})\b")
_UNIT = re.compile(rf"[ \u00a0-]?([%万{_CURRENCIES}]|°?[^\W\d_]+)")
_HOURS_THEN_MINUTES = re.compile(r" ?h(?:ours?|rs?)?,? (?:and )?(\d\d?) ?m(?:in(?:ute)?s?)?\b")
_LIST_MARK = re.compile(r"(?:^|\n)[\s*#>(-]*$")
_DIGITS = re.compile(r"\d+")


class Value(NamedTuple):
    kind: Literal["link", "email", "id", "date", "time", "number"]
    text: str  # As it was written.
    start: int
    # Each way to read it, likeliest first: an amount, minutes after midnight, or month * 100 + day.
    readings: tuple[float, ...] = ()
    unit: str = ""  # `$` for any money, or else the word after a number.
    precision: float = 1.0  # The place of a number's last digit, in its first reading.


def values_in(text: str) -> Iterator[Value]:
    written, position = text, 0
    # Models set dates and ids with other hyphens, and JSON spells out its line breaks.
    if not text.isascii() or "\\" in text:
        text = text.replace("\u2011", "-").replace("\u2010", "-").replace("\\n", " \n")
    while candidate := _CANDIDATE.search(text, position):
        at = candidate.start()
        floor = max(position, at - 64)
        word_start = max(text.rfind(" ", floor, at), text.rfind("\n", floor, at), floor - 1) + 1
        found = _VALUE.search(text, word_start, at + 2000)
        if found is None:
            position = at + 1000
            continue
        position = max(found.end(), at + 1)
        if value := _value(found, text):
            position = max(position, value.start + len(value.text))
            end = value.start + len(value.text)
            yield value if text is written else value._replace(text=written[value.start : end])


def _value(found: re.Match[str], text: str) -> Value | None:
    kind = found.lastgroup or ""
    written, start = found[kind], found.start()
    if kind in ("link", "email"):
        return Value("link" if kind == "link" else "email", written, start)
    if kind == "id":
        is_a_key = text.startswith('":', found.end())
        return None if is_a_key else Value("id", written, start)
    if kind == "number":
        return _number(written, start, text) if len(written) < 40 else Value("id", written, start)
    parts = [int(part) for part in _DIGITS.findall(written)[:3]]
    if kind == "iso":
        return Value("date", written, start, (parts[1] * 100 + parts[2],))
    if kind == "dotted":
        return Value("date", written, start, (parts[1] * 100 + parts[0], parts[0] * 100 + parts[1]))
    hour, minute, lower = parts[0], parts[1] if len(parts) > 1 else 0, written.lower()
    if lower.endswith("m"):
        hours = [hour % 12 + (12 if "p" in lower else 0)]
    else:
        hours = [hour % 24, hour + 12] if hour < 12 and written[0] != "0" else [hour % 24]
    return Value("time", written, start, tuple(each * 60 + minute for each in hours))


def _number(written: str, start: int, text: str) -> Value | None:
    end, before = start + len(written), text[max(start - 24, 0) : start]
    if len(written) <= 2 and 1 <= int(written) <= 31:
        if date := _date(int(written), before, start, end, text):
            return date
        if text[end : end + 1] in (".", ")") and _LIST_MARK.search(before):
            return None
    if written.isdecimal() and (rest := _HOURS_THEN_MINUTES.match(text, end)):
        minutes = int(rest[1])
        readings: tuple[float, ...] = (int(written) * 60 + minutes, minutes)
        return Value("number", text[start : rest.end()], start, readings)
    readings, precision = amounts_of(written)
    after = _UNIT.match(text, end)
    unit = after[1].lower() if after else ""
    if after and unit in _SCALES and (unit != "m" or after[0] == "M"):
        readings = (*(each * _SCALES[unit] for each in readings), *readings)
        precision, end = precision * _SCALES[unit], after.end()
    if before and before[-1] in _CURRENCIES:
        start, unit = start - 1, "$"
    elif after and (unit in _MONEY_WORDS or unit in tuple(_CURRENCIES)):
        end, unit = after.end(), "$"
    elif after and unit == "%":
        end = after.end()
    return Value("number", text[start:end], start, readings, unit, precision)


def _date(day: int, before: str, start: int, end: int, text: str) -> Value | None:
    if month := _MONTH_BEFORE.search(before):
        start -= len(month[0])
    elif month := _MONTH_AFTER.match(text, end):
        end = month.end()
    else:
        return None
    if year := _YEAR_AFTER.match(text, end):
        end = year.end()
    number = _MONTHS.index(month[1][:3].lower()) + 1
    return Value("date", text[start:end], start, (number * 100 + day,))


def amounts_of(written: str) -> tuple[tuple[float, ...], float]:
    """What digits may mean, since `1.200` and `1,200` depend on the language."""
    if written.isdecimal():
        return (float(written),), 1.0
    if not written.isascii():
        written = "".join(str(unicodedata.decimal(each, each)) for each in written)
    groups = re.split(r"\D", written)
    whole, last = "".join(groups[:-1]), groups[-1]
    decimal, grouped = float(f"{whole}.{last}"), float(whole + last)
    mark = written[-len(last) - 1]
    if len(last) != 3 or whole.startswith("0"):
        if len(groups) > 2 and any(len(each) not in (2, 3) for each in groups[1:-1]):
            return (), 1.0  # A version, an IP address or a list.
        return (decimal,), 10.0 ** -len(last)
    if mark not in ".,":
        return (grouped, *map(float, groups)), 1.0
    return ((grouped, decimal), 1.0) if mark == "," else ((decimal, grouped), 0.001)
