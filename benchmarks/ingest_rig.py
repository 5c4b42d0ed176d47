"""What `benchmarks/ingest.py` measures with: its servers, a running sidecar, and CPU clocks."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from tests.support.services.kafka import Topics, unique_name
from tests.support.services.postgres import Postgres, fresh_database
from tests.support.waiting import eventually

PARTITIONS = 4
PATIENCE = 1800


class DurablePostgres(Postgres):
    """With PostgreSQL's defaults, but that it notes the time of each commit."""

    def command(self):
        return [*super().command(), "--fsync=on", "--track_commit_timestamp=on"]


@dataclass
class Cost:
    """CPU-seconds, user and system."""

    client: float = 0.0
    database: float = 0.0

    @property
    def total(self):
        return self.client + self.database


def cpu_seconds(pid):
    """Of a process and its children, living or not."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if str(pid) in (path.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 10**6


@contextmanager
def metered(postgres, client_clock):
    """Gives a `Cost`, which is filled in when the block ends."""
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("CHECKPOINT")  # Or this block would pay for the writes before it.
    cost, database, client = Cost(), cpu_seconds(postgres.process.pid), client_clock()
    yield cost
    cost.client = client_clock() - client
    cost.database = cpu_seconds(postgres.process.pid) - database


def exit_with_report(results):
    """Each result is a figure in words, and whether it meets its target."""
    print()
    for figure, met in results:
        print("met   " if met else "MISSED", figure)
    sys.exit(not all(met for _, met in results))


class Sidecar(ExitStack):
    """`sidecar serve --role ingest` with default settings, on a new database and new topics."""

    def __init__(self, kafka, postgres):
        super().__init__()
        self._kafka, self._postgres = kafka, postgres
        self._group, self._sent = unique_name(), 0

    def __enter__(self):
        with ExitStack() as stack:
            self.url = stack.enter_context(fresh_database(self._postgres.url))
            self.sql = stack.enter_context(psycopg.connect(self.url, autocommit=True)).execute
            topics = stack.enter_context(closing(Topics(self._kafka)))
            self.topic = topics.create(PARTITIONS)
            self._admin = stack.enter_context(
                closing(KafkaAdminClient(bootstrap_servers=self._kafka))
            )
            self._producer = KafkaProducer(bootstrap_servers=self._kafka, compression_type="zstd")
            stack.callback(self._producer.close)
            self._process = stack.enter_context(self._start(topics))
            stack.callback(self._process.terminate)
            self.push(stack.pop_all())
        return self

    def send(self, batch):
        self._producer.send(self.topic, batch.value, partition=self._sent % PARTITIONS)
        self._sent += 1

    def drain(self):
        """Wait until every message is acknowledged, and all that follows from it is done."""
        self._producer.flush()
        eventually(lambda: self._acknowledged() == self._sent, PATIENCE, interval=0.2)
        queued = "(SELECT 1 FROM outbox) UNION ALL (SELECT 1 FROM second_looks) LIMIT 1"
        eventually(lambda: not self.sql(queued).fetchone(), PATIENCE, interval=0.2)

    def cpu_seconds(self):
        return cpu_seconds(self._process.pid)

    def peak_megabytes(self):
        return peak_megabytes(self._process.pid)

    def _start(self, topics):
        settings = {
            "SIDECAR_KAFKA_GROUP": self._group,
            "SIDECAR_TOPICS__SPANS": self.topic,
            **{f"SIDECAR_TOPICS__{name}": topics.create() for name in _OTHER_TOPICS},
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SIDECAR_")}
        options = ["--role=ingest", f"--kafka={self._kafka}", f"--database={self.url}"]
        command = [sys.executable, "-m", "sidecar", "serve", *options]
        return subprocess.Popen(command, env=inherited | settings)

    def _acknowledged(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"the sidecar exited with status {self._process.returncode}")
        try:
            offsets = self._admin.list_group_offsets(self._group)[self._group]
        except KafkaError:  # A new broker has no coordinator yet.
            return 0
        return sum(each.offset for key, each in offsets.items() if key.topic == self.topic)


_OTHER_TOPICS = ("LOGS", "FEEDBACK", "FLAGGED")
