"""Calls a running sidecar."""

import os
import re
from typing import Annotated, Any

import typer

from sidecar.config.secret_files import read_secret
from sidecar.domain.errors import InvalidInputError, SettingsError, SidecarError, UnavailableError

DEFAULT_URL = "http://127.0.0.1:4318"

UrlOption = Annotated[
    str, typer.Option("--url", envvar="SIDECAR_URL", help="Where the sidecar listens.")
]


class Client:
    """A refusal raises an error with the sidecar's reason."""

    def __init__(self, url: str = DEFAULT_URL) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._shown = re.sub(r"://[^/]*@", "://", self._url)

    def get(self, path: str, **params: Any) -> Any:
        given = {name: value for name, value in params.items() if value is not None}
        return self._call("GET", path, params=given)

    def post(self, path: str, json: Any) -> Any:
        return self._call("POST", path, json=json)

    def _call(self, method: str, path: str, **content: Any) -> Any:
        import httpx

        token = _token()
        headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        try:
            reply = httpx.request(method, self._url + path, headers=headers, timeout=120, **content)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(
                f"cannot reach a sidecar at {self._shown} ({error}): start `sidecar serve`, "
                "or pass --url"
            ) from None
        try:
            body = reply.json()
        except ValueError:
            raise SidecarError(
                f"{self._shown} answered {reply.status_code} without JSON: is it a sidecar?"
            ) from None
        if reply.is_success:
            return body
        reason = body.get("detail", body) if isinstance(body, dict) else body
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            reason = "set SIDECAR_TOKEN or SIDECAR_TOKEN_FILE to a token that it accepts"
        failure = UnavailableError if reply.is_server_error else InvalidInputError
        raise failure(f"the sidecar answered {reply.status_code}: {reason}")


def _token() -> str:
    token, path = os.environ.get("SIDECAR_TOKEN", ""), os.environ.get("SIDECAR_TOKEN_FILE")
    if path and not token:
        token = read_secret(path, "SIDECAR_TOKEN_FILE")
    # httpx's own error would quote it.
    if not token.strip().isprintable():
        raise SettingsError("the token holds a line break; a command sends one token")
    return token.strip()
