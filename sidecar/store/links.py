"""Links between answers that late spans reveal, kept as aliases."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection, bindparam, select

from sidecar.domain.turn import Turn
from sidecar.store.batches import in_list
from sidecar.store.database import insert
from sidecar.store.tables import aliases, answers

# A server that counts its call ids gives many turns the same digest.
_MOST_FOR_EACH = 8

_NAMED = select(aliases.c.name, aliases.c.answer_id).where(
    aliases.c.kind == bindparam("kind"), in_list(aliases.c.name, "names")
)
_LATEST = (
    _NAMED.join(answers, answers.c.id == aliases.c.answer_id)
    .order_by(answers.c.received_at.desc())
    .limit(bindparam("most"))
)


def add_calls(connection: Connection, turns: Iterable[Turn]) -> None:
    """Note the tool calls that these turns stopped at, or went on from."""
    rows = [
        {"kind": kind, "name": call, "answer_id": turn.id}
        for turn in turns
        for kind, calls in (("paused", turn.paused_calls), ("resumed", turn.resumed_calls))
        for call in calls
    ]
    if rows:
        connection.execute(insert(connection, aliases).on_conflict_do_nothing(), rows)


def linked_answer_ids(connection: Connection, turns: Sequence[Turn]) -> set[str]:
    """The ids of the answers that may go on from these turns, or that these may go on from."""
    wanted = {
        "resumed": {call for turn in turns for call in turn.paused_calls},
        "paused": {call for turn in turns for call in turn.resumed_calls},
    }
    found: set[str] = set()
    for kind, calls in wanted.items():
        if calls:
            keys = {"kind": kind, "names": calls, "most": _MOST_FOR_EACH * len(turns)}
            found.update(row.answer_id for row in connection.execute(_LATEST, keys))
    return found


def mark_replaced(connection: Connection, old_id: str, answer_id: str) -> None:
    row = {"kind": "replaced", "name": old_id, "answer_id": answer_id}
    connection.execute(insert(connection, aliases).on_conflict_do_nothing(), row)


def replaced(connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """Of these ids, those of replies that proved to be no answer, each with the real answer's."""
    rows = connection.execute(_NAMED, {"kind": "replaced", "names": ids}) if ids else ()
    return {row.name: row.answer_id for row in rows}
