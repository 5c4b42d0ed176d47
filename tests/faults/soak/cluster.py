"""The soak's deployment: replicas, Kafka and a database of its own, and two mock servers."""

import threading
from contextlib import ExitStack, closing

import psycopg

from tests.faults.partition import Link
from tests.faults.replica import Replica
from tests.faults.soak.traffic import REPLY, RESAMPLED_MODEL
from tests.support.model_server import ModelServer, in_turn
from tests.support.receiver import Receiver
from tests.support.services.kafka import Topics, unique_name

PARTITIONS = 4
CONSUMER, WORKER = ("ingest",), ("worker",)


class Cluster(ExitStack):
    """Consumers also take writes over HTTP."""

    def __init__(self, postgres, kafka):
        super().__init__()
        self.postgres, self.kafka = postgres, kafka
        self.model_answers = threading.Event()
        self.kept_waiting = []  # The workers whose requests the model server is holding.
        self.group = unique_name()
        self.replicas, self.everyone = [], []
        self.links = {}

    def prepare(self, create_topic):
        """Everything but the replicas."""
        names = ("spans", "logs", "feedback", "flagged")
        self.topics = {name: create_topic(PARTITIONS) for name in names}
        self.hook = self.enter_context(Receiver())
        self.model = self.enter_context(closing(ModelServer()))
        self.model.scripts["sample"] = in_turn(REPLY)
        self.model.before = self._hold
        self.model_answers.set()
        self.callback(self.model_answers.set)

    def start(self, workers):
        """All replicas start at once on the empty database, and so race to migrate it."""
        self.prepare(Topics(self.kafka.address, self.kafka.replication).create)
        for roles in [CONSUMER] * 2 + [WORKER] * workers:
            self.add(roles)
        for replica in self.replicas:
            replica.wait_until_ready()

    def add(self, roles):
        """Each reaches the database over a link of its own, which a fault can cut."""
        link = self.enter_context(Link(self.postgres.port))
        database = self.postgres.url.replace(self.postgres.address, link.address)
        replica = self.enter_context(Replica(roles, self.settings() | {"database": database}))
        self.links[replica] = link
        self.replicas.append(replica)
        self.everyone.append(replica)
        return replica

    def having(self, roles):
        return [replica for replica in self.replicas if replica.roles == roles]

    def rows(self, query):
        with psycopg.connect(self.postgres.url, connect_timeout=30) as connection:
            return connection.execute(query).fetchall()

    def count(self, rows):
        return self.rows(f"SELECT count(*) FROM {rows}")[0][0]

    def _hold(self, body):
        if not self.model_answers.is_set():
            self.kept_waiting.append(self.everyone[body["top_k"]])
            self.model_answers.wait()

    def settings(self):
        """Waits are shortened, and caps that would shed jobs or sum up notifications lifted."""
        signature = {"top_k": len(self.everyone)}  # Tells the model server who asks.
        return {
            "database": self.postgres.url,
            "kafka": self.kafka.address,
            "kafka_group": self.group,
            "topics": self.topics,
            "ingest": {"idle_timeout": "2s", "session_timeout": "6s"},
            "notify": {"webhook_url": self.hook.url, "max_messages": 10**6, "timeout": "3s"},
            "calibration": {"max_labels": 100, "sample_size": 100},  # Keeps its refits cheap.
            "backends": [
                self.model.backend(models=[RESAMPLED_MODEL], timeout="3s", extra_body=signature)
            ],
            "judge": {"enabled": False},
            "resample": {
                "burst": 1,
                "when": "always",
                "judge": "rules",
                "samples": 3,
                "paraphrases": 0,
                "closed_mass": 1,
                "lease": "4s",
                "attempts": 20,
                "deadline": "1h",
                "max_age": "24h",  # Spans bear the time at which the soak began.
                "tokens_per_hour": 10**9,
                "requests_per_minute": 10**6,
            },
        }
