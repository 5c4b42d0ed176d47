"""What a spreadsheet makes of text that looks like a number or a date, when it saves a file."""

import re
import unicodedata
from decimal import Context, Decimal

_DIGITS_KEPT = 15
_MOST_ZEROS = 20
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DATE = re.compile(
    rf"(?:\d{{1,4}}|{_MONTH})(?:[-/.:, t]{{1,2}}(?:\d{{1,4}}|{_MONTH}|[ap]m)){{1,6}}"
    rf"|{_MONTH}\d{{1,4}}",
    re.IGNORECASE,
)
_DATE_PART = re.compile(rf"\d+|{'|'.join(_MONTHS)}")
_NUMBER = re.compile(r"[-+]?(?:\d{1,200}(?:[.,]\d{0,200})?|\.\d{1,200})(?:e[-+]?\d{1,3})?", re.I)
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?E(?:\+\d+|-0\d)|\d[.,]\d+E-\d+", re.IGNORECASE)
_PADDED = re.compile(r"0\d+")
_SPACE = re.compile(r"[\s\u200b\ufeff\x1a]+")


def plain(text: str) -> str:
    """Without what saving may change in any text: white space, composed accents, a guard."""
    return _SPACE.sub(" ", unicodedata.normalize("NFC", text)).lstrip("' ").rstrip()


def may_be_saved_as(text: str, cell: str) -> bool:
    """Whether a cell that held the text, and that nobody edited, can come back so."""
    text, cell = plain(text), plain(cell)
    # Saving as "ANSI" leaves a question mark for each character that the code page lacks.
    if cell in (text, text.encode("cp1252", "replace").decode("cp1252")):
        return True
    if is_number(text) and is_number(cell):
        saved = _decimal(cell)
        digits = len(saved.as_tuple().digits) if "e" in cell.lower() else _DIGITS_KEPT
        digits = min(digits, _DIGITS_KEPT)
        roundings = (Context(digits, rounding) for rounding in ("ROUND_HALF_UP", "ROUND_DOWN"))
        return any(each.plus(_decimal(text)) == each.plus(saved) for each in roundings)
    if is_date(text) and is_date(cell):
        return _shape(text) != _shape(cell) and _date_parts(text) <= _date_parts(cell)
    return text.lower() == cell.lower() and text.lower() in ("true", "false")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text)) and not is_number(text)


def is_scientific(cell: str) -> bool:
    """As in `1.23E+15`, from which the digits that were typed cannot be told."""
    return bool(_SCIENTIFIC.fullmatch(cell))


def may_have_lost_digits(cell: str) -> bool:
    return cell.isdecimal() and len(cell) > _DIGITS_KEPT and not cell[_DIGITS_KEPT:].strip("0")


def has_leading_zeros(cell: str) -> bool:
    """A column that has such a cell was not read as numbers."""
    return bool(_PADDED.fullmatch(cell))


def spellings(cell: str) -> set[str]:
    """The usual texts that are saved as this number: `007`, `7.0` and `7E0` for `7`."""
    whole, _, fraction = cell.replace(",", ".").partition(".")
    point = f".{fraction}" if fraction else ""
    found = {cell, f"+{cell}", *("0" * count + whole + point for count in range(_MOST_ZEROS))}
    found |= {f"{whole}.{fraction}{'0' * count}" for count in range(1, 4)}
    if not fraction:
        zeros = min(len(whole) - len(whole.rstrip("0")), len(whole) - 1, _MOST_ZEROS)
        found |= {f"{whole[: len(whole) - n]}{e}{n}" for n in range(zeros + 1) for e in "eE"}
    return found


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "."))


def _shape(date: str) -> str:
    return re.sub(r"\d", "0", date)


def _date_parts(date: str) -> set[int]:
    parts = _DATE_PART.findall(date.lower())
    return {int(part) % 100 if part.isdecimal() else _MONTHS.index(part) + 1 for part in parts}
