"""Reads labels from CSV, as spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import LABEL_TARGETS, SESSION, TARGETS, Feedback, address_of
from sidecar.parsing import spreadsheets
from sidecar.parsing.encodings import decode_file
from sidecar.parsing.json_values import clean_text
from sidecar.parsing.records import read_feedback
from sidecar.review.label_files.rows import ExportedCells, id_in, mistake_cells, text_start

_SEPARATORS = ",;\t|: "
_MAX_TITLE_ROWS = 100
# For each field, its headers with only their letters, the most exact first.
_HEADERS = {
    "answer_id": ("answerid",),
    "response_id": ("responseid", "completionid"),
    "trace_id": ("traceid", "trace"),
    "id": ("id", "recordid"),
    "session_id": ("sessionid", "conversationid"),
    "service": ("service",),
    "span_id": ("spanid",),
    "correct": (
        *("correct", "iscorrect", "wascorrect", "answercorrect", "correctness", "correctyn"),
        *("verdict", "label", "feedback", "ok", "right", "result"),
    ),
    "reviewer": ("reviewer", "reviewedby", "annotator", "labeler", "labeller", "labelledby"),
    "comment": ("comment", "comments", "note", "notes", "remarks"),
    "true_label": ("truelabel", "trueclass", "correctlabel", "groundtruth"),
    "step": ("step",),
    "turns_ago": ("turnsago",),
    "category": ("category",),
}
# The columns of our export that say what became of a row, and those that only mark it as ours.
_EXPORTED = {
    **{name: name for name in ("remarks", "time", "question", "answer")},
    "key": "exportkey",
    "labelled_by": "labelledby",
}
_EXPORT_MARKS = {"remarks", "labelledby", "flagged", "stageindoubt", "audit", "pcorrect"}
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
_COUNT = re.compile(r"(\d{1,15})(?:[.,]0+)?")
_SEPARATOR_LINE = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE)
_FORMULA_TEXT = re.compile(r'="(.*)"', re.DOTALL)
_GUARDED = re.compile(r"'(?=['=+\-@\s\d\uff1d\uff0b\uff0d\uff20])")
_PADDING = " \t\n\u00a0\u202f\u200b\ufeff\x1a"
_LONGEST_CELL = 2**30  # An exported question or reply may be of any length.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class FileRow(Struct, frozen=True):
    """A label, or why the row gives none. With neither, nobody has labelled it yet."""

    line: int
    feedback: Feedback | None = None
    problem: str | None = None
    exact_id: bool = True  # False where a spreadsheet may have rewritten it.
    exported: ExportedCells | None = None
    other: dict[str, Any] | None = None  # A Langfuse score or signals, to send on as they are.


class _Layout(Struct, frozen=True):
    separator: str
    columns: dict[str, int]
    header: list[str]
    first_line: int
    exported: dict[str, int] | None = None  # In our own export, the places of `_EXPORTED`.


def read_verdict(text: str) -> bool | None:
    text = unicodedata.normalize("NFKC", text).replace("\ufe0f", "")
    word = " ".join(text.casefold().split()).rstrip(".!").lstrip("'")
    if digit := _ONE_OR_ZERO.fullmatch(word):
        return digit[1] == "1"
    return _VERDICTS.get(word.removeprefix("=").removesuffix("()"))


def verdict_of(text: str) -> bool:
    correct = read_verdict(text)
    if correct is None:
        raise InvalidInputError(f"{text[:40]!r} is not yes/no, true/false or 1/0")
    return correct


def columns_of(header: Sequence[str]) -> dict[str, int]:
    """The place of each field of feedback that these names hold."""
    names = [_letters(cell) for cell in header]
    return {
        field: names.index(name)
        for field, known in _HEADERS.items()
        for name in reversed(known)
        if name in names
    }


def feedback_of(fields: dict[str, Any]) -> Feedback:
    """From a row's filled cells. Beside an answer's id, a session and a service say nothing."""
    if not fields.keys().isdisjoint(TARGETS):
        fields = {name: each for name, each in fields.items() if name not in (SESSION, "service")}
    numbers = {}
    for name in fields.keys() & {"step", "turns_ago"}:
        if not (number := _COUNT.fullmatch(str(fields[name]))):
            raise InvalidInputError(f"its {name} is {str(fields[name])[:40]!r}, not a whole number")
        numbers[name] = int(number[1])
    return read_feedback(fields | numbers)


def converted(value: Any, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid exported row: {error}") from None


def text_of(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise InvalidInputError("this is a workbook: save it as CSV")
    return decode_file(data)


def read_sheet(data: bytes) -> Iterator[FileRow]:
    """Raises InvalidInputError when the file as a whole is not a sheet of labels."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = text_of(data).split("\n")
    rows = list(_rows(lines, _find_layout(lines)))
    bare = (address_of(row.feedback).target for row in rows if row.feedback and not row.exact_id)
    if any(map(spreadsheets.has_leading_zeros, bare)):
        return (replace(row, exact_id=True) for row in rows)
    return iter(rows)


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
            "no header row names both an id column (answer_id, response_id, trace_id, id or "
            "session_id) and a `correct` column"
        )
    return best


