"""Reads labels from JSON Lines or a JSON array."""

import io
import re
from collections.abc import Iterator
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import LABEL_TARGETS
from sidecar.domain.labels import Mistake
from sidecar.parsing.json_stream import BETWEEN_OBJECTS, read_objects
from sidecar.parsing.json_values import clean
from sidecar.parsing.records import is_langfuse_score, read_feedback
from sidecar.review.label_files.csv_rows import (
    FileRow,
    columns_of,
    converted,
    feedback_of,
    verdict_of,
)
from sidecar.review.label_files.rows import (
    ExportedCells,
    ExportedVote,
    id_in,
    remarks_of,
    reviewers_of,
)

_START = re.compile(rf"{BETWEEN_OBJECTS}(?:\{{\s*[\"'}}]|\Z)")
# An object below a title. Inside a cell of CSV, its quotation marks would be doubled.
_AFTER_TITLE = re.compile(r'(?:[^\n]*\n){1,5}\{"\w+" ?:')


def is_json(text: str) -> bool:
    return bool(_START.match(text) or _AFTER_TITLE.match(text))


def read_json(text: str) -> Iterator[FileRow]:
    for line, value in read_objects(io.StringIO(text), len(text)):
        try:
            if isinstance(value, InvalidInputError):
                raise value
            yield _row(line, clean(value))
        except InvalidInputError as error:
            yield FileRow(line, problem=str(error))


def _row(line: int, value: dict[str, Any]) -> FileRow:
    if "label" in value and "true_label" in value and "scores" in value:
        return _exported(line, value)
    items, columns = list(value.values()), columns_of(list(value))
    fields = {field: items[place] for field, place in columns.items()}
    if "correct" not in fields:
        if (is_langfuse_score(value) and "value" in value) or "signals" in value:
            return FileRow(line, other=value)
        raise InvalidInputError(f"it has no `correct`; its keys are {', '.join(value)[:200]}")
    verdict = fields.pop("correct")
    # Only our own word withdraws a label: `"label": null` is a row that nobody has judged yet.
    if verdict == "" or (verdict is None and "correct" not in value):
        return FileRow(line)
    given = {name: _text(each) for name, each in fields.items() if each not in (None, "")}
    if given.keys().isdisjoint(LABEL_TARGETS):
        raise InvalidInputError("it has a label and no id")
    correct = None if verdict is None else verdict_of(str(verdict))
    # A table library that wrote an id as a number has dropped its zeros, as a spreadsheet would.
    feedback = feedback_of(given | {"correct": correct})
    named = (fields[target] for target in LABEL_TARGETS if getattr(feedback, target))
    return FileRow(line, feedback, exact_id=not any(isinstance(n, int | float) for n in named))


def _exported(line: int, answer: dict[str, Any]) -> FileRow:
    """A line of our export, or an answer as the API gives it."""
    key = answer.get("export_key")
    if answer["label"] is None:
        if key or answer.get("feedback"):
            raise InvalidInputError('its label is null: to withdraw yours, send "correct": null')
        return FileRow(line)
    cells = {"key": key, "true_label": _text(answer["true_label"]) or ""}
    written = {name: _text(answer[name]) or "" for name in Mistake._fields if name in answer}
    cells |= written | ({"turns_ago": ""} if written.get("turns_ago") == "0" else {})
    if "feedback" in answer:
        votes = converted(answer["feedback"], tuple[ExportedVote, ...])
        cells |= {"votes": answer["feedback"], "remarks": remarks_of(votes)}
        cells |= {"labelled_by": reviewers_of(votes)}
    answer_id = id_in(str(key), str(answer.get("id") or "")) if key else answer.get("id")
    label = {"answer_id": answer_id, "correct": verdict_of(str(answer["label"]))}
    return FileRow(line, read_feedback(label), exported=converted(cells, ExportedCells))


def _text(value: Any) -> Any:
    """Ids and class names may be written as numbers."""
    whole = type(value) is int or (type(value) is float and value.is_integer() and value < 1e15)
    return str(int(value)) if whole else value
