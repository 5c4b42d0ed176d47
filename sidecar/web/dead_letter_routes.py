"""Lists, replays and discards input that could not be used."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec.structs import replace

from sidecar.ingest import replaying
from sidecar.ingest.replaying import Replayed
from sidecar.store import dead_letters
from sidecar.store.dead_letters import ListedDeadLetter
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.cursors import cursor_at, read_cursor
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

router = APIRouter(tags=["dead letters"])


@router.get("/v1/dead-letters", responses=returns(list[ListedDeadLetter]))
@needs("review")
def list_dead_letters(
    context: ContextParameter,
    topic: Text | None = None,
    payloads: bool = True,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    cursor: str | None = None,
) -> Response:
    """Input that could not be used, newest first. Pass the last one's `cursor` for older ones."""
    with context.database.read() as connection:
        found = dead_letters.newest(connection, limit, read_cursor(cursor), topic, payloads)
    return json_response([replace(d, cursor=cursor_at((d.received_at, d.id))) for d in found])


@router.post("/v1/dead-letters/{letter_id}/replay", responses=returns(Replayed))
@needs("admin")
def replay_dead_letter(letter_id: Text, context: ContextParameter) -> Response:
    """Tries it again under the current settings. What is already stored is not repeated."""
    return json_response(replaying.replay(context, letter_id))


@router.post("/v1/dead-letters/{letter_id}/discard")
@needs("admin")
def discard_dead_letter(letter_id: Text, context: ContextParameter) -> Response:
    """Deletes it for good."""
    replaying.discard(context, letter_id)
    return json_response({"id": letter_id, "status": "discarded"})
