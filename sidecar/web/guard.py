"""Keeps out requests that lack a token, and those that another site makes through a browser."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request, cookie_parser
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from sidecar.config.settings import Settings, split_address
from sidecar.domain.errors import SettingsError
from sidecar.web.common import client_of, json_response
from sidecar.web.credentials import (
    COOKIE,
    EVERYTHING,
    NOTHING,
    REVIEWING,
    Credentials,
    Granted,
    TooManyGuessesError,
    rights_by_token,
)
from sidecar.web.pages import sign_in_routes
from sidecar.web.pages.rendering import STATIC, wants_page
from sidecar.web.probe_routes import PROBES
from sidecar.web.rights import GRANTED

# Nobody can register these in the public DNS.
_PRIVATE_ENDINGS = (".local", ".internal", ".svc", ".home.arpa")
_READS = ("GET", "HEAD", "OPTIONS")
_FOREIGN_HOST = (
    "this sidecar has no token, so it answers only to local names: "
    "add this host to [review] allowed_hosts, or set SIDECAR_TOKEN"
)
_CROSS_SITE = "another site may link to the sidecar, but may not send requests to it"
_NO_TOKEN = "send a valid token as Authorization: Bearer TOKEN"


def is_exposed(settings: Settings) -> bool:
    """Whether other machines could use the API with no token."""
    return exposed_address(settings) == settings.listen


def exposed_address(settings: Settings) -> str | None:
    """One that other machines could use with no token."""
    addresses = () if rights_by_token(settings) else (settings.listen, settings.grpc_listen)
    return next((a for a in addresses if a and not _is_loopback(split_address(a)[0])), None)


def refuse_exposure(settings: Settings) -> None:
    if (address := exposed_address(settings)) and not settings.allow_no_token:
        harm = "read your users' questions" if address == settings.listen else "add answers"
        raise SettingsError(
            f"{address} is beyond loopback and no token is set, so anybody could {harm}: set "
            "SIDECAR_TOKEN, or pass --allow-no-token if the network is closed"
        )


class OwnNames:
    """With no token, a site that points its own name at the sidecar could read every answer."""

    def __init__(self, settings: Settings) -> None:
        public = urlsplit(settings.public_url or "").netloc
        self._names = {_name_of(public), *map(_name_of, settings.review.allowed_hosts)} - {""}
        self.on_network = is_exposed(settings)

    def __contains__(self, host: str) -> bool:
        name = _name_of(host)
        if name in self._names or _is_loopback(name):
            return True
        is_private = "." not in name or name.endswith(_PRIVATE_ENDINGS) or _is_address(name)
        return self.on_network and is_private


def _name_of(host: str) -> str:
    """A Host header without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    if name in ("127.0.0.1", "localhost") or name.endswith(".localhost"):
        return True
    return _is_address(name) and ipaddress.ip_address(name).is_loopback


class Guard:
    """Finds out what a request may do. `rights.authorise` holds that against its route."""

    def __init__(self, app: ASGIApp, settings: Settings, credentials: Credentials | None) -> None:
        self._app = app
        self._credentials = credentials
        self._has_pages = "api" in settings.roles
        self._public = urlsplit((settings.public_url or "").lower()).netloc
        self._names = OwnNames(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] not in PROBES
        refusal = self._refusal(scope) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._credentials is None and self._may_be_rebound(scope["method"], headers):
            return json_response({"detail": _FOREIGN_HOST}, 403)
        if self._is_cross_site(scope["method"], headers):
            return json_response({"detail": _CROSS_SITE}, 403)
        if self._is_open(scope["path"]):
            return None
        try:
            scope[GRANTED] = self._granted(scope, headers)
        except TooManyGuessesError as error:
            slow_down = json_response({"detail": str(error)}, 429)
            slow_down.headers["Retry-After"] = str(error.wait)
            return slow_down
        return None if scope[GRANTED] else self._challenge(Request(scope))

    def _challenge(self, request: Request) -> Response:
        if self._has_pages and wants_page(request):
            refusal = sign_in_routes.form_before(request)
        else:
            refusal = json_response({"detail": _NO_TOKEN}, 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _may_be_rebound(self, method: str, headers: Headers) -> bool:
        # A browser names its origin in every write. Exporters may use any name on their network.
        by_program = method not in _READS and "origin" not in headers
        if by_program and self._names.on_network:
            return False
        return headers.get("host", "localhost") not in self._names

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

    def _granted(self, scope: Scope, headers: Headers) -> Granted:
        if self._credentials is None:
            return EVERYTHING
        client = client_of(scope)
        cookie = cookie_parser(headers.get("cookie", "")).get(COOKIE, "")
        signed_in = REVIEWING if self._credentials.is_pass(cookie, client) else NOTHING
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return signed_in
        return signed_in | self._credentials.rights_of(token.encode("latin-1"), client)

    def _is_open(self, path: str) -> bool:
        """The sign-in form and its style."""
        is_static = path.startswith(f"{STATIC}/")
        return self._has_pages and (is_static or path in sign_in_routes.OPEN_PATHS)
