"""Says what is stored under the ids of an erasure, and changes nothing."""

from collections.abc import Collection

from sqlalchemy import Connection

from sidecar.answers.dead_letters.payloads import dead_letters_holding
from sidecar.answers.text.purging import label_targets
from sidecar.domain.erasure import PERSONAL, Erased, Kind, Names, of_kind
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.ids import canonical_trace_id
from sidecar.store import erasures, subjects, traces
from sidecar.store.database import Database

_COLUMNS: dict[Kind, str] = {
    "trace": "trace_id",
    "session": "session_id",
    "answer": "id",
    "response": "response_id",
}


def refuse_mistaken(database: Database, names: Names) -> None:
    """An id of the wrong kind would erase nothing, and leave its sender thinking that it had."""
    given = {name for _, name in names}
    # Some viewers show a trace id as a UUID.
    spelt = {name: canonical_trace_id(name.replace("-", "")) for name in given}
    with database.read() as connection:
        stored = _stored(connection, {*given, *spelt.values()})
    unasked = stored - names
    for name in sorted(given - {name for _, name in stored & names}):
        for kind, meant in sorted(unasked):
            if meant == name or (kind, meant) == ("trace", spelt[name]):
                way = "its answer" if kind == "response" else f"the {kind} {meant!r}"
                raise InvalidInputError(
                    f"nothing was erased: {name!r} is the id of a stored {kind}; ask to erase {way}"
                )


def unknown_ids(database: Database, names: Names) -> set[str]:
    """Those under which nothing is stored, unless in a dead letter."""
    given = {name for _, name in names}
    with database.read() as connection:
        stored = _stored(connection, given) & names
        waiting = erasures.waiting_labels(connection, _awaited(names))
    return given - {name for _, name in stored} - set(map(canonical_trace_id, waiting))


def survey(database: Database, names: Names) -> Erased:
    """What erasing them would remove now."""
    with database.read() as connection:
        reached, answer_ids = _reach(connection, names)
        labels = erasures.count_labels(connection, answer_ids)
        labels += len(erasures.waiting_labels(connection, _awaited(reached)))
        staged = traces.existing(connection, of_kind(reached, "trace"))
    letters = dict(dead_letters_holding(database, {name for _, name in names}, also_erased=reached))
    unknown = unknown_ids(database, names).difference(*letters.values())
    counts = len(answer_ids), labels, len(staged), len(letters)
    return Erased(*counts, not_found=tuple(sorted(unknown)), dry_run=True)


def _awaited(names: Names) -> set[str]:
    """The ids for which a label or a verdict may wait."""
    return label_targets(names) | of_kind(names, "session")


def _reach(connection: Connection, names: Names) -> tuple[Names, set[str]]:
    """Every id that the erasure would take with it, and those of the stored answers."""
    reached = names.union(
        *(subjects.targets_of(connection, k, of_kind(names, k)) for k in PERSONAL)
    )
    found = erasures.answers_of(connection, "session_id", of_kind(names, "session"))
    found |= erasures.answers_of(connection, "id", of_kind(reached, "answer"))
    done: set[str] = set()
    while (
        fresh := (found | erasures.answers_of(connection, "trace_id", of_kind(reached, "trace")))
        - done
    ):
        done |= fresh
        reached |= erasures.own_names(connection, fresh) | erasures.other_names(connection, fresh)
    return reached, done


def _stored(connection: Connection, ids: Collection[str]) -> Names:
    found: Names = {("trace", key) for key in traces.existing(connection, ids)}
    for kind, column in _COLUMNS.items():
        found |= {(kind, name) for name in erasures.stored_as(connection, column, ids)}
    for kind in PERSONAL:
        found |= {(kind, name) for name in subjects.stored(connection, kind, ids)}
    return found
