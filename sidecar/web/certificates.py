"""The server's certificate, read again when its files change."""

import logging
import ssl
from pathlib import Path
from typing import NamedTuple

from sidecar.config.access import TlsSettings
from sidecar.domain.errors import SettingsError

log = logging.getLogger(__name__)


class KeyPair(NamedTuple):
    key: bytes
    chain: bytes


class ServerCertificate:
    """`context` is for HTTP, and `pair` for gRPC. Open connections keep the one that they have."""

    def __init__(self, settings: TlsSettings) -> None:
        self._files = {"cert_file": settings.cert_file, "key_file": settings.key_file}
        self.pair = self._tried = self._read()
        self.context, self._current = self._new_context(), self._new_context()
        self.context.sni_callback = self._choose

    def refresh(self) -> None:
        """A renewal writes two files, so they may not match for a moment."""
        try:
            pair = self._read()
        except SettingsError:
            return
        if pair == self._tried:
            return
        self._tried = pair
        try:
            self._current, self.pair = self._new_context(), pair
        except SettingsError as error:
            log.warning("the old certificate stays in use: %s", error)
        else:
            log.info("a new certificate is in use")

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current

    def _read(self) -> KeyPair:
        content = {}
        for name, path in self._files.items():
            try:
                content[name] = Path(path or "").read_bytes()
            except OSError as error:
                raise SettingsError(f"cannot read [tls] {name}: {error.strerror}") from None
        return KeyPair(content["key_file"], content["cert_file"])

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(self._files["cert_file"] or "", self._files["key_file"], "")
        except OSError as error:
            raise SettingsError(
                "[tls] cert_file and key_file must be a certificate and its key, in PEM and with "
                f"no password: {error}"
            ) from None
        return context
