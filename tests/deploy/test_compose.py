import re
import shutil
import stat
import subprocess
import tomllib
from pathlib import Path

import psycopg
import pytest
import yaml

from sidecar.config.load import load_settings
from sidecar.config.settings import Settings
from tests.support.compose import FOLDER, Stack, mounts, new_secrets, resolve, services_of
from tests.support.containers import ROOT, output_of
from tests.support.sending import export_over_grpc
from tests.support.services.collector import DISTRIBUTION
from tests.support.waiting import eventually

pytestmark = pytest.mark.server

COMMON = {
    *("postgres", "migrate", "kafka", "topics", "collector", "app"),
    *("prometheus", "alertmanager", "grafana", "grafana-role"),
}


@pytest.fixture(scope="module")
def env_file(tmp_path_factory):
    return new_secrets(tmp_path_factory.mktemp("compose"))


@pytest.fixture(scope="module")
def services(env_file):
    return services_of(env_file, "--profile", "*")


def test_each_profile_has_its_own_sidecar(env_file):
    assert services_of(env_file).keys() == COMMON | {"sidecar"}
    assert services_of(env_file, "--profile", "gpu").keys() == COMMON | {"gpu-api", "gpu-worker"}


def test_secrets_are_random_private_and_kept(env_file, tmp_path):
    first = env_file.read_text()
    secrets = re.findall(r"=(\w{48})$", first + new_secrets(tmp_path).read_text(), re.MULTILINE)
    assert len(set(secrets)) == 12
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600
    assert new_secrets(env_file.parent).read_text() == first


def test_no_secret_has_a_default(env_file, services, tmp_path):
    (tmp_path / "empty").touch()
    refused = resolve(tmp_path / "empty")
    assert refused.returncode
    assert "run ./init.sh first" in refused.stderr
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            if re.search("PASSWORD|TOKEN", name):
                assert f"={value}\n" in env_file.read_text()


def test_ports_are_on_loopback_mounts_exist_and_images_are_pinned(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    for service in services.values():
        assert all(Path(source).exists() for source in mounts(service).values())
        if "build" in service:
            assert f" AS {service['build']['target']}\n" in dockerfile
        else:
            assert re.search(r":v?\d", service["image"])
    assert services["collector"]["image"].endswith(f":{DISTRIBUTION['version']}")


def test_the_topics_are_those_of_the_sidecar_and_the_collector(services):
    created = re.search(r"for topic in (.*);", services["topics"]["command"][-1])[1].split()
    topics = Settings().topics
    assert set(created) == set(topics.model_dump().values())
    exporter = yaml.safe_load((ROOT / "deploy/collector/config.yaml").read_text())["exporters"]
    written = [exporter["kafka"][signal]["topic"] for signal in ("traces", "logs")]
    assert written == [topics.spans, topics.logs]


def test_grafana_gets_every_variable_and_file_that_it_is_provisioned_with(services):
    grafana = services["grafana"]
    sources = (ROOT / "grafana/provisioning/datasources/sidecar.yml").read_text()
    assert set(re.findall(r"\$([A-Z_]+)", sources)) <= grafana["environment"].keys()
    providers = yaml.safe_load((ROOT / "grafana/provisioning/dashboards/sidecar.yml").read_text())
    boards = Path(mounts(grafana)[providers["providers"][0]["options"]["path"]])
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (boards / home.name).is_file()


def test_prometheus_accepts_its_files_and_looks_for_every_replica(services, promtool, tmp_path):
    for inside, source in mounts(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(inside).name)
    output_of(promtool, "check", "config", "--lint-fatal", tmp_path / "prometheus.yml")
    [job] = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    [search] = job["dns_sd_configs"]
    for replica in (services[name] for name in ("sidecar", "gpu-api", "gpu-worker")):
        assert search["names"][0] in replica["networks"]["default"]["aliases"]
        assert replica["environment"]["SIDECAR_METRICS_LISTEN"] == f"0.0.0.0:{search['port']}"


def test_the_settings_files_load_and_so_does_the_backend_in_a_comment():
    assert load_settings(FOLDER / "settings/gpu.toml").backends[0].device == "cuda"
    assert not load_settings(FOLDER / "settings/cpu.toml").backends
    commented = (FOLDER / "settings/cpu.toml").read_text().partition("#\n")[2]
    assert Settings(**tomllib.loads(commented.replace("# ", ""))).backends[0].api_key_env


def test_the_services_commands_score_the_apps_answers(env_file, own_postgres, start_for_test):
    """With no Collector or Kafka between them: collector_run.py has those."""
    stack = Stack(env_file, start_for_test)
    stack.set_up_database(own_postgres)
    stack.role_maker.run_to_its_end()  # Every `up` runs it again.
    sidecar = stack.start_sidecar(SIDECAR_KAFKA="")
    health = sidecar.command(stack.services["sidecar"]["healthcheck"]["test"][1:])
    output_of(*health)
    assert export_over_grpc(sidecar.url(4317), b"", stack.token) == b""

    stack.run_app(
        20,
        OTEL_EXPORTER_OTLP_ENDPOINT="http://api:4318",
        OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Bearer%20{stack.token}",
    )

    def labelled():
        answers = sidecar.request("GET", 4318, "/v1/answers", stack.token).json()["answers"]
        assert [each["label"] is not None for each in answers] == [True] * 20
        return answers

    answers = eventually(labelled)
    assert all(each["scores"]["sta_p"] is not None for each in answers)
    apps_token = stack.services["app"]["environment"]["SIDECAR_TOKEN"]
    assert sidecar.request("GET", 4318, "/v1/answers", apps_token).status_code == 403

    grafana = stack.services["grafana"]["environment"]
    url = "postgresql://sidecar_grafana:{POSTGRES_PASSWORD}@{POSTGRES_ADDRESS}/{POSTGRES_DATABASE}"
    with psycopg.connect(sidecar.here(url.format(**grafana))) as connection:
        shown = {row[0] for row in connection.execute("SELECT id FROM flagged_answers")}
        assert shown == {each["id"] for each in answers if each["flagged"]}
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("SELECT * FROM answers")

    own_postgres.stop()
    assert subprocess.run(health, capture_output=True).returncode
