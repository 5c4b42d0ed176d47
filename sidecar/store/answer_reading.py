"""Reads answers together with their reasons, their text and the text that they share."""

from typing import Any, Literal

from sqlalchemy import Connection, Select

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import UnavailableError
from sidecar.store import reasons, shared_texts
from sidecar.store.answer_rows import answer_of
from sidecar.store.tables import CHAINS, answer_texts, answers

# `turn` leaves out the requests. `facts` may leave out all text, as if it had expired.
Extent = Literal["whole", "turn", "facts"]
Query = Select[*tuple[Any, ...]]

_TRIES = 3
# Under another name, so that a query's own conditions on the table stay apart.
_TEXT = answer_texts.alias("own_text")
_TEXT_COLUMNS = _TEXT.c["question", "reply", "body", "borrowed_since", "borrowed_findings", *CHAINS]


def with_text(query: Query, extent: Extent) -> Query:
    """One statement, so that an answer and its text are of one revision."""
    own = _TEXT.c.answer_id == answers.c.id
    if extent == "facts":
        own &= _TEXT.c.with_class_names.is_(None)
    return query.add_columns(reasons.OF_ANSWER, *_TEXT_COLUMNS).outerjoin_from(answers, _TEXT, own)


def answers_in(
    connection: Connection, query: Query, extent: Extent, **keys: Any
) -> list[StoredAnswer]:
    """`query` comes from `with_text`."""
    for _ in range(_TRIES):
        result = connection.execute(query, keys)
        names = list(result.keys())
        rows = [dict(zip(names, row, strict=True)) for row in result.all()]
        if extent != "whole":
            return [answer_of(row, None) for row in rows]
        ends = {row[name] for row in rows for name in CHAINS} - {None}
        chains = shared_texts.load(connection, ends)
        # Else an answer lost its text between the two statements.
        if len(chains) == len(ends):
            return [answer_of(r, {name: chains.get(r[name], ()) for name in CHAINS}) for r in rows]
    raise UnavailableError("the text of an answer was being removed while it was read")
