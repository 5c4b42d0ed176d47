import base64
import sys
from importlib.metadata import version

import yaml

from tests.support.containers import ROOT, Container
from tests.support.kubernetes import POD_ADDRESS, PodContainer, pod_of, service_links, variables_of

DEPLOYMENT = yaml.safe_load((ROOT / "deploy/kubernetes/in-pod.yaml").read_text())
TOKENS = {"token": b"s3cret", "app-token": b"writes"}


def test_the_app_reaches_the_sidecar_in_its_pod_and_so_do_the_probe_and_the_scraper(
    start_for_test, tmp_path
):
    pod = pod_of(DEPLOYMENT)
    secret = {
        "kind": "Secret",
        "data": {key: base64.b64encode(text) for key, text in TOKENS.items()},
    }
    objects = {("Secret", "sidecar"): secret}
    links = service_links("sidecar", "sidecar-metrics", "sidecar-token")
    sidecar = start_for_test(PodContainer(pod, objects, tmp_path, links))
    assert sidecar.spec["image"].endswith(f":{version('llm-uncertainty-sidecar')}")
    assert sidecar.probes() == {"liveness": 200}

    script = [sys.executable, str(ROOT / "examples/iris_app.py"), "--recorded", "--count", "2"]
    variables = variables_of(pod["containers"][0], objects) | {"SIDECAR_URL": sidecar.url(4318)}
    Container(script, variables, sidecar.places).run_to_its_end()

    answers = sidecar.request("GET", 4318, "/v1/answers", "s3cret").json()["answers"]
    assert [each["label"] is not None for each in answers] == [True, True]
    assert sidecar.request("GET", 4318, "/v1/answers", "writes").status_code == 403
    assert sidecar.request("GET", 4318, "/v1/answers").status_code == 401
    port = int(DEPLOYMENT["spec"]["template"]["metadata"]["annotations"]["prometheus.io/port"])
    assert 'service="iris"' in sidecar.request("GET", port, "/metrics", host=POD_ADDRESS).text
