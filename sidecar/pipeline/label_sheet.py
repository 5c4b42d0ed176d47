"""Reads labels from CSV, as spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence

from msgspec import Struct

from sidecar.domain.encodings import text_decoder
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import TARGETS, Feedback, read_feedback
from sidecar.domain.values import clean_text

_SEPARATORS = ",;\t|: "
_MAX_TITLE_ROWS = 100
# For each field, its headers with only their letters, the most exact first.
_HEADERS = {
    "answer_id": ("answerid",),
    "response_id": ("responseid", "completionid"),
    "trace_id": ("traceid", "trace"),
    "id": ("id", "recordid"),
    "span_id": ("spanid",),
    "correct": (
        *("correct", "iscorrect", "wascorrect", "answercorrect", "correctness", "correctyn"),
        *("verdict", "label", "feedback", "ok", "right", "result"),
    ),
    "reviewer": ("reviewer", "reviewedby", "annotator", "labeler", "labeller"),
    "comment": ("comment", "comments", "note", "notes"),
    "true_label": ("truelabel", "trueclass", "correctlabel", "groundtruth"),
}
# Spreadsheets write TRUE and FALSE in the user's language.
_YES = "correct true yes y t right ok good pass wahr ja vrai oui verdadero s\u00ed si vero sim waar"
_NO = "incorrect false no n f wrong bad fail falsch nein faux non falso n\u00e3o nee onwaar"
_VERDICTS = {
    **dict.fromkeys((*_YES.split(), "verdadeiro", *"\u2713\u2714\u2705\U0001f44d"), True),
    **dict.fromkeys((*_NO.split(), "not correct", *"\u2717\u2718\u274c\U0001f44e"), False),
}
_ONE_OR_ZERO = re.compile(r"([01])(?:[.,]0+)?(?:e\+0+)?")
# A column of numeric ids with a gap in it becomes a column of floats.
_WHOLE_FLOAT = re.compile(r"(\d{1,15})[.,]0+")
_SEPARATOR_LINE = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE)
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)
_FORMULA_TEXT = re.compile(r'="(.*)"', re.DOTALL)
_GUARDED = re.compile(r"'(?=['=+\-@\s\d\uff1d\uff0b\uff0d\uff20])")
_PADDING = " \t\n\u00a0\u202f\u200b\ufeff\x1a"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Row(Struct, frozen=True):
    """A label, or why the row gives none. With neither, nobody has labelled it yet."""

    line: int
    feedback: Feedback | None = None
    problem: str | None = None


class _Layout(Struct, frozen=True):
    separator: str
    columns: dict[str, int]
    header: list[str]
    first_line: int


def read_verdict(text: str) -> bool | None:
    text = unicodedata.normalize("NFKC", text).replace("\ufe0f", "")
    word = " ".join(text.casefold().split()).rstrip(".!").lstrip("'")
    if digit := _ONE_OR_ZERO.fullmatch(word):
        return digit[1] == "1"
    return _VERDICTS.get(word.removeprefix("=").removesuffix("()"))


def read_sheet(data: bytes) -> Iterator[Row]:
    """Raises InvalidInputError when the file as a whole is not a sheet of labels."""
    if data.startswith(_WORKBOOKS):
        raise InvalidInputError("this is a workbook: save it as CSV")
    lines = text_decoder(data).decode(data, final=True).split("\n")
    layout = _find_layout(lines)
    return _rows(lines, layout)


def _find_layout(lines: list[str]) -> _Layout:
    stated = _SEPARATOR_LINE.fullmatch(lines[0])
    separators = stated[1] + _SEPARATORS if stated else _SEPARATORS
    start = 1 if stated else 0
    top = lines[: start + _MAX_TITLE_ROWS]
    # A title such as "Labels: id, correct" can pass for a header; the real one has labels below.
    layouts = [layout for separator in separators for layout in _headers(top, separator, start)]
    layouts += [_Layout(each, {"id": 0, "correct": 1}, ["", ""], start) for each in separators]
    best = max(layouts, key=lambda layout: _fit(top, layout))
    if not any(best.header) and not _is_plain_list(top, best):
        raise InvalidInputError(
            "no header row names both an id column (answer_id, response_id, trace_id or id) "
            "and a `correct` column"
        )
    return best


def _headers(lines: list[str], separator: str, start: int) -> Iterator[_Layout]:
    for _, end, cells in _records(lines, separator, start):
        names = [_letters(cell) for cell in cells or ()]
        columns = {
            field: names.index(header)
            for field, headers in _HEADERS.items()
            for header in reversed(headers)
            if header in names
        }
        if cells and "correct" in columns and not columns.keys().isdisjoint(TARGETS):
            yield _Layout(separator, columns, cells, end)


def _fit(lines: list[str], layout: _Layout) -> tuple[bool, int, int]:
    has_header = any(layout.header)
    rows = list(_rows(lines, layout))
    return (
        has_header,
        sum(row.feedback is not None for row in rows),
        -sum(bool(row.problem) for row in rows),
    )


def _is_plain_list(lines: list[str], layout: _Layout) -> bool:
    """Without a header, only two columns, id and label, leave no doubt about which is which."""
    first = next(_rows(lines, layout), None)
    # An id of letters alone is more likely a header that is not known, as in "id,wrong".
    return bool(first and first.feedback and re.search(r"\d", first.feedback.id or ""))


def _letters(header: str) -> str:
    """`Answer ID` and `Correct? (yes/no)` are `answerid` and `correct`."""
    return re.sub(r"\(.*\)|\[.*\]|[^a-z]", "", header[:100].casefold())


def _records(
    lines: Sequence[str], separator: str, start: int
) -> Iterator[tuple[int, int, list[str] | None]]:
    """The first and last line of each row, and its cells: None where a quote is never closed."""
    while start < len(lines):
        rest = (lines[index] + "\n" for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        done = start
        try:
            for cells in reader:
                yield done + 1, start + reader.line_num, [cell.strip(_PADDING) for cell in cells]
                done = start + reader.line_num
            return
        except csv.Error:
            yield done + 1, done + 1, _leniently(lines[done], separator)
            start = done + 1


def _leniently(line: str, separator: str) -> list[str] | None:
    """A typed row may have spaces or words after a closing quote."""
    if line.count('"') % 2 or len(line) > csv.field_size_limit():
        return None
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip(_PADDING) for cell in cells]


def _rows(lines: Sequence[str], layout: _Layout) -> Iterator[Row]:
    for line, _, cells in _records(lines, layout.separator, layout.first_line):
        if cells is None:
            yield Row(line, problem="a quotation mark is never closed, or a cell is far too long")
        elif any(cells) and cells != layout.header:
            try:
                yield Row(line, _feedback(cells, layout))
            except InvalidInputError as error:
                yield Row(line, problem=str(error))


def _feedback(cells: list[str], layout: _Layout) -> Feedback | None:
    cells = _fitted(cells, layout)
    values = {
        field: _unguarded(cells[column])
        for field, column in layout.columns.items()
        if column < len(cells) and cells[column]
    }
    targets = [target for target in TARGETS if target in values]
    if "correct" not in values:
        if len(cells) == 1:
            raise InvalidInputError(f"it has one cell, and no {layout.separator!r} between cells")
        return None
    correct = read_verdict(values["correct"])
    if correct is None:
        raise InvalidInputError(f"{values['correct'][:40]!r} is not yes/no, true/false or 1/0")
    if not targets:
        raise InvalidInputError("it has a label and no id")
    whole = [target for target in targets if not _ROUNDED.fullmatch(values[target])]
    if not whole:
        raise InvalidInputError(
            f"a spreadsheet rounded the id to {values[targets[0]]}: import that column as text"
        )
    kept = {field: text for field, text in values.items() if field not in TARGETS}
    identifier = values[whole[0]]
    if number := _WHOLE_FLOAT.fullmatch(identifier):
        identifier = number[1]
    return read_feedback(kept | {whole[0]: identifier, "correct": correct})


def _fitted(cells: list[str], layout: _Layout) -> list[str]:
    """Extra cells mean an unquoted separator, which is harmless only in a final comment."""
    width = len(layout.header)
    if not any(cells[width:]):
        return cells
    if layout.columns.get("comment") != width - 1:
        raise InvalidInputError(
            f"it has more cells than the header: put quotes around text with {layout.separator!r}"
        )
    glue = layout.separator.strip() + " "
    return [*cells[: width - 1], glue.join(filter(None, cells[width - 1 :]))]


def _unguarded(cell: str) -> str:
    """Undo what keeps a spreadsheet from taking text for a formula or a number."""
    if formula := _FORMULA_TEXT.fullmatch(cell):
        cell = formula[1]
    return clean_text(cell[1:] if _GUARDED.match(cell) else cell)
