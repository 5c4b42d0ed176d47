"""Calls a tracing platform over HTTP, and words its refusals."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import httpx

from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.parsing.json_values import load_json

_LONGEST_WAIT = 3600
_LONGEST_DETAIL = 20_000

# Makes a request, and may make it again if it fails.
Attempts = Callable[[Callable[[], Any]], Any]


class PlatformError(UnavailableError):
    """Its message holds no key. `detail` is the reply's text, which may repeat what was sent."""

    def __init__(self, message: str, status: int = 0, wait: float = 0, detail: str = "") -> None:
        super().__init__(message)
        self.status, self.wait, self.detail = status, wait, detail

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500

    @property
    def is_about_the_content(self) -> bool:
        return self.status in (400, 413, 422)


class PlatformClient:
    """`advice` says what to check after each status. It follows no redirect."""

    def __init__(
        self,
        name: str,
        url: str,
        headers: Mapping[str, str],
        timeout: float,
        advice: Mapping[int, str],
    ) -> None:
        self._name, self._url, self._advice = f"{name} at {url}", url, advice
        encoded = {key.encode(): value.encode() for key, value in headers.items()}
        self._client = httpx.Client(headers=encoded, timeout=timeout)

    def close(self) -> None:
        self._client.close()

    def request(self, method: str, path: str, **content: Any) -> httpx.Response:
        try:
            reply = self._client.request(method, self._url + path, **content)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise PlatformError(f"{self._name} cannot be reached: {cause}") from None
        if reply.is_success:
            return reply
        status = reply.status_code
        advice = self._advice.get({403: 401}.get(status, 404 if reply.is_redirect else status))
        raise PlatformError(
            f"{self._name} answered {status} {reply.reason_phrase}".strip()
            + (f"; {advice}" if advice else ""),
            status,
            asked_wait(reply),
            reply.text[:_LONGEST_DETAIL],
        )

    def json(self, method: str, path: str, **content: Any) -> dict[str, Any]:
        try:
            body = load_json(self.request(method, path, **content).content)
        except InvalidInputError:
            body = None
        if not isinstance(body, dict):
            raise self._not_the_api()
        return body

    def pages(
        self, path: str, params: Mapping[str, Any], attempts: Attempts
    ) -> Iterator[list[Any]]:
        """A page may be empty and still have a successor."""
        query = dict(params)
        while True:
            page = attempts(lambda: self.json("GET", path, params=query))
            if not isinstance(page.get("data"), list):
                raise self._not_the_api()
            yield page["data"]
            cursor = page.get("next_cursor") or (page.get("meta") or {}).get("cursor")
            if not cursor:
                return
            if cursor == query.get("cursor"):
                raise PlatformError(f"{self._name} gives the same page again and again", 200)
            query["cursor"] = cursor

    def _not_the_api(self) -> PlatformError:
        return PlatformError(f"{self._name} did not answer as its API does; check the URL", 200)


def asked_wait(reply: httpx.Response) -> float:
    seconds = reply.headers.get("retry-after", "")
    return min(float(seconds), _LONGEST_WAIT) if seconds.isdecimal() else 0
