import base64
import json
import ssl
import subprocess
import tomllib
from importlib.metadata import version

import httpx
import pytest
import yaml

from sidecar.config.settings import Settings
from tests.support.containers import ROOT
from tests.support.doubt import doubtful
from tests.support.kubernetes import (
    CHART,
    POD_ADDRESS,
    PodContainer,
    helm,
    pod_of,
    render,
    service_links,
)
from tests.support.otlp import as_protobuf, classifier_trace
from tests.support.sending import export_over_grpc
from tests.support.services.certificates import Certificates
from tests.support.services.kafka import unique_name
from tests.support.services.prometheus import Prometheus
from tests.support.services.server import HOST
from tests.support.waiting import eventually

pytestmark = pytest.mark.server

ROLES = ("ingest", "api", "worker")
GPU = ("--values", CHART / "values-gpu.yaml")
ON = {"enabled": True}
EVERYTHING = {
    "secret": {"values": {"database": "postgresql://db/sidecar", "token": "s3cret"}},
    "kafka": ["a:9092", "b:9092"],
    "publicUrl": "https://sidecar.example.com",
    "ingress": ON | {"host": "sidecar.example.com", "className": "nginx", "tlsSecret": "tls"},
    "image": {"pullSecrets": ["registry"]},
    "env": [{"name": "TZ", "value": "UTC"}],
    "nodeSelector": {"pool": "general"},
    "worker": {"modelClaim": "models", "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}]},
    "serviceMonitor": ON | {"labels": {"release": "monitoring"}},
    "prometheusRule": ON | {"labels": {"release": "monitoring"}},
    "dashboards": ON,
}


@pytest.fixture(scope="module")
def everything():
    return render(*GPU, **EVERYTHING)


def workloads(objects):
    return [each for (kind, _), each in objects.items() if kind in ("Deployment", "Job")]


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_chart_passes_lint(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"ingest": {"replica": 3}}, "replica"),
        ({"kafka": ["no-port"]}, "kafka"),
        ({"ingress": ON}, "ingress.host"),
        ({"secret": {"settings": ["token"]}}, "must list database"),
        ({"secret": {"values": {"database": "postgresql://db/x"}}}, "lacks token"),
    ],
)
def test_wrong_values_are_refused_by_name(values, cause):
    done = helm("template", CHART, values=values)
    assert done.returncode
    assert cause in done.stderr


def test_the_packaged_chart_holds_the_one_source_of_rules_and_dashboards(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    package = tmp_path / f"{CHART.name}-{version('llm-uncertainty-sidecar')}.tgz"
    objects = render(chart=package, **EVERYTHING)
    rules = yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())
    assert objects["PrometheusRule", "sidecar-rules"]["spec"] == rules
    shipped = objects["ConfigMap", "sidecar-dashboards"]["data"]
    assert {name: json.loads(text) for name, text in shipped.items()} == {
        path.name: json.loads(path.read_text()) for path in ROOT.glob("grafana/dashboards/*.json")
    }


def test_every_pod_is_hardened_and_holds_no_secret(everything):
    assert len(workloads(everything)) == 4
    for pod in map(pod_of, workloads(everything)):
        [container] = pod["containers"]
        assert not pod["automountServiceAccountToken"]
        assert not pod["enableServiceLinks"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["resources"]["limits"]["memory"]
    assert "s3cret" not in json.dumps(list(everything.values()))


def test_only_workers_take_the_cuda_image_and_a_gpu(everything):
    for workload in workloads(everything):
        pod, is_worker = pod_of(workload), workload["metadata"]["name"] == "sidecar-worker"
        [container] = pod["containers"]
        tag = version("llm-uncertainty-sidecar") + "-cuda" * is_worker
        assert container["image"] == f"llm-uncertainty-sidecar:{tag}"
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) == is_worker
        assert ("tolerations" in pod, pod["nodeSelector"]) == (is_worker, {"pool": "general"})
    config = everything["ConfigMap", "sidecar-config"]["data"]["sidecar.toml"]
    assert Settings(**tomllib.loads(config)).backends[0].device == "cuda"


def test_each_service_selects_its_pods_and_the_monitor_its_service(everything):
    def selected(selector, kind, labels_of):
        found = [each for (its_kind, _), each in everything.items() if its_kind == kind]
        matching = [each for each in found if selector.items() <= labels_of(each).items()]
        return {each["metadata"]["name"].removeprefix("sidecar-") for each in matching}

    def pod_labels(deployment):
        return deployment["spec"]["template"]["metadata"]["labels"]

    for name, roles in {"ingest": {"ingest"}, "api": {"api"}, "metrics": set(ROLES)}.items():
        selector = everything["Service", f"sidecar-{name}"]["spec"]["selector"]
        assert selected(selector, "Deployment", pod_labels) == roles
    monitor = everything["ServiceMonitor", "sidecar-metrics"]
    wanted = monitor["spec"]["selector"]["matchLabels"]
    assert selected(wanted, "Service", lambda each: each["metadata"]["labels"]) == {"metrics"}
    assert monitor["metadata"]["labels"]["release"] == "monitoring"


def test_the_longest_release_name_gives_valid_names():
    assert max(len(name) for _, name in render(release="a" * 53, **EVERYTHING)) <= 63


def test_new_settings_replace_the_pods():
    old, new = (render(config=text)["Deployment", "sidecar-api"] for text in ("", "[flag]"))
    assert old["spec"]["template"] != new["spec"]["template"]


