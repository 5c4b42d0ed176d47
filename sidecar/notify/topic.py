"""Writes notifications to Kafka as JSON, keyed by the answer's id."""

from collections.abc import Sequence
from typing import Any

import msgspec
from kafka.errors import KafkaError

from sidecar.broker import open_producer
from sidecar.config.settings import Settings
from sidecar.domain.errors import UnavailableError
from sidecar.domain.notice import Notice
from sidecar.notify.errors import DeliveryError


class Topic:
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
