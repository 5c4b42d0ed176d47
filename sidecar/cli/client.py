"""Calls a running sidecar."""

import os
from typing import Annotated, Any

import typer

from sidecar.domain.errors import InvalidInputError, SidecarError, UnavailableError

DEFAULT_URL = "http://127.0.0.1:4318"

UrlOption = Annotated[
    str, typer.Option("--url", envvar="SIDECAR_URL", help="Where the sidecar listens.")
]


class Client:
    """Sends the token in `SIDECAR_TOKEN`. A refusal raises an error with the sidecar's reason."""

    def __init__(self, url: str = DEFAULT_URL) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")

    def get(self, path: str, **params: Any) -> Any:
        given = {name: value for name, value in params.items() if value is not None}
        return self._call("GET", path, params=given)

    def post(self, path: str, json: Any) -> Any:
        return self._call("POST", path, json=json)

    def _call(self, method: str, path: str, **content: Any) -> Any:
        import httpx

        token = os.environ.get("SIDECAR_TOKEN", "").strip()
        headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        try:
            reply = httpx.request(method, self._url + path, headers=headers, timeout=120, **content)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(
                f"cannot reach a sidecar at {self._url} ({error}): start `sidecar serve`, "
                "or pass --url"
            ) from None
        try:
            body = reply.json()
        except ValueError:
            raise SidecarError(
                f"{self._url} answered {reply.status_code} without JSON: is it a sidecar?"
            ) from None
        if reply.is_success:
            return body
        reason = body.get("detail", body) if isinstance(body, dict) else body
        failure = UnavailableError if reply.is_server_error else InvalidInputError
        raise failure(f"the sidecar answered {reply.status_code}: {reason}")
