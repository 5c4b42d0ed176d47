"""Opens Kafka clients: with TLS and SASL as the settings say, and with bounded memory."""

from sidecar.broker.batches import check_message, is_batch, messages_in
from sidecar.broker.clients import open_consumer, open_producer, security_options

__all__ = [
    "check_message",
    "is_batch",
    "messages_in",
    "open_consumer",
    "open_producer",
    "security_options",
]
