"""Compares what was acknowledged with what is stored and announced, as sets of ids."""

import math
import re
from collections import Counter

from kafka import KafkaConsumer, TopicPartition

from tests.faults.soak.cluster import PARTITIONS
from tests.faults.soak.traffic import LOGPROB, RESAMPLED_MODEL, UNSURE

_ANSWERS = """SELECT trace_id, id, status, settled, flagged, label, tool_entropy, semantic_entropy,
    coalesce((free_scores::json->>'predictive_entropy')::float, predictive_entropy) FROM answers"""
_LABELS = """SELECT a.trace_id, f.reviewer, f.correct
    FROM feedback f LEFT JOIN answers a ON a.id = f.answer_id"""
_WAITING = ("staged_traces WHERE waiting", "jobs", "answers WHERE settle_by IS NOT NULL", "outbox")


def unfinished(cluster):
    """What the cluster still has to do, whether or not what it has done is right."""
    found = {rows: count for rows in _WAITING if (count := cluster.count(rows))}
    return found or ({"uncommitted": count} if (count := _uncommitted(cluster)) else {})


def audit(cluster, traces):
    """Gives the ids behind each kind of flaw, and figures."""
    sent = {each.trace_id: each for each in traces}
    rows = cluster.rows(_ANSWERS)
    stored = Counter(row[0] for row in rows)
    given = {(each.trace_id, *label) for each in traces for label in each.labels.items()}
    kept = Counter(cluster.rows(_LABELS))
    flagged = {row[1] for row in rows if row[4]}
    flaws = {
        "answers lost": sent.keys() - stored.keys(),
        "answers duplicated": {key for key, count in stored.items() if count > 1},
        "answers never sent": stored.keys() - sent.keys(),
        "answers wrong": {row for row in rows if row[0] in sent and not _right(sent[row[0]], row)},
        "labels lost": given - kept.keys(),
        "labels duplicated": {key for key, count in kept.items() if count > 1},
        "labels never sent": kept.keys() - given,
        "dead letters": set(cluster.rows("SELECT topic, reason FROM dead_letters")),
    }
    figures = {
        "answers": len(rows),
        "labels": kept.total(),
        "resampled": sum(row[7] is not None for row in rows),
        "flagged": len(flagged),
    }
    for channel, heard in (("topic", _on_topic(cluster)), ("webhook", _on_webhook(cluster))):
        flaws[f"missing on the {channel}"] = flagged - heard.keys()
        flaws[f"not flagged, but on the {channel}"] = heard.keys() - flagged
        figures[f"repeated on the {channel}"] = heard.total() - len(heard)
    return flaws, figures


def _right(sent, row):
    _, _, status, settled, flagged, label, tool, semantic, predictive = row
    return (
        (status, settled, flagged) == ("scored", True, sent.top == UNSURE)
        and label == next(iter(sent.labels.values()), None)
        and math.isclose(tool or 0, sent.tool_entropy, abs_tol=1e-6)
        and math.isclose(predictive or 0, -LOGPROB)
        and semantic == (0 if sent.model == RESAMPLED_MODEL else None)
    )


def _partitions(cluster, *topics):
    return [TopicPartition(cluster.topics[name], n) for name in topics for n in range(PARTITIONS)]


def _uncommitted(cluster):
    with KafkaConsumer(
        bootstrap_servers=cluster.kafka.address.split(","),
        group_id=cluster.group,
        enable_auto_commit=False,
    ) as reader:
        ends = reader.end_offsets(_partitions(cluster, "spans", "feedback"))
        return sum(end - (reader.committed(place) or 0) for place, end in ends.items())


def _on_topic(cluster):
    heard = Counter()
    with KafkaConsumer(bootstrap_servers=cluster.kafka.address.split(",")) as reader:
        reader.assign(_partitions(cluster, "flagged"))
        reader.seek_to_beginning()
        ends = reader.end_offsets(reader.assignment())
        while any(reader.position(place) < end for place, end in ends.items()):
            for records in reader.poll(timeout_ms=1000).values():
                heard.update(record.key.decode() for record in records)
    return heard


def _on_webhook(cluster):
    return Counter(re.search(r"/answers/([^|]+)\|", text)[1] for text in cluster.hook.texts)
