"""Keeps out requests that lack the token, and those that another site makes through a browser."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request, cookie_parser
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from sidecar.config.settings import Settings, split_address
from sidecar.web.common import json_response
from sidecar.web.credentials import COOKIE, Credentials
from sidecar.web.pages import sign_in_routes
from sidecar.web.pages.rendering import STATIC, wants_page
from sidecar.web.probe_routes import PROBES

_READS = ("GET", "HEAD", "OPTIONS")
_FOREIGN_HOST = (
    "this sidecar listens on loopback with no token, so it answers only to localhost: "
    "add this host to [review] allowed_hosts, or set SIDECAR_TOKEN"
)
_CROSS_SITE = "another site may link to the sidecar, but may not send requests to it"
_NO_TOKEN = "send the token as Authorization: Bearer TOKEN"


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, credentials: Credentials | None) -> None:
        self._app = app
        self._credentials = credentials
        self._has_pages = "api" in settings.roles
        self._public = urlsplit((settings.public_url or "").lower()).netloc
        self._hosts = {_name_of(self._public), *map(_name_of, settings.review.allowed_hosts)}
        # Otherwise a site that points its own name at 127.0.0.1 could read every answer.
        self._checks_host = not credentials and _is_loopback(split_address(settings.listen)[0])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] not in PROBES
        refusal = self._refusal(scope) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._checks_host and not self._is_own(_name_of(headers.get("host", "localhost"))):
            return json_response({"detail": _FOREIGN_HOST}, 403)
        if self._is_cross_site(scope["method"], headers):
            return json_response({"detail": _CROSS_SITE}, 403)
        if self._admits(headers) or self._is_open(scope["path"]):
            return None
        request = Request(scope)
        if self._has_pages and wants_page(request):
            refusal = sign_in_routes.form_before(request)
        else:
            refusal = json_response({"detail": _NO_TOKEN}, 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _is_own(self, name: str) -> bool:
        return name in self._hosts or _is_loopback(name)

    def _is_cross_site(self, method: str, headers: Headers) -> bool:
        """Browsers send Sec-Fetch-Site only over HTTPS and to localhost; programs send neither."""
        reads = method in _READS
        if site := headers.get("sec-fetch-site"):
            follows_link = reads and headers.get("sec-fetch-dest", "document") == "document"
            return site not in ("same-origin", "none") and not follows_link
        origin = headers.get("origin")
        if reads or origin is None:
            return False
        sender = origin.lower().partition("://")[2]
        return not sender or sender not in (headers.get("host", "").lower(), self._public)

    def _admits(self, headers: Headers) -> bool:
        if self._credentials is None:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._credentials.is_token(token.encode("latin-1")):
            return True
        return self._credentials.is_pass(cookie_parser(headers.get("cookie", "")).get(COOKIE, ""))

    def _is_open(self, path: str) -> bool:
        """The sign-in form and its style."""
        is_static = path.startswith(f"{STATIC}/")
        return self._has_pages and (is_static or path in sign_in_routes.OPEN_PATHS)


def _name_of(host: str) -> str:
    """A Host header without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


def _is_loopback(name: str) -> bool:
    if name in ("127.0.0.1", "localhost") or name.endswith(".localhost"):
        return True
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
