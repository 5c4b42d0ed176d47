"""A row of a file of labels, and the key by which an exported row remembers what it held."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote, unquote

from msgspec import Meta, Struct

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Category, Feedback, FeedbackEvent, Ordinal
from sidecar.domain.ids import digest
from sidecar.domain.labels import Mistake, counted, is_person, label_of, mistake_of, standing
from sidecar.domain.record import MAX_BATCH, Identifier
from sidecar.parsing.json_values import clean_text
from sidecar.parsing.spreadsheets import may_be_saved_as, plain

_KEY = re.compile(r"k:([\w.~%-]+):(\d{1,9})((?::[0-9a-f]{8}){7})", re.ASCII)
_TEXT_COMPARED = 200
_Digits = Annotated[str, Meta(pattern="^[0-9]{0,6}$")]


class ExportedVote(Struct, frozen=True, omit_defaults=True):
    """One reviewer's standing feedback, as the JSON Lines export gives it."""

    correct: bool
    reviewer: Identifier | None = None
    true_label: Annotated[str, Meta(max_length=1000)] | None = None
    comment: Annotated[str, Meta(max_length=100_000)] | None = None
    step: Ordinal | None = None
    turns_ago: Ordinal = 0
    category: Category | None = None


class ExportedCells(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a row of our own export has beside its verdict. Null is a column that the file lacks."""

    key: str | None = None
    true_label: Annotated[str, Meta(max_length=1000)] | None = None
    remarks: Annotated[str, Meta(max_length=100_000)] | None = None
    step: _Digits | None = None
    turns_ago: _Digits | None = None
    category: Category | None = None
    labelled_by: str | None = None
    votes: Annotated[tuple[ExportedVote, ...], Meta(max_length=MAX_BATCH)] | None = None
    # Without a key, these tell apart the answers whose ids a spreadsheet saves alike.
    time: str | None = None
    question: str | None = None
    answer: str | None = None


class LabelRow(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A label from a file. `exact_id` is false where a spreadsheet may have rewritten its id."""

    feedback: Feedback
    exact_id: bool = True
    exported: ExportedCells | None = None


class RowResult(Struct, frozen=True, omit_defaults=True):
    status: Literal["applied", "pending", "rejected", "unchanged", "outvoted"]
    answer_id: str | None = None
    reason: str | None = None
    candidates: tuple[str, ...] = ()
    turns: int | None = None


class LabelCells(NamedTuple):
    """The cells of an exported row that show its label."""

    correct: str
    true_label: str
    remarks: str
    step: str
    turns_ago: str
    category: str
    labelled_by: str


class ExportKey(NamedTuple):
    """It starts with a letter, so a spreadsheet leaves it alone."""

    answer_id: str
    statements: int  # How many people had made about the answer.
    digests: LabelCells

    def __str__(self) -> str:
        return ":".join(("k", quote(self.answer_id, safe=""), str(self.statements), *self.digests))


def cells_of(history: Sequence[FeedbackEvent]) -> LabelCells:
    votes, (label, true_label) = standing(history), label_of(history)
    return LabelCells(
        *(verdict_cell(label), true_label or "", remarks_of(votes)),
        **mistake_cells(mistake_of(history)),
        labelled_by=reviewers_of(votes),
    )


def mistake_cells(given: Mistake | Feedback | FeedbackEvent) -> dict[str, str]:
    return {
        "step": "" if given.step is None else str(given.step),
        "turns_ago": str(given.turns_ago or ""),
        "category": given.category or "",
    }


def mistake_in(cells: LabelCells | ExportedCells) -> Mistake:
    if not cells.step:
        return Mistake(category=cells.category or None)
    return Mistake(int(cells.step), int(cells.turns_ago or 0), cells.category or None)


def verdict_cell(label: bool | None) -> str:
    return "" if label is None else str(label).lower()


def remarks_of(votes: Iterable[FeedbackEvent | ExportedVote]) -> str:
    return "\n".join(vote.comment for vote in votes if vote.comment)


def reviewers_of(votes: Iterable[FeedbackEvent | ExportedVote]) -> str:
    return ", ".join(vote.reviewer for vote in votes if vote.reviewer)


def key_of(answer_id: str, history: Sequence[FeedbackEvent]) -> ExportKey:
    by_people = sum(is_person(each.reviewer) for each in counted(history))
    return ExportKey(answer_id, by_people, LabelCells(*map(cell_digest, cells_of(history))))


def read_key(text: str) -> ExportKey:
    found = _KEY.fullmatch(text)
    if not found:
        raise InvalidInputError("its export_key was changed or cut: export the answer again")
    digests = LabelCells(*found[3][1:].split(":"))
    return ExportKey(clean_text(unquote(found[1])), int(found[2]), digests)


def id_in(key: str, cell: str | None) -> str:
    """The id in a row's key. Its id cell must be that id, as a spreadsheet may have saved it."""
    answer_id = read_key(key).answer_id
    if cell and not may_be_saved_as(answer_id, cell):
        raise InvalidInputError(
            f"it was exported for the answer {answer_id!r}, not {cell[:200]!r}: put the id back, "
            "or empty its export_key to label that other answer"
        )
    return answer_id


def cell_digest(cell: str) -> str:
    return digest(plain(cell))[:8]


def text_start(text: str) -> str:
    """Enough of a question or a reply to tell its answer from another."""
    return plain(text)[:_TEXT_COMPARED].rstrip()
