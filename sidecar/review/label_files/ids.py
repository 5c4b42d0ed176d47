"""Keeps an id that a spreadsheet rewrote, such as `7` for `007`, from labelling another answer."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.feedback.addressing import COLUMNS
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.feedback import address_of
from sidecar.parsing import spreadsheets
from sidecar.review.label_files.rows import ExportedCells, LabelRow, RowResult, text_start
from sidecar.store import answers, erasures

_REMEDY = 'import that column as text, or write an id that is right as ="ID"'


def with_true_ids(tx: Transaction, rows: Sequence[LabelRow]) -> list[LabelRow | RowResult]:
    """Each row with the id that it means, or its refusal."""
    wanted = [_spellings(row) for row in rows]
    names = set().union(*wanted)
    stored = {
        column: erasures.stored_as(tx.connection, column, names) if names else set()
        for column in COLUMNS["id"]
    }
    checked: list[LabelRow | RowResult] = []
    for row, spellings in zip(rows, wanted, strict=True):
        columns = COLUMNS[address_of(row.feedback).target_kind]
        found = {name for column in columns for name in spellings & stored[column]}
        checked.append(_checked(tx, row, found) if spellings else row)
    return checked


def _spellings(row: LabelRow) -> set[str]:
    cell = address_of(row.feedback).target
    if row.exact_id:
        return set()
    if spreadsheets.is_number(cell):
        return spreadsheets.spellings(cell)
    return {cell} if spreadsheets.is_date(cell) else set()


def _checked(tx: Transaction, row: LabelRow, found: set[str]) -> LabelRow | RowResult:
    cell = address_of(row.feedback).target
    if row.exported and row.feedback.answer_id and found:
        candidates = [each for key in sorted(found) if (each := answers.get(tx.connection, key))]
        if meant := _described(row.exported, candidates):
            return replace(row, feedback=replace(row.feedback, answer_id=meant.id))
        doubt = "and the row's other cells do not single out one answer"
    elif others := sorted(found - {cell}):
        doubt = f"and it may stand for the stored id {others[0]!r}"
    elif spreadsheets.may_have_lost_digits(cell):
        doubt = "since it keeps only 15 digits"
    elif not found and spreadsheets.is_date(cell):
        doubt = "since it reads as a date and no answer has it"
    else:
        return row
    reason = f"a spreadsheet may have rewritten the id {cell!r}, {doubt}: {_REMEDY}"
    return RowResult("rejected", reason=reason)


def _described(cells: ExportedCells, candidates: Sequence[StoredAnswer]) -> StoredAnswer | None:
    """The time comes last, since another sidecar may have received the same answer later."""

    def agrees(text: str | None, cell: str | None) -> bool:
        return not (text and cell) or spreadsheets.may_be_saved_as(text_start(text), cell or "")

    alike = [
        each
        for each in candidates
        if agrees(each.turn.question, cells.question) and agrees(each.turn.answer, cells.answer)
    ]
    if len(alike) > 1:
        alike = [each for each in alike if each.time.isoformat() == cells.time]
    return alike[0] if len(alike) == 1 else None
