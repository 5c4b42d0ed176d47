"""The one place where a Kafka client is made."""

import ssl
from contextlib import ExitStack, closing
from typing import Any

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError
from kafka.net.compat import KafkaNetClient

from sidecar.broker.batches import bound
from sidecar.config.kafka import KafkaSecuritySettings
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError, UnavailableError

# Azure drops a connection that is idle for 240 seconds, and tells neither end.
_DEFAULTS = {"connections_max_idle_ms": 180_000}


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
        _check_tls_files(security)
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
    options = _DEFAULTS | options | security_options(settings.kafka_security)
    brokers = list(settings.kafka)
    # A constructor that fails leaves its network thread running.
    with ExitStack() as unless_opened:

        def network(**configs: Any) -> Any:
            return unless_opened.enter_context(closing(KafkaNetClient(**configs)))

        try:
            client = kind(*topics, bootstrap_servers=brokers, kafka_client=network, **options)
        except KafkaError as error:
            causes = _possible_causes(settings.kafka_security)
            raise UnavailableError(f"Kafka at {','.join(brokers)} failed: {causes}") from error
        unless_opened.pop_all()
    return client


def _possible_causes(security: KafkaSecuritySettings) -> str:
    """kafka-python reports each of them as a timeout."""
    causes = [
        "it is down or cannot be reached",
        f"its listener's protocol is not {security.protocol}",
    ]
    if security.uses_tls:
        causes.append("its certificate is not trusted (ca_file) or names another host")
        causes.append("it wants a client certificate that it trusts (cert_file, key_file)")
    if security.uses_sasl:
        causes.append(f"it does not offer {security.mechanism} (mechanism)")
        causes.append(f"it refused the user {security.username} (username, password)")
    return f"either {', or '.join(causes)}; check `kafka` and [kafka_security]"


def _check_tls_files(security: KafkaSecuritySettings) -> None:
    """Loads them as kafka-python will, but with errors that name the setting."""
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


def _key_password(security: KafkaSecuritySettings) -> str:
    """Given None, OpenSSL would ask at the terminal."""
    return security.key_password.get_secret_value() if security.key_password else ""


def _unusable(setting: str, error: OSError, wanted: str) -> SettingsError:
    cause = f"there must be {wanted}" if isinstance(error, ssl.SSLError) else error.strerror
    return SettingsError(f"cannot use [kafka_security] {setting}: {cause}")
