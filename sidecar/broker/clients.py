"""The one place where a Kafka client is made."""

import ssl
from typing import Any

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, SaslAuthenticationFailedError, UnsupportedSaslMechanismError
from kafka.net.compat import KafkaNetClient

from sidecar.broker.batches import bound
from sidecar.broker.diagnosis import obstacle
from sidecar.config.kafka import KafkaSecuritySettings
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError, UnavailableError


def open_consumer(settings: Settings, *topics: str, **options: Any) -> Any:
    """Pass what it fetches through `check_message`."""
    consumer = _open(KafkaConsumer, settings, *topics, **options)
    bound(consumer, settings.ingest.max_body_bytes)
    return consumer


def open_producer(settings: Settings, **options: Any) -> Any:
    return _open(KafkaProducer, settings, **options)


def security_options(security: KafkaSecuritySettings) -> dict[str, Any]:
    """For any kafka-python client. It reads the files at each connection, so renewals count."""
    options: dict[str, Any] = {"security_protocol": security.protocol}
    if security.uses_tls:
        _tls_context(security)
        options |= {
            "ssl_cafile": security.ca_file,
            "ssl_certfile": security.cert_file,
            "ssl_keyfile": security.key_file,
            "ssl_password": _key_password(security),
        }
    if security.password:
        options |= {
            "sasl_mechanism": security.mechanism,
            "sasl_plain_username": security.username,
            "sasl_plain_password": security.password.get_secret_value(),
        }
    return options


def _open(kind: Any, settings: Settings, *topics: str, **options: Any) -> Any:
    options |= security_options(settings.kafka_security)
    attempt = _Attempt()
    brokers = list(settings.kafka)
    try:
        return kind(*topics, bootstrap_servers=brokers, kafka_client=attempt.network, **options)
    except KafkaError as error:
        attempt.abandon()
        cause = _cause(attempt.failure, settings)
        raise UnavailableError(f"Kafka at {','.join(brokers)} failed: {cause}") from error


class _Attempt:
    """A constructor that fails says only that it timed out, and leaves its thread running."""

    def __init__(self) -> None:
        self.failure: Exception | None = None
        self._network: Any = None

    def network(self, **configs: Any) -> Any:
        self._network = KafkaNetClient(**configs)
        manager = self._network._manager
        connect, build = manager.get_connection, manager._build_transport

        def watched(*arguments: Any, **options: Any) -> Any:
            connection = connect(*arguments, **options)
            if not manager.bootstrapped:
                connection.init_future.add_errback(self._note)
            return connection

        async def built(*arguments: Any, **options: Any) -> Any:
            transport = await build(*arguments, **options)
            if not manager.bootstrapped:
                _keep_last_reply(transport)
            return transport

        manager.get_connection, manager._build_transport = watched, built
        return self._network

    def abandon(self) -> None:
        if self._network:
            self._network.close()

    def _note(self, failure: Exception) -> None:
        if isinstance(failure, SaslAuthenticationFailedError | UnsupportedSaslMechanismError):
            self.failure = failure


def _keep_last_reply(transport: Any) -> None:
    """A broker refuses a login and hangs up; kafka-python drops a reply read with the hang-up."""
    receive = transport._sock_recv

    def reply_first() -> tuple[bytes, Exception | None]:
        data, error = receive()
        return data, None if data else error  # The next read meets the closed socket again.

    transport._sock_recv = reply_first


def _cause(failure: Exception | None, settings: Settings) -> str:
    security = settings.kafka_security
    if isinstance(failure, UnsupportedSaslMechanismError):
        return f"it does not offer {security.mechanism}; check [kafka_security] mechanism"
    if failure:
        return (
            f"it refused the user {security.username} ({security.mechanism}); "
            "check [kafka_security] username, password and mechanism"
        )
    context = _tls_context(security) if security.uses_tls else None
    return obstacle(settings.kafka[0], security, context)


def _tls_context(security: KafkaSecuritySettings) -> ssl.SSLContext:
    """As kafka-python builds it, but with errors that name the setting."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if security.ca_file:
            context.load_verify_locations(security.ca_file)
        else:
            context.load_default_certs()
    except OSError as error:
        raise _unusable("ca_file", error, "a certificate in PEM") from None
    try:
        if security.cert_file:
            context.load_cert_chain(security.cert_file, security.key_file, _key_password(security))
    except OSError as error:
        wanted = "a certificate and its key in PEM, with key_password if the key is encrypted"
        raise _unusable("cert_file and key_file", error, wanted) from None
    return context


def _key_password(security: KafkaSecuritySettings) -> str:
    """Given None, OpenSSL would ask at the terminal."""
    return security.key_password.get_secret_value() if security.key_password else ""


def _unusable(setting: str, error: OSError, wanted: str) -> SettingsError:
    cause = f"there must be {wanted}" if isinstance(error, ssl.SSLError) else error.strerror
    return SettingsError(f"cannot use [kafka_security] {setting}: {cause}")