def migration_of(objects, folder):
    """It runs before the release's other objects exist."""
    hooks = {key: each for key, each in objects.items() if "annotations" in each["metadata"]}
    return PodContainer(pod_of(objects["Job", "sidecar-migration"]), hooks, folder)


@pytest.mark.parametrize(
    ("key", "status", "said"), [("username", 0, "is at schema"), ("user", 1, "did you mean")]
)
def test_the_migration_reads_the_same_settings_as_the_pods(key, status, said, tmp_path):
    """A password in the Secret is valid only with the protocol in `config`."""
    secrets = {"database": f"sqlite:///{tmp_path}/new.db", "kafka_security.password": "s3cret"}
    config = f'[kafka_security]\nprotocol = "SASL_SSL"\n{key} = "sidecar"'
    objects = render(config=config, secret={"settings": list(secrets), "values": secrets})
    done = subprocess.run(migration_of(objects, tmp_path).command(), capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (status, True), done.stderr


def scraper_of(monitor, replicas):
    """As the Prometheus Operator configures it: it labels targets with their Service's name."""
    [endpoint] = monitor["spec"]["endpoints"]
    urls = [each.url(each.port_named(endpoint["port"])) for each in replicas]
    scraper = Prometheus([url.removeprefix("http://") for url in urls])
    own = {"target_label": "service", "replacement": "sidecar-metrics"}
    scraper.config["scrape_configs"][0]["relabel_configs"] = [own, *endpoint["relabelings"]]
    return scraper


def test_the_rendered_pods_migrate_pass_their_probes_and_are_scraped(
    own_postgres, kafka, new_topic, start_for_test, tmp_path
):
    topics = {name: new_topic() for name in ("spans", "logs", "feedback", "flagged")}
    config = [f'kafka_group = "{unique_name()}"', "[topics]"]
    config += [f'{name} = "{topic}"' for name, topic in topics.items()]
    secrets = {"database": own_postgres.url, "token": "all-rights\n", "tokens.ingest": "writes"}
    objects = render(
        kafka=[kafka],
        config="\n".join(config),
        secret={"settings": list(secrets), "values": secrets},
        serviceMonitor=ON,
    )
    migration_of(objects, tmp_path).run_to_its_end()
    # The chart turns these off. They are here for a cluster that turns them on again.
    links = service_links("sidecar", "sidecar-api", "sidecar-kafka", "sidecar-database")
    pods = [pod_of(objects["Deployment", f"sidecar-{role}"]) for role in ROLES]
    replicas = [start_for_test(PodContainer(pod, objects, tmp_path, links)) for pod in pods]
    ingest, api, _ = replicas

    def all_probes_give(**statuses):
        return [each.probes() for each in replicas] == [statuses] * 3

    eventually(lambda: all_probes_give(startup=200, liveness=200, readiness=200), timeout=60)
    write = {"host": "sidecar-ingest.default.svc", "json": doubtful("a1")}
    assert ingest.request("POST", 4318, "/v1/answers", **write).status_code == 401
    assert ingest.request("POST", 4318, "/v1/answers", "writes", **write).is_success
    assert api.request("GET", 4318, "/v1/answers/a1", "writes").status_code == 403
    assert api.request("GET", 4318, "/v1/answers/a1", "all-rights").json()["flagged"]
    assert api.request("GET", 9464, "/metrics", host=POD_ADDRESS).is_success

    scraper = start_for_test(scraper_of(objects["ServiceMonitor", "sidecar-metrics"], replicas))
    eventually(lambda: scraper.value("sum(up)") == 3)
    assert scraper.value('sum(sidecar_answers_total{service="clinic"})') == 1

    own_postgres.stop()
    eventually(lambda: all_probes_give(startup=200, liveness=200, readiness=503))
    eventually(lambda: scraper.value("count(sidecar_database_up == 0)") == 3)
    for replica in replicas:
        replica.stop()
        assert replica.process.returncode == 0


def test_the_ingest_pod_takes_grpc_and_https_with_the_charts_certificate(
    sqlite_url, start_for_test, tmp_path
):
    certificates = Certificates(tmp_path / "pki")
    files = zip(("tls.crt", "tls.key"), certificates.issue("sidecar"), strict=True)
    secrets = {"database": sqlite_url, "token": "all-rights"}
    objects = render(tls={"secretName": "pair"}, secret={"values": secrets})
    objects["Secret", "pair"] = {
        "kind": "Secret",
        "metadata": {"name": "pair"},
        "data": {name: base64.b64encode(path.read_bytes()) for name, path in files},
    }
    pod = PodContainer(pod_of(objects["Deployment", "sidecar-ingest"]), objects, tmp_path)
    trusting = ssl.create_default_context(cafile=certificates.ca_file)
    probe = pod.spec["readinessProbe"]["httpGet"]
    ready = f"{probe['scheme']}://{HOST}:{pod.ports[pod.port_named(probe['port'])]}{probe['path']}"
    pod.ports.pop(4318)  # The start waits for the metrics port, which stays plain.
    start_for_test(pod)

    assert httpx.get(ready, verify=trusting).status_code == 200
    ports = {p["port"]: p for p in objects["Service", "sidecar-ingest"]["spec"]["ports"]}
    address = f"{HOST}:{pod.ports[pod.port_named(ports[4317]['targetPort'])]}"
    body = as_protobuf(classifier_trace().spans)
    assert export_over_grpc(address, body, "all-rights", certificates.ca_file) == b""
    assert "TLS" not in json.dumps(objects["Deployment", "sidecar-worker"])
