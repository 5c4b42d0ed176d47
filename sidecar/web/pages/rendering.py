"""Turns a template into a reply, and an error into a page."""

import hashlib
import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sidecar.domain.errors import SidecarError
from sidecar.parsing.json_values import clean_text
from sidecar.web.errors import status_of, with_retry_advice
from sidecar.web.pages import formats, links, words

log = logging.getLogger(__name__)

STATIC = "/static"
STATIC_FILES = Path(__file__).with_name("static")

# Escaping keeps traced text harmless. Should it ever fail, the policy lets nothing run or leave.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATIC_URLS = {
    file.name: f"{STATIC}/{file.name}?v={hashlib.sha256(file.read_bytes()).hexdigest()[:8]}"
    for file in STATIC_FILES.iterdir()
}

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(formats.FILTERS)
_templates.globals.update(
    static=_STATIC_URLS, link=links.link, answer_link=links.answer, words=words
)


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    state = request.app.state
    shared = {"now": state.context.clock(), "has_sign_in": state.credentials is not None}
    page = _templates.get_template(f"{template}.html").render(shared | values)
    return HTMLResponse(page, status, _HEADERS)


def error_page(request: Request, status: int, cause: str) -> Response:
    page = render(request, "error", status, code=status, cause=clean_text(cause))
    return with_retry_advice(page)


def wants_page(request: Request) -> bool:
    is_api = request.scope["path"].startswith("/v1/")
    return (
        request.method == "GET" and "text/html" in request.headers.get("accept", "") and not is_api
    )


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except SidecarError as error:
                return error_page(request, status_of(error), str(error))
            except HTTPException as error:
                return error_page(request, error.status_code, error.detail)
            except RequestValidationError as error:
                causes = (f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
                return error_page(request, 400, f"check the value of {'; '.join(causes)}")
            except Exception:
                log.exception("failed to show %s", self.path)
                return error_page(request, 500, "the sidecar's log has the details")

        # What the pages' script posts is answered in JSON, errors included.
        return handle_or_explain if "GET" in (self.methods or ()) else handle


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)
