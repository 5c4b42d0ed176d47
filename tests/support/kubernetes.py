"""Renders the Helm chart, and plays the kubelet for a pod's container."""

import base64
import json
import subprocess

import yaml

from tests.support.containers import ROOT, Container
from tests.support.services.conda import HELM
from tests.support.services.fixtures import skip_if_unavailable

CHART = ROOT / "deploy/helm/llm-uncertainty-sidecar"
# Only ever the Host header: the kubelet and Prometheus name a pod by its address.
POD_ADDRESS = "192.0.2.7"


def helm(*arguments, values=None):
    with skip_if_unavailable():
        command = [HELM.find(), *arguments]
    command += [] if values is None else ["--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(*options, release="sidecar", chart=CHART, **values):
    """The chart's objects, by kind and name."""
    done = helm("template", release, chart, *options, values=values)
    assert done.returncode == 0, done.stderr
    objects = list(filter(None, yaml.safe_load_all(done.stdout)))
    named = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    assert len(named) == len(objects)
    return named


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def service_links(*names):
    """The variables that Kubernetes gives a pod for the Services in its namespace."""
    host, port = POD_ADDRESS, "4318"
    links = {
        "SERVICE_HOST": host,
        "SERVICE_PORT": port,
        "SERVICE_PORT_HTTP": port,
        "PORT": f"tcp://{host}:{port}",
        f"PORT_{port}_TCP": f"tcp://{host}:{port}",
        f"PORT_{port}_TCP_PROTO": "tcp",
        f"PORT_{port}_TCP_PORT": port,
        f"PORT_{port}_TCP_ADDR": host,
    }
    prefixes = [name.upper().replace("-", "_") for name in names]
    return {f"{prefix}_{name}": value for prefix in prefixes for name, value in links.items()}


def variables_of(container, objects):
    variables = {}
    for entry in container["env"]:
        if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
            secret = _files(objects["Secret", reference["name"]])
            if reference["key"] in secret or not reference.get("optional"):
                variables[entry["name"]] = secret[reference["key"]]
            continue
        value = entry["value"]
        for name, earlier in variables.items():
            value = value.replace(f"$({name})", earlier)
        variables[entry["name"]] = value
    return variables


def _files(source):
    if source["kind"] == "ConfigMap":
        return source["data"]
    return {name: base64.b64decode(data).decode() for name, data in source["data"].items()}


class PodContainer(Container):
    """The pod's container `sidecar`, with its volumes filled from `objects` under `folder`."""

    def __init__(self, pod, objects, folder, links=()):
        containers = pod["containers"] + pod.get("initContainers", [])
        [self.spec] = [each for each in containers if each["name"] == "sidecar"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        places = {
            mount["mountPath"]: self._fill(volumes[mount["name"]], objects, folder)
            for mount in self.spec["volumeMounts"]
            if "emptyDir" not in volumes[mount["name"]]
        }
        variables = dict(links) | variables_of(self.spec, objects)
        super().__init__(["sidecar", *self.spec["args"]], variables, places)

    def port_named(self, name):
        return {port["name"]: port["containerPort"] for port in self.spec["ports"]}[name]

    def probes(self):
        """The status that each probe gets."""
        probes = {key: each["httpGet"] for key, each in self.spec.items() if key.endswith("Probe")}
        return {
            key.removesuffix("Probe"): self.request(
                "GET", self.port_named(probe["port"]), probe["path"], host=POD_ADDRESS
            ).status_code
            for key, probe in probes.items()
        }

    @staticmethod
    def _fill(volume, objects, folder):
        if "secret" in volume:
            source = objects["Secret", volume["secret"]["secretName"]]
        else:
            source = objects["ConfigMap", volume["configMap"]["name"]]
        place = folder / source["kind"] / source["metadata"]["name"]
        place.mkdir(parents=True, exist_ok=True)
        for name, text in _files(source).items():
            (place / name).write_text(text)
        return place
