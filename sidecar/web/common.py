"""What the routes share: the context, JSON replies and bounded bodies."""

import asyncio
import io
from functools import partial
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Request, Response
from pydantic import AfterValidator
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.types import Scope

from sidecar.answers.context import Context
from sidecar.in_flight import BYTES_PER_VALUE, SMALL_SHARE
from sidecar.parsing.body_limits import count_values, inflate, too_large
from sidecar.parsing.json_values import clean_text
from sidecar.web.inflight_bytes import SHARE, RequestBytes

# A body that never ends would keep its share of the allowance for good.
BODY_SECONDS = 120

# Replies hold users' text: no cache keeps them, and no browser takes them for a page.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


async def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


# A parameter that goes into a query.
Text = Annotated[str, AfterValidator(clean_text)]
ContextParameter = Annotated[Context, Depends(context_of)]


def client_of(scope: Scope) -> str:
    return str(client[0]) if (client := scope.get("client")) else ""


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS, "application/json")


async def receive_body(request: Request) -> bytes:
    """The decompressed body. One that is too large is refused before it is held in memory."""
    limit = (await context_of(request)).settings.ingest.max_body_bytes
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate", "zstd"):
        raise HTTPException(415, "the Content-Encoding must be gzip, deflate, zstd or none")
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await _receive(request, limit)
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive in {BODY_SECONDS} seconds") from None
    if encoding == "identity":
        return body
    plain = io.BytesIO()
    async for piece in iterate_in_threadpool(inflate(body, encoding, limit, "the body")):
        await request.scope[SHARE].grow(len(piece))
        plain.write(piece)
    return plain.getvalue()


async def read_body(request: Request) -> bytes:
    """`receive_body`, with room held for parsing it."""
    limit = (await context_of(request)).settings.ingest.max_body_values
    body = await receive_body(request)
    if len(body) > min(SMALL_SHARE, limit):
        values = await run_in_threadpool(count_values, body, limit, "the body")
        await request.scope[SHARE].grow(values * BYTES_PER_VALUE)
    return body


Body = Annotated[bytes, Depends(read_body)]


async def _receive(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:20]) > limit:
        raise too_large("the body", limit)
    share: RequestBytes = request.scope[SHARE]
    # One block, which goes back to the system whole, and which `getvalue` does not copy.
    body = io.BytesIO()
    async for chunk in Request(
        request.scope, partial(share.next_message, request.receive)
    ).stream():
        if body.tell() + len(chunk) > limit:
            raise too_large("the body", limit)
        body.write(chunk)
    return body.getvalue()
