from datetime import timedelta

import pytest

from sidecar.config.load import load_settings
from sidecar.domain.errors import SettingsError


@pytest.fixture
def toml(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "sidecar.toml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def test_flags_beat_variables_which_beat_the_file(toml, monkeypatch):
    path = toml('listen = "h:1"\nkafka_group = "file"\n[resample]\nsamples = 3\nparaphrases = 4')
    monkeypatch.setenv("SIDECAR_LISTEN", "h:2")
    monkeypatch.setenv("SIDECAR_RESAMPLE__SAMPLES", "7")
    monkeypatch.setenv("SIDECAR_KAFKA", "a:9092, b:9092")

    settings = load_settings(path, listen="h:3", database=None)

    assert (settings.listen, settings.kafka_group) == ("h:3", "file")
    assert (settings.resample.samples, settings.resample.paraphrases) == (7, 4)
    assert settings.kafka == ("a:9092", "b:9092")


def test_a_variable_can_name_the_file(toml, monkeypatch):
    monkeypatch.setenv("SIDECAR_CONFIG", str(toml('kafka_group = "named"')))
    assert load_settings().kafka_group == "named"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(toml, encoding):
    settings = load_settings(toml('[resample]\r\nmax_age = "90m"\r\n', encoding))
    assert settings.resample.max_age == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[resample]\nsampels = 3",
            "unknown setting resample.sampels; did you mean resample.samples?",
        ),
        ("[resampel]\nsamples = 3", "did you mean resample?"),
        ("audit_rate = 0.1", "did you mean flag.audit_rate?"),
        ('[tools.search]\nknd = "retrieval"', "did you mean tools.kind?"),
        ('[resample]\nmax_age = "soon"', "setting resample.max_age: write a duration"),
        ("[flag]\naudit_rate = 5", "setting flag.audit_rate: .* less than or equal to 1"),
        ('listen = "4318"', "setting listen: write HOST:PORT"),
        ('token = " "', "setting token: it is blank"),
        ("listen = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(toml, text, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(toml(text))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"cannot read .*absent\.toml: No such file"):
        load_settings(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("SIDECAR_RESAMPLE_WHEN", "SIDECAR_RESAMPLE__WHEN"),
        ("SIDECAR_TOKN", "SIDECAR_TOKEN"),
        ("SIDECAR_RESAMPLE__WEHN", r"resample\.when"),
        ("SIDECAR_BACKENDS", "must be JSON"),
    ],
)
def test_a_mistaken_variable_is_named(monkeypatch, variable, message):
    monkeypatch.setenv(variable, "never")
    with pytest.raises(SettingsError, match=message):
        load_settings()


def test_what_kubernetes_sets_for_a_service_named_sidecar_is_left_alone(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "KAFKA_PORT", "KAFKA_PORT_9092_TCP_ADDR"):
        monkeypatch.setenv(f"SIDECAR_{name}", "tcp://example:1")
    assert load_settings().kafka == ()


def test_secrets_do_not_show():
    settings = load_settings(database="postgresql://u:hunter2@h/d", token="hunter2")
    assert "hunter2" not in repr(settings)
