"""Says why a broker cannot be used. kafka-python reports nearly every cause as a timeout."""

import socket
import ssl
import struct

from sidecar.config.kafka import KafkaSecuritySettings
from sidecar.config.settings import split_address

_TIMEOUT_SECONDS = 2
# ApiVersions, which a broker answers before any SASL: length, key, version, id, no client name.
_GREETING = struct.pack(">ihhih", 10, 18, 0, 1, -1)
_TLS_ALERT = b"\x15\x03"
_PROTOCOL = "[kafka_security] protocol"
_TURNED_AWAY = (
    "it ended the TLS connection, as it does without a client certificate that it trusts; "
    "check [kafka_security] cert_file and key_file"
)


def obstacle(address: str, security: KafkaSecuritySettings, context: ssl.SSLContext | None) -> str:
    """What a greeting to the broker shows."""
    host, port = split_address(address)
    try:
        with socket.create_connection((host, port), _TIMEOUT_SECONDS) as connection:
            found = _over_tls(connection, host, context) if context else _in_the_clear(connection)
    except TimeoutError:
        return f"{address} does not answer"
    except OSError as error:
        return f"cannot reach {address} ({error.strerror})"
    if found:
        return found
    if security.uses_sasl:
        return f"it answers, but SASL did not complete; check that {_PROTOCOL} is the listener's"
    return f"it answers, but gives no metadata; if it wants SASL, set {_PROTOCOL}"


def _in_the_clear(connection: socket.socket) -> str | None:
    connection.sendall(_GREETING)
    reply = connection.recv(4)
    if reply.startswith(_TLS_ALERT):
        return f'it speaks TLS; set {_PROTOCOL} to "SSL" or "SASL_SSL"'
    return None if reply else "it closed the connection"


def _over_tls(connection: socket.socket, host: str, context: ssl.SSLContext) -> str | None:
    try:
        secured = context.wrap_socket(connection, server_hostname=host.rstrip("."))
    except ssl.SSLCertVerificationError as error:
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}); "
            "check [kafka_security] ca_file, and the broker's name in `kafka`"
        )
    except (ssl.SSLError, ConnectionError) as error:
        if "ALERT" in str(error):
            return _TURNED_AWAY
        return f"the TLS handshake failed; if it speaks plain text, check {_PROTOCOL}"
    # Under TLS 1.3, a client learns only at its first read that it was not accepted.
    with secured:
        try:
            secured.sendall(_GREETING)
            return None if secured.recv(4) else _TURNED_AWAY
        except (ssl.SSLError, ConnectionError):
            return _TURNED_AWAY
