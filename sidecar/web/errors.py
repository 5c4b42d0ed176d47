"""Turns errors into replies that name the cause."""

import traceback
from http import HTTPMethod

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from sidecar.domain.errors import (
    ConflictError,
    ErasedError,
    InvalidInputError,
    NotFoundError,
    SidecarError,
    TooLargeError,
    UnavailableError,
)
from sidecar.parsing.json_values import clean_text
from sidecar.web.common import json_response

_STATUS: dict[type[SidecarError], int] = {
    TooLargeError: 413,
    ConflictError: 409,
    ErasedError: 410,
    NotFoundError: 404,
    InvalidInputError: 400,
    UnavailableError: 503,
}


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)


def release(error: Exception) -> None:
    """Its frames hold the refused body, in a cycle that the collector may leave for long."""
    traceback.clear_frames(error.__traceback__)


def with_retry_advice(response: Response) -> Response:
    if response.status_code == 503:
        response.headers["Retry-After"] = "5"
    return response


def install(app: FastAPI) -> None:
    @app.exception_handler(SidecarError)
    async def refuse(_request: Request, error: SidecarError) -> Response:
        release(error)
        return with_retry_advice(
            json_response({"detail": clean_text(str(error))}, status_of(error))
        )

    @app.exception_handler(RequestValidationError)
    async def refuse_parameters(_request: Request, error: RequestValidationError) -> Response:
        causes = (f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
        return json_response({"detail": "; ".join(causes)}, 422)

    @app.exception_handler(405)
    async def refuse_method(request: Request, _error: Exception) -> Response:
        # Starlette would name the methods of only the first route with this path.
        methods = [method for method in HTTPMethod if _takes(app, request, method)]
        is_static = "app_root_path" in request.scope
        allowed = "GET, HEAD" if is_static else ", ".join(methods)
        response = json_response({"detail": f"this path takes only {allowed}"}, 405)
        response.headers["Allow"] = allowed
        return response

    @app.exception_handler(ClientDisconnect)
    async def ignore(_request: Request, error: ClientDisconnect) -> Response:
        release(error)
        return Response(status_code=400)


def _takes(app: FastAPI, request: Request, method: str) -> bool:
    scope = {**request.scope, "method": method}
    return any(route.matches(scope)[0] is Match.FULL for route in app.routes)
