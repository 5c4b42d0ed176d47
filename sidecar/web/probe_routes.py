"""Metrics and probes. None uses the routes' threads, which may all wait for the database."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder

from sidecar.domain.errors import UnavailableError
from sidecar.store.database import Database
from sidecar.web.common import ContextParameter, json_response
from sidecar.web.errors import with_retry_advice
from sidecar.web.rights import needs


class Problem(NamedTuple):
    """A part of this process that cannot work now."""

    name: str
    needs_restart: bool


Problems = Callable[[], list[Problem]]

# The database has not been reached since the start, so its schema is not known.
NO_DATABASE = Problem("database", needs_restart=False)

PROBES = frozenset({"/healthz", "/readyz"})

_PING_SECONDS = 3

_FAILING: dict[int | str, dict[str, Any]] = {503: {"description": "`failing` names the parts."}}

router = APIRouter(tags=["operations"])


@router.get("/healthz", responses=_FAILING)
@needs("nothing")
async def health(request: Request) -> Response:
    """503 when a task has died or is stuck. An outage elsewhere is no reason to restart."""
    if failing := [each.name for each in request.app.state.problems() if each.needs_restart]:
        return json_response({"status": "broken", "failing": failing}, 503)
    return json_response({"status": "ok"})


@router.get("/readyz", responses=_FAILING)
@needs("nothing")
async def readiness(request: Request, context: ContextParameter) -> Response:
    """200 when it is healthy, the database takes writes and any Kafka consumer works; else 503."""
    state = request.app.state
    if getattr(state, "ping", None) is None or state.ping.done():
        state.ping = _ping(context.database)
    # Probes that come while one waits share its answer, so they do not pile up.
    try:
        up = await asyncio.wait_for(asyncio.wrap_future(state.ping), _PING_SECONDS)
    except TimeoutError:
        up = False
    problems = state.problems() + ([] if up else [NO_DATABASE])
    failing = list(dict.fromkeys(each.name for each in problems))
    # Probes need no token, so the reasons, which name hosts, are left to the log.
    body = {"status": "not ready" if failing else "ready", "failing": failing}
    return with_retry_advice(json_response(body, 503 if failing else 200))


@router.get("/metrics", response_class=Response)
@needs("metrics")
async def metrics(request: Request, context: ContextParameter) -> Response:
    """Prometheus metrics; OpenMetrics, with exemplars, when the client asks for it."""
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    body = await asyncio.to_thread(encode, context.metrics.registry)
    return Response(body, headers={"Content-Type": content_type})


async def require_database(request: Request) -> None:
    """A dependency of the whole application. Nothing may use a database before it is migrated."""
    probing = request.scope["endpoint"] in (health, readiness, metrics)
    if not probing and NO_DATABASE in request.app.state.problems():
        raise UnavailableError("the database is unavailable: the sidecar is waiting for it")


def _ping(database: Database) -> Future[bool]:
    answered: Future[bool] = Future()
    answered.set_running_or_notify_cancel()  # A probe that gives up must not cancel it.

    def ping() -> None:
        try:
            database.ping()
        except Exception:
            answered.set_result(False)
        else:
            answered.set_result(True)

    threading.Thread(target=ping, name="ping", daemon=True).start()
    return answered
