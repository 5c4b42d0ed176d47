"""TLS and a password, against a real PostgreSQL."""

from contextlib import closing

import pytest
from sqlalchemy import text

from sidecar.cli.checkup.database import check_database
from sidecar.config.load import load_settings
from sidecar.store.database import Database
from sidecar.store.schema import migrate
from tests.support.services.certificates import Certificates
from tests.support.services.secured import POSTGRES_PASSWORD, USER, SecuredPostgres


@pytest.fixture(scope="module")
def server(start_for_module):
    return start_for_module(SecuredPostgres())


@pytest.fixture
def settings(server, tmp_path, monkeypatch):
    def load(mode="verify-full", authority=None, host="127.0.0.1", password=POSTGRES_PASSWORD):
        (tmp_path / "password").write_text(password + "\n")
        monkeypatch.setenv("SIDECAR_DATABASE_PASSWORD_FILE", str(tmp_path / "password"))
        query = f"sslmode={mode}&sslrootcert={authority or server.certificates.ca_file}"
        place = f"{host}:{server.port}/{USER}?hostaddr=127.0.0.1"
        return load_settings(database=f"postgresql://{USER}@{place}&{query}")

    return load


def first_finding(settings):
    finding = check_database(settings, with_answers=False)[0].findings[0]
    assert not any(piece in finding.detail for piece in ("p@ss", "p%40ss", "more"))
    return finding


def test_a_verified_connection_is_encrypted_and_can_migrate(settings):
    with closing(Database(settings().database.get_secret_value())) as database:
        migrate(database)
        with database.read() as connection:
            assert connection.scalar(
                text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
            )
    assert first_finding(settings()).state == "ok"


def test_a_server_that_another_authority_signed_is_refused(settings, tmp_path):
    finding = first_finding(settings(authority=Certificates(tmp_path / "other").ca_file))
    assert (finding.state, "certificate verify failed" in finding.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"host": "localhost"}, 'does not match host name "localhost"'),
        ({"mode": "disable"}, "no encryption"),
        ({"password": POSTGRES_PASSWORD + "!"}, "password authentication failed"),
    ],
)
def test_other_refusals_name_their_cause_and_not_the_password(settings, change, cause):
    finding = first_finding(settings(**change))
    assert (finding.state, cause in finding.detail) == ("failed", True), finding.detail
