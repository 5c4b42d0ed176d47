"""Query parameters. One that a route would ignore is refused, since it was meant to narrow it."""

import difflib
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from functools import partial
from typing import Annotated, Any

from fastapi import Request
from pydantic import BeforeValidator
from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from sidecar.domain.errors import InvalidInputError

_AS_SENT = "sidecar.query"
# Pages, probes and metrics lie outside it. Links and scrapers add parameters of their own.
_API = "/v1/"
# In a URL that nobody escaped, the + before a zone arrives as a space.
_LOST_PLUS = re.compile(r"([T ]\d\d:[\d:.]+) (\d\d(:?\d\d)?)$")


class DropBlankParameters:
    """A parameter left blank, as forms and templates leave them, was not given."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if query := scope.get("query_string"):
            given = [pair for pair in query.split(b"&") if pair.partition(b"=")[2]]
            scope[_AS_SENT], scope["query_string"] = query, b"&".join(given)
        await self._app(scope, receive, send)


async def check_parameters(request: Request) -> None:
    """A dependency of the whole application, so it runs before a route changes anything."""
    query = request.scope.get(_AS_SENT)
    if not query or not request.scope["path"].startswith(_API):
        return
    declared, sent = _declared(request), QueryParams(query)
    for name in sent:
        if name not in declared:
            raise InvalidInputError(_unknown(name, declared))
        values = set(sent.getlist(name)) - {""}
        if len(values) > 1 and not _is_list(declared[name]):
            raise InvalidInputError(f"{name} is given more than once, and takes one value")
        if not values and name == "session_id":
            # A template that lost its id would show one user the answers of all.
            raise InvalidInputError(f"{name} is blank: give an id, or leave the parameter out")
    if bare := [name for name in query.decode("latin-1").split("&") if name in declared]:
        raise InvalidInputError(f"{bare[0]} has no value: write {bare[0]}=VALUE")


def _declared(request: Request) -> dict[str, Any]:
    """The schema of each query parameter, from the document that users read."""
    operations = request.app.openapi()["paths"].get(request.scope["route"].path_format, {})
    parameters = operations.get(request.method.lower(), {}).get("parameters", ())
    return {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}


def _is_list(schema: dict[str, Any]) -> bool:
    return any(option.get("type") == "array" for option in schema.get("anyOf", [schema]))


def _unknown(name: str, declared: Iterable[str]) -> str:
    name, known = name[:100], list(declared)
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    guess = f" did you mean {nearest[0]}?" if nearest else ""
    takes = f"This route takes {', '.join(known) or 'none'}."
    return f"unknown parameter {name!r}{';' if guess else '.'}{guess} {takes}"


def _moment(of_day: time, text: str) -> datetime:
    try:
        if len(text) <= len("2026-01-31"):
            return datetime.combine(date.fromisoformat(text), of_day, UTC)
        moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+\2", text))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("write a day or a time, as 2026-01-31 or 2026-01-31T09:30:00Z") from None


# A day stands for its first moment in the one, and for its last in the other.
Since = Annotated[datetime, BeforeValidator(partial(_moment, time.min))]
Until = Annotated[datetime, BeforeValidator(partial(_moment, time.max))]
