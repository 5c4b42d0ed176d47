"""Metrics and probes."""

import asyncio
from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder

from sidecar.domain.errors import UnavailableError
from sidecar.web.common import ContextParameter, json_response
from sidecar.web.errors import with_retry_advice

# Names the parts of this process that cannot work now.
Problems = Callable[[], list[str]]

PROBES = frozenset({"/healthz", "/readyz"})

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def health() -> Response:
    """200 while the process answers. An outage elsewhere is no reason to restart it."""
    return json_response({"status": "ok"})


@router.get("/readyz")
def readiness(request: Request, context: ContextParameter) -> Response:
    """200 when the database answers and, in the ingest role, Kafka does too; else 503."""
    failing: list[str] = request.app.state.problems()
    try:
        context.database.ping()
    except UnavailableError:
        failing.append("database")
    # Probes need no token, so the reasons, which name hosts, are left to the log.
    body = {"status": "not ready" if failing else "ready", "failing": failing}
    return with_retry_advice(json_response(body, 503 if failing else 200))


@router.get("/metrics", response_class=Response)
async def metrics(request: Request, context: ContextParameter) -> Response:
    """Prometheus metrics; OpenMetrics, with exemplars, when the client asks for it."""
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    # Not in the routes' own threads, which may all be waiting for a database that hangs.
    body = await asyncio.to_thread(encode, context.metrics.registry)
    return Response(body, headers={"Content-Type": content_type})
