"""What the routes share: the context, JSON replies and bounded bodies."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Request, Response
from pydantic import AfterValidator
from starlette.concurrency import run_in_threadpool
from starlette.types import Scope

from sidecar.answers.context import Context
from sidecar.config.ingest import IngestSettings
from sidecar.parsing.body_limits import count_values, inflate, too_large
from sidecar.parsing.json_values import clean_text
from sidecar.web.inflight_bytes import BYTES_PER_VALUE, SHARE, SMALL_BODY, RequestBytes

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


async def read_body(request: Request) -> bytes:
    """The decompressed body. One that is too large is refused before it is held in memory."""
    limits = (await context_of(request)).settings.ingest
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "deflate", "zstd"):
        raise HTTPException(415, "the Content-Encoding must be gzip, deflate, zstd or none")
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await _receive(request, limits.max_body_bytes)
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive in {BODY_SECONDS} seconds") from None
    if encoding == "identity" and len(body) <= min(SMALL_BODY, limits.max_body_values):
        return body
    return await run_in_threadpool(_unpack, body, encoding, limits, request.scope[SHARE])


Body = Annotated[bytes, Depends(read_body)]


async def _receive(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:20]) > limit:
        raise too_large("the body", limit)
    share: RequestBytes = request.scope[SHARE]
    body = bytearray()
    async for chunk in request.stream():
        if len(body) + len(chunk) > limit:
            raise too_large("the body", limit)
        share.grow(len(chunk))
        body += chunk
    return bytes(body)


def _unpack(body: bytes, encoding: str, limits: IngestSettings, share: RequestBytes) -> bytes:
    if encoding != "identity":
        plain = bytearray()  # One block goes back to the system; many pieces stay in the heap.
        for piece in inflate(body, encoding, limits.max_body_bytes, "the body"):
            share.grow(len(piece))
            plain += piece
        body = bytes(plain)
    values = count_values(body, limits.max_body_values, "the body")
    if len(body) > SMALL_BODY:
        share.grow(values * BYTES_PER_VALUE)
    return body
