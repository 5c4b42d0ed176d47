"""The right that each route needs. A route that states none is denied to everybody."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from fastapi import HTTPException, Request

Right = Literal["ingest", "feedback", "review", "metrics", "admin"]
# Beside the rights: "token" is met by any valid token, and "nothing" by every request.
Need = Right | Literal["token", "nothing"]

# Where the guard leaves what a request's token or sign-in may do.
GRANTED = "sidecar.granted"

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])
_NEEDS: dict[Callable[..., Any], Need] = {}


def needs(need: Need) -> Callable[[_Endpoint], _Endpoint]:
    """Goes under the route's own decorator."""

    def state(endpoint: _Endpoint) -> _Endpoint:
        _NEEDS[endpoint] = need
        return endpoint

    return state


def need_of(endpoint: Callable[..., Any]) -> Need | None:
    return _NEEDS.get(endpoint)


async def authorise(request: Request) -> None:
    """A dependency of the whole application, so it runs before a route reads its body."""
    need = need_of(request.scope["endpoint"])
    if need is None:
        raise HTTPException(403, "this route states no right, so nobody may use it")
    if need != "nothing" and need not in request.scope.get(GRANTED, ()):
        others = "" if need == "admin" else f", or one in [tokens] {need}"
        holder = f"the token that the server has as SIDECAR_TOKEN{others}"
        raise HTTPException(403, f"this needs the {need} right: send {holder}")
