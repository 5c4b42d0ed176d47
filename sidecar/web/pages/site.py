"""Adds the pages to an application."""

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from sidecar.review.trends.keeping import CurrentTrends
from sidecar.web.pages import (
    calibration_routes,
    comparison_routes,
    overview_routes,
    problem_routes,
    queue_routes,
    search_routes,
    sign_in_routes,
)
from sidecar.web.pages.rendering import STATIC, STATIC_FILES, error_page, wants_page

_MODULES = (
    overview_routes,
    search_routes,
    queue_routes,
    calibration_routes,
    sign_in_routes,
    comparison_routes,
    problem_routes,
)


def install(app: FastAPI) -> None:
    app.state.trends = CurrentTrends(app.state.context)
    for module in _MODULES:
        app.include_router(module.router)
    app.mount(STATIC, StaticFiles(directory=STATIC_FILES))

    @app.exception_handler(404)
    async def not_found(request: Request, error: HTTPException) -> Response:
        if wants_page(request):
            return error_page(request, 404, "there is no page at this address")
        return await http_exception_handler(request, error)