def _headers(lines: list[str], separator: str, start: int) -> Iterator[_Layout]:
    for _, end, cells in _records(lines, separator, start):
        columns = columns_of(cells or ())
        if cells and "correct" in columns and not columns.keys().isdisjoint(LABEL_TARGETS):
            yield _as_export(_Layout(separator, columns, cells, end))


def _as_export(layout: _Layout) -> _Layout:
    """In our export, `remarks` and `labelled_by` speak for all reviewers, not for the editor."""
    names = [_letters(cell) for cell in layout.header]
    marked = "exportkey" in names or len(_EXPORT_MARKS.intersection(names)) > 1
    if not marked or "answer_id" not in layout.columns:
        return layout
    exported = {field: names.index(name) for field, name in _EXPORTED.items() if name in names}
    columns = {f: place for f, place in layout.columns.items() if place not in exported.values()}
    return replace(layout, columns=columns, exported=exported)


def _fit(lines: list[str], layout: _Layout) -> tuple[bool, bool, int, int]:
    """The header of an export outranks any table that one of its replies holds."""
    rows = list(_rows(lines, layout))
    return (
        any(layout.header),
        layout.exported is not None,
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
    if line.count('"') % 2:
        return None
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip(_PADDING) for cell in cells]


def _rows(lines: Sequence[str], layout: _Layout) -> Iterator[FileRow]:
    for line, _, cells in _records(lines, layout.separator, layout.first_line):
        if cells is None:
            yield FileRow(line, problem="a quotation mark is never closed")
        elif any(cells) and cells != layout.header:
            try:
                yield _row(line, _fitted(cells, layout), layout)
            except InvalidInputError as error:
                yield FileRow(line, problem=str(error))


def _row(line: int, cells: list[str], layout: _Layout) -> FileRow:
    values = {field: text for field, text in _values(cells, layout.columns).items() if text}
    exported = _values(cells, layout.exported or {})
    if "correct" not in values:
        if len(cells) == 1:
            raise InvalidInputError(f"it has one cell, and no {layout.separator!r} between cells")
        if exported.get("key"):
            raise InvalidInputError(
                "its `correct` is empty. Delete the row to leave its label as it is; to withdraw "
                'yours, send "correct": null'
            )
        return FileRow(line)
    correct = verdict_of(values["correct"])
    if key := exported.get("key"):
        target, identifier, exact = "answer_id", id_in(key, values.get("answer_id")), True
    else:
        target, identifier, exact = _id_of(values, cells, layout)
    kept = {field: text for field, text in values.items() if field not in LABEL_TARGETS}
    feedback = feedback_of(kept | {target: identifier, "correct": correct})
    if layout.exported is None:
        return FileRow(line, feedback, exact_id=exact)
    if not key and "key" in exported:  # A row that was added to an export.
        added = replace(feedback, comment=feedback.comment or exported.get("remarks") or None)
        reviewer = feedback.reviewer or exported.get("labelled_by") or None
        return FileRow(line, replace(added, reviewer=reviewer), exact_id=exact)
    if "true_label" in layout.columns:
        exported["true_label"] = feedback.true_label or ""
    exported |= {n: cell for n, cell in mistake_cells(feedback).items() if n in layout.columns}
    if feedback.comment:
        exported["remarks"] = f"{exported.get('remarks', '')}\n{feedback.comment}".lstrip("\n")
    texts = {name: text_start(exported.pop(name, "")) or None for name in ("question", "answer")}
    cells_read = converted(exported | ({} if exact else texts), ExportedCells)
    return FileRow(line, replace(feedback, comment=None), exact_id=exact, exported=cells_read)


def _values(cells: list[str], columns: dict[str, int]) -> dict[str, str]:
    """Some programs leave out the empty cells at the end of a row."""
    return {f: _unguarded(cells[at]) if at < len(cells) else "" for f, at in columns.items()}


def _id_of(values: dict[str, str], cells: list[str], layout: _Layout) -> tuple[str, str, bool]:
    """The first usable id: its kind, its text, and whether it was guarded from a spreadsheet."""
    targets = [target for target in TARGETS if target in values] or [SESSION]
    if targets[0] not in values:
        raise InvalidInputError("it has a label and no id")
    for target in targets:
        identifier = values[target]
        if cells[layout.columns[target]].startswith(("'", '="')):
            return target, identifier, True
        if not spreadsheets.is_scientific(identifier):
            number = _WHOLE_FLOAT.fullmatch(identifier)
            return target, number[1] if number else identifier, False
    raise InvalidInputError(
        f"a spreadsheet rounded the id to {values[targets[0]]}: import that column as text"
    )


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
