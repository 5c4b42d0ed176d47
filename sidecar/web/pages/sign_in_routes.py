"""Trades the token for a cookie."""

import re
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from sidecar.domain.errors import TooLargeError
from sidecar.web.common import ContextParameter, client_of
from sidecar.web.credentials import COOKIE, Credentials, TooManyGuessesError
from sidecar.web.pages.queue_routes import DESK_COOKIE
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

PATH = "/sign-in"
OPEN_PATHS = (PATH, "/sign-out")

# Anybody may post the form, so it gets far less room than a batch of traces.
_MAX_FORM = 32_768
# A path on this site. Browsers read a backslash as a slash, and drop tabs and line breaks.
_LOCAL = re.compile(r"/(?![/\\])[!-~]*")

router = page_router()


def form_before(request: Request) -> Response:
    """The form, in place of the page that was asked for; it leads on to that page."""
    path, query = request.scope["raw_path"], request.scope["query_string"]
    wanted = (path + b"?" + query if query else path).decode("latin-1")
    return render(request, "sign_in", 401, next=wanted, refusal=None)


@router.get(PATH)
@needs("nothing")
def show_form(request: Request) -> Response:
    if request.app.state.credentials is None:
        return RedirectResponse("/", 303)
    return render(request, "sign_in", next="/", refusal=None)


@router.post(PATH)
@needs("nothing")
async def sign_in(request: Request, context: ContextParameter) -> Response:
    form = await _read_form(request)
    wanted = form.get("next", "")
    reply = RedirectResponse(wanted if _LOCAL.fullmatch(wanted) else "/", 303)
    credentials: Credentials | None = request.app.state.credentials
    if credentials is None:
        return reply
    token = form.get("token", "").encode()
    if refusal := _refusal(request, credentials, token, wanted):
        return refusal
    lasts = context.settings.review.sign_in_for
    reply.set_cookie(
        COOKIE,
        credentials.issue_pass(token, context.clock() + lasts),
        max_age=int(lasts.total_seconds()),
        httponly=True,
        # Strict would ask for the token again at every link from a chat or a dashboard.
        samesite="lax",
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
    )
    return reply


@router.post("/sign-out")
@needs("nothing")
def sign_out() -> Response:
    reply = RedirectResponse(PATH, 303)
    for name in (COOKIE, DESK_COOKIE):
        reply.delete_cookie(name)
    return reply


def _refusal(
    request: Request, credentials: Credentials, token: bytes, wanted: str
) -> Response | None:
    def form(status: int, refusal: str) -> Response:
        return render(request, "sign_in", status, next=wanted, refusal=refusal)

    try:
        granted = credentials.rights_of(token, client_of(request.scope))
    except TooManyGuessesError as error:
        reply = form(429, f"Too many wrong tokens. Try again in {error.wait} s.")
        reply.headers["Retry-After"] = str(error.wait)
        return reply
    if not granted:
        return form(401, "That is not the token.")
    return None if "review" in granted else form(403, "That token has no right to review.")


async def _read_form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM:
            raise TooLargeError(f"the form is larger than {_MAX_FORM} bytes")
    return dict(parse_qsl(body.decode(errors="replace")))
