"""The Compose stack as `docker-compose` resolves it, with its services as plain processes."""

import json
import os
import shutil
import subprocess

from tests.support.containers import ROOT, Container, output_of
from tests.support.services.conda import COMPOSE
from tests.support.services.fixtures import skip_if_unavailable
from tests.support.services.kafka import Kafka
from tests.support.services.programs import Program
from tests.support.services.server import HOST, free_port

FOLDER = ROOT / "deploy/compose"
PSQL = Program("SIDECAR_TEST_PSQL", ("psql",), "postgresql-client", "usr/lib/postgresql/*/bin/psql")


def new_secrets(folder):
    """Runs a copy of init.sh, which leaves a developer's own .env alone."""
    output_of(shutil.copy(FOLDER / "init.sh", folder))
    return folder / ".env"


def resolve(env_file, *options):
    with skip_if_unavailable():
        command = [COMPOSE.find(), "--env-file", env_file, *options, "config", "--format", "json"]
    bare = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return subprocess.run(command, cwd=FOLDER, env=bare, capture_output=True, text=True)


def services_of(env_file, *options):
    done = resolve(env_file, *options)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def mounts(service):
    volumes = service.get("volumes", ())
    return {each["target"]: each["source"] for each in volumes if each["type"] == "bind"}


class Stack:
    """`places` holds where each service that has been started is on this machine."""

    def __init__(self, env_file, start):
        self.services, self._start = services_of(env_file), start
        self.token = self.services["sidecar"]["environment"]["SIDECAR_TOKEN"]
        self.places = {"/opt/examples": ROOT / "examples"}

    def container(self, name, **variables):
        service = self.services[name]
        entry = service.get("entrypoint") or (["sidecar"] if "build" in service else [])
        arguments = [*entry, *service["command"]]
        return Container(
            arguments, service["environment"] | variables, self.places | mounts(service)
        )

    def set_up_database(self, postgres):
        """As PostgreSQL's image does at its first start; then the two one-time services."""
        with skip_if_unavailable():
            psql = PSQL.find()
        service = self.services["postgres"]
        [script] = mounts(service).values()
        command = [psql, postgres.url, "--set", "ON_ERROR_STOP=1", "--file", script]
        output_of(*command, env=os.environ | service["environment"])
        rules = "host all postgres samehost trust\nhost all all samehost scram-sha-256\n"
        (postgres.folder / "data/pg_hba.conf").write_text(rules)
        postgres.stop()
        postgres.start()
        self.places |= {"postgres:5432": postgres.address, "psql": psql}
        self.container("migrate").run_to_its_end()
        self.role_maker = self.container("grafana-role", PGHOST=HOST, PGPORT=str(postgres.port))
        self.role_maker.run_to_its_end()

    def start_sidecar(self, **variables):
        sidecar = self._start(self.container("sidecar", **variables))
        self.places["api:4318"] = sidecar.here("0.0.0.0:4318")
        return sidecar

    def run_app(self, count, **variables):
        app = self.container("app", **variables)
        app.arguments += ["--count", str(count), "--pause", "0"]
        return app.run_to_its_end()


class ComposeKafka(Kafka):
    """A broker with the properties that the image makes of its KAFKA_ variables."""

    def __init__(self, variables):
        super().__init__()
        self.variables = variables

    def prepare(self):
        self.places = {
            "0.0.0.0:9092": self.address,
            "kafka:9092": self.address,
            "127.0.0.1:9091": f"{HOST}:{free_port()}",
            "/var/lib/kafka/data": str(self.folder / "data"),
        }
        super().prepare()

    def run(self, command):
        # The image formats for a static quorum.
        super().run([part for part in command if part != "--standalone"])

    def _write_properties(self):
        text = "".join(
            f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
            for name, value in self.variables.items()
        )
        for inside, outside in self.places.items():
            text = text.replace(inside, outside)
        (self.folder / "server.properties").write_text(text)
