"""What a consumer decompresses is bounded, and a batch past the bound does not stop the stream."""

import json
from contextlib import closing

import httpx
import pytest
from kafka import KafkaProducer, TopicPartition

from sidecar.broker import open_consumer
from sidecar.config.load import settings_from

MIB = 2**20
CODECS = ["gzip", "snappy", "lz4", "zstd"]
ROOMY = {"max_request_size": 64 * MIB}


def record(name, padding=0):
    return json.dumps({"id": name, "question": "q", "answer": "a"}).encode() + b" " * padding


def test_a_batch_that_inflates_too_far_is_a_dead_letter_in_every_codec(stream, serve):
    for codec in CODECS:
        values = [record(f"before {codec}"), record("large", 2 * MIB), record(f"after {codec}")]
        stream.produce(values, partition=0, compression_type=codec, **ROOMY)
    stream.produce([record("plain", MIB // 2 + 1), b"[" + b"0," * 2000 + b"0]"], partition=1)
    limits = {"max_body_bytes": MIB // 2, "max_body_values": 1000}

    service = serve(**stream.settings, ingest=limits)
    stream.wait_until_committed()

    stored = {each["id"] for each in httpx.get(f"{service.url}/v1/answers").json()["answers"]}
    assert stored == {f"{side} {codec}" for side in ("before", "after") for codec in CODECS}
    too_large = "is larger than 524288 bytes ([ingest] max_body_bytes)"
    assert {each["reason"] for each in httpx.get(f"{service.url}/v1/dead-letters").json()} == {
        *(
            f"the batch of offsets {n} to {n}, once decompressed, {too_large}"
            for n in (1, 4, 7, 10)
        ),
        f"the message {too_large}",
        "the message holds more than 1000 values ([ingest] max_body_values)",
    }


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_poll_holds_a_bounded_number_of_bytes_and_skips_nothing(kafka, new_topic, partitions):
    topic, count = new_topic(partitions), 24
    with KafkaProducer(bootstrap_servers=kafka, compression_type="zstd", **ROOMY) as producer:
        for number in range(count):
            producer.send(topic, b" " * 5 * MIB, b"%d" % number, partition=number % partitions)

    seen = []
    settings = settings_from({"kafka": kafka})
    with closing(open_consumer(settings, auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, number) for number in range(partitions)])
        while len(seen) < count:
            polled = [item for items in consumer.poll(1000).values() for item in items]
            assert sum(len(item.value) for item in polled) <= (16 + 5) * MIB
            seen += [int(item.key) for item in polled]
    assert sorted(seen) == list(range(count))
