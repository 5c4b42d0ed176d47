"""Apache Kafka in KRaft mode, as one node or three, and fresh topics on any broker."""

import base64
import hashlib
import socket
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from kafka import KafkaAdminClient

from tests.support.services.cache import cached
from tests.support.services.java import JAVA, copy_dependencies
from tests.support.services.server import HOST, Server, free_port

POM = Path(__file__).with_name("pom.xml")
PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # The rest makes joins and restarts quick.
    "offsets.topic.num.partitions": 2,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.dedupe.buffer.size": 2**21,
}
# A short-lived broker starts sooner, on less CPU, without the optimising compiler.
JVM_OPTIONS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class Kafka(Server):
    replication = 1

    def __init__(self):
        super().__init__()
        self.controller = f"{HOST}:{free_port()}"
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.voters = None  # In a cluster, each node's id and controller.

    def prepare(self):
        version = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
        jars = cached(f"kafka-{version}", lambda folder: copy_dependencies(POM, folder))
        temporary = f"-Djava.io.tmpdir={self.folder}"
        self.java = [JAVA.find(), *JVM_OPTIONS, temporary, "-cp", jars / "*"]
        self._write_properties()
        options = [f"--cluster-id={self.cluster_id}", "--config=server.properties"]
        options += [] if self.voters else ["--standalone"]
        self.run(
            [*self.java, "kafka.tools.StorageTool", "format", *options, *self.more_format_options()]
        )

    def more_listeners(self):
        """The protocol and the address of each, by its name."""
        return {}

    def more_properties(self):
        return {}

    def more_format_options(self):
        return []

    def _write_properties(self):
        controller = self.controller
        quorum = ("voters", self.voters) if self.voters else ("bootstrap.servers", controller)
        plain = {"PLAINTEXT": ("PLAINTEXT", self.address), "CONTROLLER": ("PLAINTEXT", controller)}
        named = (plain | self.more_listeners()).items()
        listeners = ",".join(f"{name}://{address}" for name, (_, address) in named)
        protocols = ",".join(f"{name}:{protocol}" for name, (protocol, _) in named)
        properties = PROPERTIES | self.more_properties()
        properties |= {
            "listener.security.protocol.map": protocols,
            f"controller.quorum.{quorum[0]}": quorum[1],
            "listeners": listeners,
            "advertised.listeners": listeners,
            "log.dirs": self.folder / "data",
        }
        lines = [f"{name}={value}\n" for name, value in properties.items()]
        (self.folder / "server.properties").write_text("".join(lines))

    def command(self):
        return [*self.java, "kafka.Kafka", "server.properties"]

    def answers(self):
        # The broker opens this port only after the controller has let it in.
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def close(self):
        # An orderly shutdown takes seconds, to save data that is about to be deleted.
        self.kill()
        super().close()


class _Node(Kafka):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def more_properties(self):
        return {
            "node.id": self.number,
            "offsets.topic.replication.factor": 3,
            "min.insync.replicas": 2,
        }

    def start(self):
        """Without waiting, since it serves no client until a majority is up."""
        if not self.running():
            self.process = self._spawn(self.command())

    def wait_until_ready(self):
        super().start()


class KafkaCluster(ExitStack):
    """Three brokers, which go on with one of them down."""

    replication = 3

    def __enter__(self):
        self.nodes = [_Node(number) for number in (1, 2, 3)]
        self.address = ",".join(node.address for node in self.nodes)
        voters = ",".join(f"{node.number}@{node.controller}" for node in self.nodes)
        with ExitStack() as stack:
            for node in self.nodes:
                node.cluster_id, node.voters = self.nodes[0].cluster_id, voters
                stack.enter_context(node)
            for node in self.nodes:
                node.wait_until_ready()
            self.push(stack.pop_all())
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()

    def start(self):
        for node in self.nodes:
            node.start()
        for node in self.nodes:
            node.wait_until_ready()


def unique_name():
    """A name for a topic or a consumer group that nobody else on the broker has."""
    return f"sidecar-test-{uuid.uuid4().hex}"


class Topics:
    """Creates topics of unique names, and deletes them when closed."""

    def __init__(self, address, replication=1):
        self.address, self._replication = address, replication
        self.names = []

    def create(self, partitions=1, configs=None):
        name = unique_name()
        topic = {"num_partitions": partitions, "configs": configs or {}}
        topic["replication_factor"] = self._replication
        with self._admin() as admin:
            admin.create_topics({name: topic}, wait_for_metadata=True)
        self.names.append(name)
        return name

    def close(self):
        if self.names:
            with self._admin() as admin:
                admin.delete_topics(self.names)

    def _admin(self):
        # A client kept through an outage would refuse requests until its back-off ended.
        return closing(KafkaAdminClient(bootstrap_servers=self.address.split(",")))
