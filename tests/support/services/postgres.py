"""A PostgreSQL server, and new databases on any server."""

import os
import pwd
import signal
import uuid
from contextlib import contextmanager

import psycopg
from sqlalchemy import make_url

from tests.support.services.programs import Program
from tests.support.services.server import HOST, Server

INITDB = Program(
    "SIDECAR_TEST_INITDB", ("initdb",), "postgresql", "usr/lib/postgresql/*/bin/initdb"
)
POSTGRES = Program(
    "SIDECAR_TEST_POSTGRES_PROGRAM",
    ("postgres",),
    "postgresql",
    "usr/lib/postgresql/*/bin/postgres",
)


class Postgres(Server):
    # SIGTERM would wait for every client to leave.
    stop_signal = signal.SIGINT

    def __init__(self):
        super().__init__()
        self.url = f"postgresql://postgres@{self.address}/postgres"

    def prepare(self):
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        self.run([INITDB.find(), "--pgdata=data", "--no-sync", *options])

    def command(self):
        return [
            POSTGRES.find(),
            "-Ddata",
            f"--listen_addresses={HOST}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            "--max_connections=300",
            # Commits still survive a crash of the server, though not one of the machine.
            "--fsync=off",
        ]

    def answers(self):
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def kill(self):
        # SIGKILL would leave the backends running. This ends them too, with no checkpoint.
        self._end(signal.SIGQUIT)


@contextmanager
def fresh_database(server_url, template_url=None):
    """The URL of a new database, empty or a copy of the template, which is dropped afterwards."""
    server = make_url(server_url).set(drivername="postgresql")
    name = f"sidecar_test_{uuid.uuid4().hex}"
    copying = f" TEMPLATE {make_url(template_url).database}" if template_url else ""
    _execute(server, f"CREATE DATABASE {name}{copying}")
    try:
        yield server.set(database=name).render_as_string(hide_password=False)
    finally:
        _execute(server, f"DROP DATABASE {name} WITH (FORCE)")


def _execute(server, statement):
    url = server.render_as_string(hide_password=False)
    with psycopg.connect(url, autocommit=True, connect_timeout=30) as connection:
        connection.execute(statement)
