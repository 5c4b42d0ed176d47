"""Writes labelled answers as JSON Lines or CSV, a few hundred at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from sidecar.answers.presenting import present
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.labels import NO_DETAILS, label_of, mistake_of, standing
from sidecar.domain.scores import MEASURES
from sidecar.review.label_files.rows import cells_of, key_of
from sidecar.store import feedback
from sidecar.store.database import Database
from sidecar.store.search import Position, search
from sidecar.store.search_filters import Filters

# An answer with its history of feedback.
Batch = list[tuple[StoredAnswer, list[FeedbackEvent]]]

# `time` is first, so that a reader which keeps the byte-order mark spoils no column that matters.
_COLUMNS = (
    *("time", "answer_id", "correct", "true_label", "service", "model", "question", "answer"),
    *("tools", "predicted_class", "flagged", "stage_in_doubt", "audit", "p_correct", *MEASURES),
    *("trace_id", "labelled_by", "remarks"),
    *("doubt", "finding_codes", "tags", "signals", "step", "turns_ago", "category", "export_key"),
)
# What starts a formula, full-width forms included. An apostrophe is doubled so that it survives.
_LOOKS_LIKE_A_FORMULA = re.compile(r"['=+\-@\s\uff1d\uff0b\uff0d\uff20]")


def labelled(
    database: Database, filters: Filters, batch_size: int = 200, depth: int = 10_000
) -> Iterator[Batch]:
    """Newest first. No connection is held while a slow client reads.

    One query looks through at most `depth` answers.
    """
    if filters.label == "none":
        return
    filters = filters.model_copy(update={"label": filters.label or "any"})
    position: Position | None = None
    while True:
        with database.read() as connection:
            found = search(connection, filters, position, batch_size, depth)
            histories = feedback.histories(connection, [scored.id for scored in found.answers])
        # Labelled by the history as read, which a vote may have changed since the search.
        batch = [_with_label(scored, histories[scored.id]) for scored in found.answers]
        yield [(scored, histories[scored.id]) for scored in batch if scored.label is not None]
        if (position := found.next) is None:
            return


def as_json_lines(batches: Iterable[Batch]) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    for batch in batches:
        yield encoder.encode_lines([_document(*item) for item in batch])


def as_csv(batches: Iterable[Batch]) -> Iterator[bytes]:
    # Without the mark, Excel reads UTF-8 as a legacy encoding.
    yield _csv_lines([_COLUMNS]).encode("utf-8-sig")
    for batch in batches:
        rows = (_row(*item) for item in batch)
        yield _csv_lines([_cell(row[name]) for name in _COLUMNS] for row in rows).encode()


def _with_label(scored: StoredAnswer, history: list[FeedbackEvent]) -> StoredAnswer:
    label, true_label = label_of(history)
    return replace(scored, label=label, true_label=true_label)


def _document(scored: StoredAnswer, history: list[FeedbackEvent]) -> dict[str, Any]:
    fields = ("reviewer", "correct", *NO_DETAILS, "source", "given_at")
    return asdict(present(scored)) | {
        **mistake_of(history)._asdict(),
        "paraphrases": [vote.question for vote in scored.evidence.votes if vote.question],
        "feedback": [{name: getattr(each, name) for name in fields} for each in standing(history)],
        "export_key": str(key_of(scored.id, history)),
    }


def _row(scored: StoredAnswer, history: list[FeedbackEvent]) -> dict[str, Any]:
    assessment = scored.assessment
    return {
        **asdict(present(scored)),
        **assessment.measures(),
        **cells_of(history)._asdict(),
        "time": scored.time.isoformat(),
        "answer_id": scored.id,
        "tools": ", ".join(use.name for use in scored.turn.tools),
        "finding_codes": ", ".join(dict.fromkeys(each.code for each in assessment.findings)),
        # JSON, since the header is sent before the names of all tags and signals are known.
        "tags": msgspec.json.encode(scored.turn.tags).decode(),
        "signals": msgspec.json.encode(assessment.signals).decode(),
        "export_key": str(key_of(scored.id, history)),
    }


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and _LOOKS_LIKE_A_FORMULA.match(value):
        return "'" + value
    return value


def _csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """All text is quoted, so that no other separator can cut a formula out of its middle."""
    lines = io.StringIO()
    csv.writer(lines, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return lines.getvalue()
