"""Sends as a careful client does: again and again, until each message is acknowledged."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
from kafka import KafkaProducer
from kafka.errors import KafkaError

from tests.faults.soak.cluster import CONSUMER, PARTITIONS

PATIENCE = 600
_ROUTES = {"spans": "/v1/traces", "feedback": "/v1/feedback"}


class Sender:
    """`retries` counts why messages had to be sent again."""

    def __init__(self, cluster):
        self.retries = Counter()
        self._cluster = cluster
        self._producer = KafkaProducer(
            bootstrap_servers=cluster.kafka.address.split(","),
            acks="all",
            enable_idempotence=False,
            compression_type="zstd",
            max_request_size=2**23,
            max_block_ms=2000,
            request_timeout_ms=4000,
            delivery_timeout_ms=5000,
            reconnect_backoff_max_ms=1000,
        )
        self._http = httpx.Client(timeout=30)
        self._threads = ThreadPoolExecutor(2)
        self._turn = 0
        self._closed = False

    def start(self, messages, seconds):
        """Spread the messages over some time. Gives futures that end when all are acknowledged."""
        ways = {"kafka": self._produce, "http": self._post}
        return [
            self._threads.submit(
                self._send, send, [m[1:] for m in messages if m[0] == way], seconds
            )
            for way, send in ways.items()
        ]

    def close(self):
        self._closed = True
        self._threads.shutdown()
        self._http.close()
        self._producer.close()

    def _send(self, send, messages, seconds):
        began = time.monotonic()
        for number, (topic, body) in enumerate(messages):
            time.sleep(max(began + seconds * number / len(messages) - time.monotonic(), 0))
            while problem := send(topic, body):
                self.retries[problem] += 1
                assert not self._closed
                assert time.monotonic() < began + PATIENCE, problem
                time.sleep(0.3)

    def _produce(self, topic, body):
        self._turn += 1
        name, partition = self._cluster.topics[topic], self._turn % PARTITIONS
        try:
            self._producer.send(name, body, partition=partition).get(timeout=30)
        except KafkaError:
            return "no acknowledgement from Kafka"
        return None

    def _post(self, topic, body):
        self._turn += 1
        replicas = self._cluster.having(CONSUMER)
        url = replicas[self._turn % len(replicas)].url + _ROUTES[topic]
        try:
            reply = self._http.post(url, content=body)
        except httpx.TransportError:
            return "no reply over HTTP"
        if reply.status_code == 503:
            assert reply.headers["retry-after"]
            return "503"
        # An OTLP client would drop its spans after any other status.
        assert reply.status_code == 200, reply.text
        if topic == "feedback":
            assert {result["status"] for result in reply.json()} <= {"applied", "pending"}
        else:
            assert reply.content == b"", reply.content
        return None
