"""Checks the brokers and the topics. It joins no group and creates no topic."""

from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaError

from sidecar.broker import open_consumer
from sidecar.cli.checkup.results import CheckGroup, CheckResult
from sidecar.cli.terminal import counted
from sidecar.config.settings import Settings
from sidecar.domain.errors import SidecarError

_TIMEOUT_MS = 5000
_NOT_USED = "not used: input comes over HTTP; set `kafka` to read the Collector's topics"
_UNREACHABLE = "check `kafka` in the settings, and that the brokers advertise a reachable address"
_PURPOSES = {
    "spans": "traces come on it",
    "logs": "only libraries that put messages in OTLP logs need it",
    "feedback": "only labels sent through Kafka need it",
    "flagged": "flagged answers are written to it",
}


def check_kafka(settings: Settings) -> CheckGroup:
    if not settings.kafka:
        return CheckGroup("Kafka", [CheckResult("note", "brokers", _NOT_USED)])
    brokers = ",".join(settings.kafka)
    try:
        consumer = open_consumer(
            settings,
            group_id=settings.kafka_group,
            client_id="sidecar-doctor",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            bootstrap_timeout_ms=_TIMEOUT_MS,
        )
        try:
            existing = consumer.topics()
            topics = [_topic(consumer, existing, settings, key) for key in _PURPOSES]
        finally:
            consumer.close(autocommit=False, timeout_ms=_TIMEOUT_MS)
    except SidecarError as error:
        return CheckGroup("Kafka", [CheckResult("failed", "brokers", str(error), (_UNREACHABLE,))])
    except (KafkaError, OSError) as error:
        failure = CheckResult(
            "failed", "brokers", f"cannot use {brokers}: {error}", (_UNREACHABLE,)
        )
        return CheckGroup("Kafka", [failure])
    reached = f"{brokers}, over {settings.kafka_security.protocol}"
    return CheckGroup("Kafka", [CheckResult("ok", "brokers", reached), *topics])


def _topic(consumer: Any, existing: set[str], settings: Settings, key: str) -> CheckResult:
    topic = getattr(settings.topics, key)
    if topic not in existing:
        fix = f"create it, or set [topics] {key} to the right name: {_PURPOSES[key]}"
        return CheckResult(
            "failed" if key == "spans" else "missing", topic, "no such topic", (fix,)
        )
    partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
    detail = counted(len(partitions), "partition")
    if key != "flagged":
        unread = counted(_unread(consumer, partitions), "message")
        detail += f", {unread} not yet read by the group {settings.kafka_group}"
    return CheckResult("ok", topic, detail)


def _unread(consumer: Any, partitions: list[Any]) -> int:
    starts = consumer.beginning_offsets(partitions, timeout_ms=_TIMEOUT_MS)
    ends = consumer.end_offsets(partitions, timeout_ms=_TIMEOUT_MS)
    committed = {each: consumer.committed(each, timeout_ms=_TIMEOUT_MS) or 0 for each in partitions}
    return sum(ends[each] - max(starts[each], committed[each]) for each in partitions)
