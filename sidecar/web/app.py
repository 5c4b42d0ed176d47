"""Builds the HTTP applications from the routes of the roles that a process has."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI

from sidecar.config.settings import Role
from sidecar.pipeline.context import Context
from sidecar.web import (
    answer_routes,
    calibration_routes,
    errors,
    export_routes,
    feedback_routes,
    otlp_routes,
    probe_routes,
    record_routes,
    resample_routes,
    schemas,
)
from sidecar.web.blanks import DropBlankParameters
from sidecar.web.credentials import Credentials
from sidecar.web.guard import Guard
from sidecar.web.pages import site
from sidecar.web.probe_routes import Problems

_INGEST = [record_routes.router, otlp_routes.router, feedback_routes.router]
_ROUTERS: dict[Role, list[APIRouter]] = {
    "ingest": _INGEST,
    "api": [
        *_INGEST,
        answer_routes.router,
        resample_routes.router,
        calibration_routes.router,
        export_routes.router,
    ],
    "worker": [],
}


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document.setdefault("components", {}).setdefault("schemas", {}).update(schemas.components())
        return document


def create_app(context: Context, problems: Problems = list) -> FastAPI:
    settings = context.settings
    routers = {id(router): router for role in settings.roles for router in _ROUTERS[role]}
    app = _application(context, problems, routers.values())
    if "api" in settings.roles:
        site.install(app)
    token = settings.token.get_secret_value() if settings.token else None
    app.state.credentials = Credentials(token, context.clock) if token else None
    app.add_middleware(Guard, settings=settings, credentials=app.state.credentials)
    return app


def create_metrics_app(context: Context, problems: Problems) -> FastAPI:
    return _application(context, problems, [])


def _application(context: Context, problems: Problems, routers: Iterable[APIRouter]) -> FastAPI:
    # FastAPI's own documentation pages load scripts from outside.
    app = _Application(
        title="LLM uncertainty sidecar",
        version=version("llm-uncertainty-sidecar"),
        docs_url=None,
        redoc_url=None,
    )
    app.state.context, app.state.problems = context, problems
    errors.install(app)
    app.add_middleware(DropBlankParameters)
    for router in (probe_routes.router, *routers):
        app.include_router(router)
    return app
