"""The yardstick of `benchmarks/ingest.py`: a loop that only consumes, decodes and COPYs.

It writes one row for each trace, with the last call and the tools' results as JSONB, under a text
key and two more indexes. Rows pass through a temporary table, so that a message may come twice.
It scores nothing and commits no offset, and half a trace waits in memory, where a crash loses it.
"""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import psycopg
from kafka import KafkaConsumer, TopicPartition
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from psycopg.types.json import Jsonb

ROWS_IN_A_COMMIT = 512

_SCHEMA = """
CREATE TABLE bare (
    id text PRIMARY KEY, response_id text, time timestamptz, body jsonb COMPRESSION lz4);
CREATE INDEX ON bare (time);
CREATE INDEX ON bare (response_id);
CREATE TEMPORARY TABLE incoming (LIKE bare INCLUDING COMPRESSION) ON COMMIT DELETE ROWS
"""
_RESULT = "gen_ai.tool.call.result"
_JSON = {
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.tool.definitions",
    "gen_ai.tool.call.arguments",
    _RESULT,
}


def span_counts(messages):
    requests = map(ExportTraceServiceRequest.FromString, messages)
    scopes = (s for each in requests for source in each.resource_spans for s in source.scope_spans)
    return Counter(span.trace_id for scope in scopes for span in scope.spans)


class BareLoop:
    def __init__(self, kafka, topic, partitions, database_url, span_counts):
        """`span_counts` tells it, by trace id, when a trace is whole."""
        self._span_counts = span_counts
        self._connection = psycopg.connect(database_url)
        self._connection.execute(_SCHEMA)
        self._connection.commit()
        self._consumer = KafkaConsumer(bootstrap_servers=kafka, auto_offset_reset="earliest")
        self._consumer.assign([TopicPartition(topic, number) for number in range(partitions)])
        self._consumer.end_offsets(list(self._consumer.assignment()))  # Connects before the clock.
        self._spans = {}

    def run(self, traces):
        rows, written = [], 0
        while written < traces:
            for records in self._consumer.poll(timeout_ms=1000).values():
                for record in records:
                    rows += self._completed(record.value)
                    if len(rows) >= min(ROWS_IN_A_COMMIT, traces - written):
                        written += self._write(rows)
                        rows = []

    def close(self):
        self._consumer.close()
        self._connection.close()

    def _completed(self, message):
        for resource in ExportTraceServiceRequest.FromString(message).resource_spans:
            for scope in resource.scope_spans:
                for span in scope.spans:
                    spans = self._spans.setdefault(span.trace_id, [])
                    spans.append((span.end_time_unix_nano, _attributes(span)))
                    if len(spans) == self._span_counts[span.trace_id]:
                        yield _row(span.trace_id, self._spans.pop(span.trace_id))

    def _write(self, rows):
        with self._connection.cursor() as cursor:
            with cursor.copy("COPY incoming FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["text", "text", "timestamptz", "jsonb"])
                for row in rows:
                    copy.write_row(row)
            cursor.execute("INSERT INTO bare TABLE incoming ON CONFLICT DO NOTHING")
            written = cursor.rowcount
        self._connection.commit()
        return written


def _attributes(span):
    found = {pair.key: _value(pair.value) for pair in span.attributes}
    for key in _JSON.intersection(found):
        if found[key][:1] in ("{", "["):  # A tool may give plain text.
            with suppress(msgspec.DecodeError):
                found[key] = msgspec.json.decode(found[key])
    return found


def _value(value):
    return (
        value.string_value
        or value.int_value
        or [item.double_value for item in value.array_value.values]
    )


def _row(trace_id, spans):
    *steps, (end, call), _ = sorted(spans, key=lambda span: span[0])
    results = [each[_RESULT] for _, each in steps if _RESULT in each]
    body = Jsonb(call | {"results": results}, dumps=msgspec.json.encode)
    return trace_id.hex(), call["gen_ai.response.id"], datetime.fromtimestamp(end / 1e9, UTC), body
