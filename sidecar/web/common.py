"""What the routes share: the context, JSON replies and bounded bodies."""

import gzip
import io
import zlib
from typing import Annotated, Any

import msgspec
import zstandard
from fastapi import Depends, HTTPException, Request, Response
from pydantic import AfterValidator
from starlette.concurrency import run_in_threadpool

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.domain.values import clean_text
from sidecar.pipeline.context import Context

_CHUNK = 2**20


async def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


# A parameter that goes into a query.
Text = Annotated[str, AfterValidator(clean_text)]
ContextParameter = Annotated[Context, Depends(context_of)]


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def read_body(request: Request) -> bytes:
    """The decompressed body. One that is too large is refused before it is held in memory."""
    limit = (await context_of(request)).settings.ingest.max_body_bytes
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return bytes(body)
    return await run_in_threadpool(_decompress, bytes(body), encoding, limit)


Body = Annotated[bytes, Depends(read_body)]


def _decompress(data: bytes, encoding: str, limit: int) -> bytes:
    source = io.BytesIO(data)
    stream: gzip.GzipFile | zstandard.ZstdDecompressionReader
    if encoding == "gzip":
        stream = gzip.GzipFile(fileobj=source)
    elif encoding == "zstd":
        stream = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
    else:
        raise HTTPException(415, "the Content-Encoding must be gzip, zstd or none")
    plain = bytearray()
    try:
        while chunk := stream.read(_CHUNK):
            plain += chunk
            if len(plain) > limit:
                raise _too_large(limit)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InvalidInputError(f"the body is not valid {encoding}: {error}") from None
    return bytes(plain)


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"the body is larger than {limit} bytes ([ingest] max_body_bytes)")
