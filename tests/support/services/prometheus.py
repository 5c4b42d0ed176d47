"""Prometheus and Alertmanager, with intervals short enough for a test."""

from pathlib import Path

import httpx
import yaml

from tests.support.services.cache import cache_folder
from tests.support.services.programs import Program
from tests.support.services.server import Server


def _make_template_path_relative(root):
    """Debian's build has the path of its templates compiled in, and no flag to change it."""
    program = root / ALERTMANAGER.packaged_as
    path = b"usr/share/prometheus/alertmanager"
    program.write_bytes(program.read_bytes().replace(b"/" + path, path + b"/"))


PROMETHEUS = Program("SIDECAR_TEST_PROMETHEUS", ("prometheus",), "prometheus", "usr/bin/prometheus")
ALERTMANAGER = Program(
    "SIDECAR_TEST_ALERTMANAGER",
    ("alertmanager", "prometheus-alertmanager"),
    "prometheus-alertmanager",
    "usr/bin/prometheus-alertmanager",
    adjust=_make_template_path_relative,
)


class _WebServer(Server):
    @property
    def url(self):
        return f"http://{self.address}"

    def get(self, path, **params):
        return httpx.get(self.url + path, params=params, timeout=30, trust_env=False)

    def answers(self):
        try:
            return self.get("/-/ready").is_success
        except httpx.TransportError:
            return False


class Prometheus(_WebServer):
    """Scrapes `targets` (each "host:port") as the job `job`."""

    def __init__(self, targets=(), rule_files=(), alertmanager=None, job="sidecar", interval="1s"):
        super().__init__()
        self.config = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "scrape_configs": [{"job_name": job, "static_configs": [{"targets": list(targets)}]}],
            "rule_files": [str(Path(file).absolute()) for file in rule_files],
        }
        if alertmanager:
            receiver = {"static_configs": [{"targets": [alertmanager.address]}]}
            self.config["alerting"] = {"alertmanagers": [receiver]}

    def prepare(self):
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(self.config))

    def command(self):
        return [
            PROMETHEUS.find(),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.address}",
            "--enable-feature=exemplar-storage",
            "--rules.alert.resend-delay=1s",
        ]

    def api(self, endpoint, **params):
        """The `data` of an endpoint under /api/v1, such as "alerts" or "query_exemplars"."""
        reply = self.get(f"/api/v1/{endpoint}", **params).json()
        if reply["status"] != "success":
            raise ValueError(f"Prometheus refused {endpoint} {params}: {reply['error']}")
        return reply["data"]

    def query(self, expression):
        """Each series of an instant vector, as its labels and its value."""
        result = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def value(self, expression):
        """The value of an expression that gives one series, or None while it gives none."""
        series = self.query(expression)
        if len(series) > 1:
            raise ValueError(f"{expression} gives {len(series)} series: {series}")
        return series[0][1] if series else None


class Alertmanager(_WebServer):
    """Posts every alert, firing or resolved, to `webhook_url`."""

    def __init__(self, webhook_url):
        super().__init__()
        self.config = {
            "route": {
                "receiver": "webhook",
                "group_by": ["..."],
                "group_wait": "0s",
                "group_interval": "1s",
            },
            "receivers": [{"name": "webhook", "webhook_configs": [{"url": webhook_url}]}],
        }

    def prepare(self):
        # Where an unpacked Alertmanager looks for its templates.
        (self.folder / "usr").symlink_to(cache_folder() / ALERTMANAGER.package / "usr")
        (self.folder / "alertmanager.yml").write_text(yaml.safe_dump(self.config))

    def command(self):
        return [
            ALERTMANAGER.find(),
            "--config.file=alertmanager.yml",
            "--storage.path=data",
            f"--web.listen-address={self.address}",
            # Clustering would listen on every interface.
            "--cluster.listen-address=",
        ]
