"""Kafka and PostgreSQL behind TLS and passwords."""

import os

import psycopg

from tests.support.services.certificates import Certificates
from tests.support.services.kafka import Kafka
from tests.support.services.postgres import Postgres
from tests.support.services.server import HOST, free_port

USER = "sidecar"
KAFKA_PASSWORD = "kafka-password-7Hq2"
POSTGRES_PASSWORD = "p@ss/word: 100%&more?"

_SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
_PLAIN = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    f'user_{USER}="{KAFKA_PASSWORD}";'
)


class SecuredKafka(Kafka):
    """Beside the plain listener at `address`, `listeners` has one of each other kind."""

    def __init__(self):
        super().__init__()
        self._kinds = {"tls": "SSL", "mutual": "SSL", "sasl": "SASL_SSL", "clear": "SASL_PLAINTEXT"}
        self.listeners = {name: f"{HOST}:{free_port()}" for name in self._kinds}

    def more_listeners(self):
        return {name.upper(): (kind, self.listeners[name]) for name, kind in self._kinds.items()}

    def more_properties(self):
        self.certificates = Certificates(self.folder / "tls")
        keystore = self.folder / "keystore.pem"
        keystore.write_text("".join(path.read_text() for path in self.certificates.issue("broker")))
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificates.ca_file,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": _SCRAM,
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": _SCRAM,
            "listener.name.sasl.plain.sasl.jaas.config": _PLAIN,
            "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.clear.scram-sha-512.sasl.jaas.config": _SCRAM,
        }

    def more_format_options(self):
        user = f"[name={USER},password={KAFKA_PASSWORD}]"
        return [f"--add-scram=SCRAM-SHA-{bits}={user}" for bits in (256, 512)]


class SecuredPostgres(Postgres):
    """`USER` owns the database of that name, and gets in only over TLS with a password."""

    def prepare(self):
        super().prepare()
        self.certificates = Certificates(self.folder / "tls")
        self._certificate, self._key = self.certificates.issue("server")
        if self.account:
            os.chown(self._key, self.account["user"], self.account["group"])
        rules = f"host all postgres {HOST}/32 trust\nhostssl all {USER} {HOST}/32 scram-sha-256\n"
        (self.folder / "data" / "pg_hba.conf").write_text(rules)

    def command(self):
        tls = ["--ssl=on", f"--ssl_cert_file={self._certificate}", f"--ssl_key_file={self._key}"]
        return [*super().command(), "--password_encryption=scram-sha-256", *tls]

    def __enter__(self):
        super().__enter__()
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE USER {USER} PASSWORD '{POSTGRES_PASSWORD}'")
            connection.execute(f"CREATE DATABASE {USER} OWNER {USER}")
        return self
