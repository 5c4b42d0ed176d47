"""Where notifications go: a Kafka topic, and a Slack-compatible webhook."""

import logging
from collections.abc import Sequence
from typing import Any

import httpx
import msgspec
from kafka.errors import KafkaError

from sidecar.broker import open_producer
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.domain.notice import Notice
from sidecar.platforms.client import asked_wait

_ABOUT_THE_MESSAGE = (400, 413, 422)


class DeliveryError(UnavailableError):
    """Its message is fit for the log. `wait` is the receiver's Retry-After, in seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Topic:
    """Takes notifications as JSON, keyed by the answer's id."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._brokers, self._name = settings.kafka, settings.topics.flagged
        self._timeout = settings.notify.timeout.total_seconds()
        self._producer: Any = None

    def send(self, notices: Sequence[Notice]) -> None:
        """Returns once the in-sync replicas have every message."""
        try:
            self._producer = self._producer or self._connect()
            sent = [
                self._producer.send(self._name, msgspec.json.encode(notice), notice.id.encode())
                for notice in notices
            ]
            self._producer.flush(2 * self._timeout)
            for future in sent:
                future.get(self._timeout)
        except UnavailableError as error:
            raise DeliveryError(f"cannot write to the topic {self._name}: {error}") from error
        except KafkaError as error:
            raise DeliveryError(
                f"cannot write to the topic {self._name} ({type(error).__name__}); check that "
                f"Kafka at {','.join(self._brokers)} is up and that the topic exists"
            ) from error

    def close(self) -> None:
        if self._producer:
            self._producer.close(self._timeout)

    def _connect(self) -> Any:
        timeout_ms = int(self._timeout * 1000)
        return open_producer(
            self._settings,
            client_id="sidecar",
            acks="all",
            # The outbox retries, and may repeat a message in any case.
            enable_idempotence=False,
            linger_ms=10,
            batch_size=2**18,
            max_request_size=1_000_000,  # Event Hubs hangs up on the default of 1 MiB.
            bootstrap_timeout_ms=timeout_ms,
            max_block_ms=timeout_ms,
            request_timeout_ms=timeout_ms,
            delivery_timeout_ms=timeout_ms + 100,
            reconnect_backoff_max_ms=2000,
        )


class Webhook:
    """Its URL is a secret: no log or error holds it."""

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
            raise DeliveryError(message, asked_wait(reply))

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
