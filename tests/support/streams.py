"""Topics of a test's own on the real broker."""

import json

import pytest

from tests.support.waiting import eventually


class Stream:
    def __init__(self, address, new_topic, partitions=2):
        from tests.support.services.kafka import unique_name

        self.address = address
        self.group = unique_name()
        self.topics = {
            name: new_topic(partitions) for name in ("spans", "logs", "feedback", "flagged")
        }
        self.settings = {"kafka": address, "kafka_group": self.group, "topics": self.topics}
        self._ends = {}

    def produce(self, values, topic="spans", partition=None, **options):
        """Bytes go as they are, anything else as JSON. Gives each message's offset."""
        from kafka import KafkaProducer, TopicPartition

        name = self.topics[topic]
        with KafkaProducer(bootstrap_servers=self.address, **options) as producer:
            sent = [
                producer.send(
                    name,
                    value if isinstance(value, bytes) else json.dumps(value).encode(),
                    partition=index % 2 if partition is None else partition,
                )
                for index, value in enumerate(values)
            ]
            places = [future.get(timeout=60) for future in sent]
        self._ends |= {TopicPartition(name, place.partition): place.offset + 1 for place in places}
        return [place.offset for place in places]

    def produce_bodies(self, bodies):
        for signal, topic in (("traces", "spans"), ("logs", "logs")):
            self.produce([body.data for body in bodies if body.signal == signal], topic)

    def uncommitted(self):
        """How many of the produced messages the group has not committed."""
        from kafka import KafkaConsumer

        with KafkaConsumer(
            bootstrap_servers=self.address, group_id=self.group, enable_auto_commit=False
        ) as reader:
            return sum(end - (reader.committed(place) or 0) for place, end in self._ends.items())

    def wait_until_committed(self):
        eventually(lambda: self.uncommitted() == 0, timeout=120)


@pytest.fixture
def stream(kafka, new_topic):
    return Stream(kafka, new_topic)
