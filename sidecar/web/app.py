"""Builds the HTTP applications from the routes of the roles that a process has."""

from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response

from sidecar.answers.context import Context
from sidecar.config.settings import Role
from sidecar.web import (
    answer_routes,
    calibration_routes,
    compare_routes,
    conversation_routes,
    dead_letter_routes,
    erasure_routes,
    errors,
    export_routes,
    feedback_routes,
    otlp_routes,
    probe_routes,
    record_routes,
    resample_routes,
    schemas,
    signal_routes,
)
from sidecar.web.common import json_response
from sidecar.web.credentials import Credentials, rights_by_token
from sidecar.web.guard import Guard, refuse_exposure
from sidecar.web.inflight_bytes import InflightBytes
from sidecar.web.otlp_metrics import MetricsSenders
from sidecar.web.pages import site
from sidecar.web.parameters import DropBlankParameters, check_parameters
from sidecar.web.probe_routes import Problems, require_database
from sidecar.web.rights import authorise, needs

_INGEST = [record_routes.router, otlp_routes.router, feedback_routes.router, signal_routes.router]
_ROUTERS: dict[Role, list[APIRouter]] = {
    "ingest": _INGEST,
    "api": [
        *_INGEST,
        answer_routes.router,
        conversation_routes.router,
        resample_routes.router,
        erasure_routes.router,
        calibration_routes.router,
        compare_routes.router,
        export_routes.router,
        dead_letter_routes.router,
    ],
    "worker": [],
}


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return self._document

    @cached_property
    def _document(self) -> dict[str, Any]:
        document = super().openapi()
        # These replace FastAPI's own shapes of a 422, which `errors` does not send.
        document.setdefault("components", {})["schemas"] = schemas.components()
        for operations in document["paths"].values():
            for operation in operations.values():
                operation["responses"].pop("422", None)
                operation["responses"].setdefault("default", schemas.REFUSAL)
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document


def create_app(context: Context, problems: Problems = list) -> FastAPI:
    settings = context.settings
    refuse_exposure(settings)
    routers = {id(router): router for role in settings.roles for router in _ROUTERS[role]}
    checks = [Depends(authorise), Depends(check_parameters), Depends(require_database)]
    app = _application(context, problems, routers.values(), dependencies=checks)
    app.add_api_route("/openapi.json", _describe, include_in_schema=False)
    if "api" in settings.roles:
        site.install(app)
    app.state.metrics_senders = MetricsSenders()
    rights = rights_by_token(settings)
    app.state.credentials = Credentials(rights, context.clock) if rights else None
    app.add_middleware(InflightBytes, allowance=context.in_flight.bodies)
    app.add_middleware(Guard, settings=settings, credentials=app.state.credentials)
    return app


def create_metrics_app(context: Context, problems: Problems) -> FastAPI:
    return _application(context, problems, [])


@needs("token")
def _describe(request: Request) -> Response:
    return json_response(request.app.openapi())


def _application(
    context: Context, problems: Problems, routers: Iterable[APIRouter], **options: Any
) -> FastAPI:
    # FastAPI's own documentation routes can state no right, and load scripts from outside.
    app = _Application(
        title="LLM uncertainty sidecar",
        version=version("llm-uncertainty-sidecar"),
        openapi_url=None,
        **options,
    )
    app.state.context, app.state.problems = context, problems
    errors.install(app)
    app.add_middleware(DropBlankParameters)
    for router in (probe_routes.router, *routers):
        app.include_router(router)
    return app
