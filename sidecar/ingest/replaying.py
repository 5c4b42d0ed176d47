"""Tries a dead letter again, once what kept it out has been mended."""

import logging
from typing import Literal

from msgspec import Struct

from sidecar.answers.context import Context
from sidecar.answers.dead_letters.payloads import storable_reason
from sidecar.answers.dead_letters.storing import describe_fault, summarise
from sidecar.domain.errors import InvalidInputError, NotFoundError, UnavailableError
from sidecar.ingest.messages import messages_of, try_messages
from sidecar.ingest.staging import store_parts
from sidecar.store import dead_letters
from sidecar.store.dead_letters import DeadLetter
from sidecar.traces.packing import spans_in_document

log = logging.getLogger(__name__)


class Replayed(Struct, frozen=True):
    """A letter that is `stored` is gone. One that is `refused` stays, with this reason."""

    id: str
    status: Literal["stored", "refused"]
    reason: str | None = None


def find_dead_letter(context: Context, letter_id: str) -> DeadLetter:
    with context.database.read() as connection:
        letter = dead_letters.get(connection, letter_id)
    if letter is None:
        raise _unknown(letter_id)
    return letter


def replay(context: Context, letter_id: str) -> Replayed:
    """The letter goes only after its content is stored, so a crash between them loses nothing."""
    letter = find_dead_letter(context, letter_id)
    if letter.altered and not letter.payload:
        return Replayed(letter_id, "refused", f"there is nothing to replay: {letter.altered}")
    reason = _try_parts(context, letter) if letter.kind == "staged" else _try(context, letter)
    with context.transaction() as tx:
        if reason:
            reason = storable_reason(tx.settings, reason)
            dead_letters.restate(tx.connection, letter_id, reason)
        else:
            dead_letters.remove(tx.connection, letter_id)
    return Replayed(letter_id, "refused" if reason else "stored", reason)


def discard(context: Context, letter_id: str) -> None:
    with context.transaction() as tx:
        if not dead_letters.remove(tx.connection, letter_id):
            raise _unknown(letter_id)


def _try(context: Context, letter: DeadLetter) -> str | None:
    try:
        messages = messages_of(letter, context.settings)
    except InvalidInputError as error:
        return str(error)
    refused = try_messages(context, messages)
    if len(messages) == 1:
        return refused.get(messages[0])
    return summarise([f"at offset {each.offset}: {why}" for each, why in refused.items()]) or None


def _try_parts(context: Context, letter: DeadLetter) -> str | None:
    try:
        refused = store_parts(context, spans_in_document(letter.payload))
    except UnavailableError:
        raise
    except Exception as error:
        log.exception("failed on a staged trace that was replayed")
        return describe_fault(error)
    return summarise([str(error) for error in refused.values()]) or None


def _unknown(letter_id: str) -> NotFoundError:
    return NotFoundError(f"there is no dead letter with the id {letter_id[:100]!r}")
