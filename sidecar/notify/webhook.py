"""Posts messages to a Slack-compatible webhook. Its URL is a secret: no log or error holds it."""

import logging

import httpx
import msgspec

from sidecar.domain.errors import SettingsError
from sidecar.domain.notice import Notice
from sidecar.notify.errors import DeliveryError

_ABOUT_THE_MESSAGE = (400, 413, 422)
_LONGEST_WAIT = 3600


class Webhook:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            self._url = httpx.URL(url)
        except (httpx.InvalidURL, UnicodeError):
            raise SettingsError("setting notify.webhook_url: it is not a valid URL") from None
        self._client = httpx.Client(timeout=timeout)
        # The client logs the URL of every request.
        logging.getLogger("httpx").addFilter(self._is_about_another_url)

    def post(self, text: str, fallback: str | None = None, notice: Notice | None = None) -> None:
        """`fallback` goes out if the text is refused, so that one message cannot block the rest."""
        reply = self._request(text, notice)
        if fallback and reply.status_code in _ABOUT_THE_MESSAGE:
            reply = self._request(fallback)
        if not reply.is_success:
            advice = "" if _may_pass(reply) else "; check [notify] webhook_url"
            message = f"the webhook answered {reply.status_code}{advice}"
            raise DeliveryError(message, _asked_wait(reply))

    def close(self) -> None:
        self._client.close()
        logging.getLogger("httpx").removeFilter(self._is_about_another_url)

    def _request(self, text: str, notice: Notice | None = None) -> httpx.Response:
        body = {"text": text, "unfurl_links": False, "unfurl_media": False}
        if notice:  # For programs. Slack reads the text alone.
            body["notice"] = msgspec.to_builtins(notice)
        try:
            # The reply's body is left unread: it could be endless, or repeat the URL.
            with self._client.stream("POST", self._url, json=body) as reply:
                return reply
        except httpx.HTTPError as error:
            raise DeliveryError(f"the webhook cannot be reached: {type(error).__name__}") from None

    def _is_about_another_url(self, record: logging.LogRecord) -> bool:
        return str(self._url) not in record.getMessage()


def _may_pass(reply: httpx.Response) -> bool:
    return reply.is_server_error or reply.status_code in (408, 429)


def _asked_wait(reply: httpx.Response) -> float:
    seconds = reply.headers.get("retry-after", "")
    return min(float(seconds), _LONGEST_WAIT) if seconds.isdecimal() else 0
