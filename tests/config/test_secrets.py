"""Secrets come from files, and go nowhere."""

import logging
import signal
import subprocess
import sys

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from sidecar.cli.client import Client
from sidecar.cli.logs import SecretHider
from sidecar.config.load import load_settings, settings_from
from sidecar.config.secrets import secrets_of
from sidecar.domain.errors import SettingsError, SidecarError
from sidecar.providers.backends import api_key
from tests.support.doubt import doubtful
from tests.support.services.server import free_port
from tests.support.waiting import eventually

# In every secret. They are too short for the log's formatter, so the messages alone are tested.
MARK = "h4sh"


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="secret"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def all_from_files(file_of, monkeypatch):
    """Every server that it names is a closed port."""
    closed = f"127.0.0.1:{free_port()}"
    secrets = {
        "TOKEN": f"{MARK}-a",
        "TOKENS__INGEST": f"{MARK}-b\r\n{MARK}-c",
        "DATABASE": f"postgresql://sidecar@{closed}/sidecar",
        "DATABASE_PASSWORD": f"{MARK}-d",
        "KAFKA_SECURITY__PASSWORD": f"{MARK}-e",
        "NOTIFY__WEBHOOK_URL": f"http://{closed}/{MARK}-f",
    }
    for name, secret in secrets.items():
        monkeypatch.setenv(f"SIDECAR_{name}_FILE", file_of(secret + "\n", name))
    config = f"""
        kafka = "{closed}"
        kafka_security = {{ protocol = "SASL_SSL", username = "sidecar" }}
        resample = {{ judge = "rules" }}
        [[backends]]
        model = "any"
        kind = "openai"
        base_url = "http://{closed}/v1"
        retries = 0
        api_key_file = '{file_of(f"{MARK}-g", "key")}'
    """
    monkeypatch.setenv("SIDECAR_CONFIG", file_of(config, "sidecar.toml"))


@pytest.mark.usefixtures("all_from_files")
def test_every_secret_comes_from_its_file_and_no_repr_shows_one():
    settings = load_settings()

    assert {secret[-1] for secret in secrets_of(settings) if MARK in secret} == set("abcdefg")
    assert len(settings.tokens.ingest) == 2
    assert api_key(settings.backends[0]) == f"{MARK}-g"
    assert (
        MARK not in f"{settings} {settings!r} {settings.model_dump()} {settings.model_dump_json()}"
    )


@pytest.mark.usefixtures("all_from_files")
@pytest.mark.slow
def test_the_doctor_shows_no_secret_when_everything_fails():
    result = subprocess.run([sys.executable, "-m", "sidecar", "doctor"], capture_output=True)
    assert result.stdout.count(b"failed  ") == 3
    assert MARK.encode() not in result.stdout + result.stderr


@pytest.mark.usefixtures("all_from_files")
@pytest.mark.slow
def test_the_log_shows_no_secret_when_everything_fails(tmp_path, cleanup):
    log, address = tmp_path / "log", f"127.0.0.1:{free_port()}"
    flags = ["--listen", address, "--database", f"sqlite:///{tmp_path}/a.db"]
    command = [sys.executable, "-m", "sidecar", "serve", *flags]
    process = cleanup.enter_context(subprocess.Popen(command, stderr=log.open("w")))
    cleanup.callback(process.kill)
    eventually(lambda: "listening" in log.read_text(), 120)

    Client(address).post("/v1/answers", doubtful("a"))
    for number in range(11):
        wrong = {"Authorization": f"Bearer {MARK}{number}"}
        httpx.get(f"http://{address}/", headers=wrong, timeout=60)
    awaited = ("webhook cannot be reached", "Kafka at", "wrong tokens")
    eventually(lambda: all(text in log.read_text() for text in awaited), 120)
    process.send_signal(signal.SIGTERM)
    process.wait()
    assert MARK not in log.read_text()


def test_the_log_hides_a_secret_that_a_library_quotes():
    password = "a+long%40password"
    hider = SecretHider(secrets_of(settings_from({"database": f"postgresql://u:{password}@h/d"})))
    error = ValueError("refused a+long@password")
    record = logging.LogRecord("x", 40, "", 1, "with %s", (password,), (ValueError, error, None))
    assert hider.format(record).endswith("with [secret]\nValueError: refused [secret]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(file_of, monkeypatch, encoding, ending):
    monkeypatch.setenv("SIDECAR_DATABASE_PASSWORD_FILE", file_of(f" sé{ending}".encode(encoding)))
    assert load_settings().database_password.get_secret_value() == " sé"


def test_a_secret_and_its_file_are_one_setting(file_of, monkeypatch, tmp_path):
    path = file_of("from file")
    file_of(f"token = 'from toml'\n[tokens]\nreview_file = '{path}'\ningest = ['a', 'b']", "a.toml")
    monkeypatch.setenv("SIDECAR_TOKEN_FILE", path)
    monkeypatch.setenv("SIDECAR_TOKENS__REVIEW", "1,2")
    assert secrets_of(load_settings(tmp_path / "a.toml")) == {"from file", "1", "2", "a", "b"}
    monkeypatch.setenv("SIDECAR_TOKEN", "also")
    with pytest.raises(SettingsError, match="set token or token_file, not both"):
        load_settings()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\n", "is empty"), (b"\xc3(", "text file"), (b"x" * 70_000, "too large"), (b",", "blank")],
    ids=["empty", "binary", "large", "comma"],
)
def test_a_useless_file_never_leaves_the_sidecar_open(file_of, monkeypatch, content, cause):
    monkeypatch.setenv("SIDECAR_TOKENS__REVIEW_FILE", file_of(content))
    with pytest.raises(SettingsError, match=cause):
        load_settings()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("TOKEN_FILE", MARK, "token_file names: No such file"),
        ("TOKEN_FIEL", MARK, "did you mean SIDECAR_TOKEN_FILE"),
        ("TOKEN", f"{MARK}\n{MARK}", "line break"),
        ("TOKENS__INGEST", f'["{MARK}"]', "commas"),
        ("TOKENS__INGST", MARK, "did you mean tokens.ingest"),
        ("TOKENS", MARK, "must be JSON"),
        ("DATABASE", f"postgresql://u:p@{MARK}@host/db", "%40"),
        ("KAFKA", f"user:{MARK}@host", "no user or password"),
        ("KAFKA_SECURITY__PASSWORD", MARK, "SASL_SSL"),
        ("NOTIFY__WEBHOOK_URL", f"hooks/{MARK}", "whole URL"),
    ],
)
def test_a_mistake_is_explained_without_the_value(monkeypatch, variable, value, cause):
    monkeypatch.setenv(f"SIDECAR_{variable}", value)
    with pytest.raises(SettingsError, match=cause) as raised:
        load_settings()
    assert MARK not in str(raised.value)


@pytest.mark.slow
@given(st.text(min_size=1), st.sampled_from(["u@h/d", "u@h:1/d?sslmode=require", "/d?host=/tmp"]))
def test_any_password_reaches_the_driver_unchanged(password, place):
    settings = settings_from({"database": f"postgresql://{place}", "database_password": password})
    assert make_url(settings.database.get_secret_value()).query["password"] == password


def test_a_command_never_quotes_its_token_or_a_proxys_password(monkeypatch):
    client = Client(f"http://user:{MARK}@127.0.0.1:{free_port()}")
    for token, cause in (("fine", "cannot reach"), (f"{MARK}\n{MARK}", "line break")):
        monkeypatch.setenv("SIDECAR_TOKEN", token)
        with pytest.raises(SidecarError, match=cause) as raised:
            client.get("/v1/report")
        assert MARK not in str(raised.value)
