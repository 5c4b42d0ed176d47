import base64
import json
from contextlib import closing
from datetime import timedelta

import httpx
import pytest
from kafka import KafkaProducer, TopicPartition
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from typer.testing import CliRunner

from sidecar.answers.dead_letters.storing import store_dead_letters
from sidecar.broker import open_consumer
from sidecar.cli.main import app
from sidecar.ingest import staging
from sidecar.ingest.messages import KafkaMessage, store_messages
from sidecar.store.dead_letters import DeadLetter
from tests.support.otlp import as_protobuf, classifier_trace
from tests.support.records import iris_record
from tests.support.running import client_of, total
from tests.support.sending import send, stored, sweep
from tests.support.waiting import eventually

ONE_BATCH = {"linger_ms": 60_000, "batch_size": 500_000}


def consume(context, *values, topic="otlp_spans", age=0):
    sent_ms = int((context.clock() - timedelta(seconds=age)).timestamp() * 1000)
    encoded = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in values)
    store_messages(context, [KafkaMessage(topic, 0, n, sent_ms, v) for n, v in enumerate(encoded)])


def letters(api, **parameters):
    return api.get("/v1/dead-letters", params=parameters).json()


def replay(api, letter):
    return api.post(f"/v1/dead-letters/{letter['id']}/replay").json()


def test_a_letter_is_stored_once_its_cause_is_mended_and_its_good_part_not_twice(make_context):
    large, small = classifier_trace(), classifier_trace()
    large.tool("search", {}, "nothing")
    strict = make_context(ingest={"max_trace_parts": 4})
    consume(strict, as_protobuf(large.spans + small.spans))
    api = client_of(strict)
    [letter] = letters(api)
    assert (replay(api, letter)["status"], letters(api)) == ("refused", [letter])

    mended = make_context(topics={"spans": "renamed"})
    api = client_of(mended)

    assert replay(api, letter) == {"id": letter["id"], "status": "stored", "reason": None}
    assert sorted(answer["trace_id"] for answer in stored(api)) == [large.id, small.id]
    assert total(mended, "sidecar_answers_total") == 1
    assert letters(api) == []
    assert api.post(f"/v1/dead-letters/{letter['id']}/replay").status_code == 404


def test_a_replayed_label_does_not_undo_a_later_correction(make_context):
    context = make_context(feedback={"max_pending": 1})
    api = client_of(context)
    api.post("/v1/feedback", json={"answer_id": "fills the queue", "correct": True})
    api.post("/v1/answers", json=iris_record("other"))
    said = [{"answer_id": name, "correct": False} for name in ("a1", "other")]
    consume(context, said, topic="sidecar_feedback", age=60)
    api.post("/v1/answers", json=iris_record())
    api.post("/v1/feedback", json={"answer_id": "a1", "correct": True})

    [letter] = letters(api)
    assert replay(api, letter)["status"] == "stored"

    def history(name):
        return [each["correct"] for each in api.get(f"/v1/feedback?answer_id={name}").json()]

    assert (history("a1"), history("other")) == ([False, True], [False])
    assert api.get("/v1/answers/a1").json()["label"] is True


def test_a_staged_trace_that_broke_the_sweeper_is_replayed(context, api, monkeypatch):
    trace = classifier_trace()
    send(api, trace.spans[:-1])
    with monkeypatch.context() as bug:
        bug.setattr(staging, "assemble", lambda parts: 1 / 0)
        sweep(context, seconds=11)
    [letter] = letters(api)
    assert (letter["kind"], stored(api)) == ("staged", [])

    assert replay(api, letter)["status"] == "stored"
    sweep(context, seconds=11)
    assert [answer["trace_id"] for answer in stored(api)] == [trace.id]


def test_a_letter_whose_payload_was_withheld_is_not_taken_for_stored(context, api):
    with context.transaction() as tx:
        store_dead_letters(
            tx, [DeadLetter("bad", b"", tx.now, "t", kind="traces", altered="it held text")]
        )
    [letter] = letters(api)

    assert replay(api, letter)["reason"] == "there is nothing to replay: it held text"
    assert letters(api) == [letter]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_whole_batch_is_replayed_once_the_limit_is_raised(make_context, kafka, new_topic, codec):
    topic, strict = new_topic(), {"max_body_bytes": 50_000}
    with KafkaProducer(bootstrap_servers=kafka, compression_type=codec, **ONE_BATCH) as producer:
        for name in "abc":
            record = iris_record(name, token_logprobs=[-0.1] * (1000 if name == "b" else 1))
            producer.send(topic, json.dumps(record).encode() + b" " * 30_000)
        producer.flush()
    context = make_context(kafka=kafka, ingest=strict, topics={"spans": topic})
    with closing(open_consumer(context.settings, auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        [[item]] = eventually(lambda: consumer.poll(1000)).values()
    store_messages(context, [KafkaMessage(topic, 0, item.offset, item.timestamp, item.value)])
    api = client_of(context)
    [letter] = letters(api)
    assert "max_body_bytes" in replay(api, letter)["reason"]

    few_values = client_of(make_context(ingest={"max_body_values": 500}))
    assert "at offset 1: the message holds more" in replay(few_values, letter)["reason"]
    assert sorted(answer["id"] for answer in stored(api)) == ["a", "c"]

    api = client_of(make_context())
    assert (replay(api, letter)["status"], letters(api)) == ("stored", [])
    assert sorted(answer["id"] for answer in stored(api)) == ["a", "b", "c"]


def test_a_whole_batch_does_not_escape_erasure(stream, serve):
    padded = json.dumps(iris_record()).encode() + b" " * 100_000
    stream.produce([padded], compression_type="zstd")
    url = serve(**stream.settings, ingest={"max_body_bytes": 50_000}).url

    with httpx.Client(base_url=url, timeout=60) as api:
        [letter] = eventually(lambda: letters(api), timeout=120)
        assert letter["size"] > 0

        api.post("/v1/erasures", json={"session_ids": ["anyone"]}).raise_for_status()
        assert [each["size"] for each in letters(api)] == [0]
        assert "nothing to replay" in replay(api, letter)["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("over_http", [True, False])
def test_a_trace_that_crashes_scoring_costs_no_other_and_is_replayed(
    context, api, monkeypatch, over_http
):
    traces, assemble = [classifier_trace() for _ in range(5)], staging.assemble
    unlucky = traces[3]
    body = as_protobuf([span for trace in traces for span in trace.spans])
    with monkeypatch.context() as bug:
        bug.setattr(
            staging,
            "assemble",
            lambda parts: 1 / 0 if parts[0].trace_id == unlucky.id else assemble(parts),
        )
        if over_http:
            reply = api.post("/v1/traces", content=body)
            refusal = ExportTraceServiceResponse.FromString(reply.content).partial_success
            assert (reply.status_code, refusal.rejected_spans) == (200, len(unlucky.spans))
            assert unlucky.id in refusal.error_message
        else:
            consume(context, body)

    assert {each["trace_id"] for each in stored(api)} == {t.id for t in traces} - {unlucky.id}
    [letter] = letters(api)
    assert "ZeroDivisionError" in letter["reason"]
    assert replay(api, letter)["status"] == "stored"
    assert (len(stored(api)), total(context, "sidecar_answers_total")) == (5, 5)


def test_pages_hold_every_letter_once(context, api):
    junk = [b"\xff" * size for size in range(1, 8)]
    consume(context, *junk)
    consume(context, b"[", topic="sidecar_feedback")

    seen, cursor = [], ""
    while page := letters(api, topic="otlp_spans", limit=3, cursor=cursor):
        seen, cursor = seen + page, page[-1]["cursor"]

    assert sorted(base64.b64decode(letter["payload"]) for letter in seen) == junk
    brief = letters(api, topic="otlp_spans", payloads=False)
    assert sorted((d["size"], d["payload"]) for d in brief) == [(n, None) for n in range(1, 8)]


@pytest.fixture
def command(serve):
    service = serve()

    def run(*arguments):
        line = ["dead-letters", *arguments, "--url", service.url]
        return CliRunner().invoke(app, line, catch_exceptions=False)

    run.service = service
    return run


def test_the_command_lists_replays_and_discards(command, monkeypatch):
    with monkeypatch.context() as bug:
        bug.setattr(staging, "assemble", lambda parts: 1 / 0)
        consume(command.service.context, as_protobuf(classifier_trace().spans), b"\xffjunk")

    listed = command("list")
    assert "otlp_spans[0] at 1, 5 bytes" in listed.stdout
    assert "ZeroDivisionError" in listed.stdout
    assert "raise --limit" in command("list", "--limit", "1").stderr

    replayed = command("replay", "--all")
    assert (replayed.exit_code, "1 of 2 dead letters stored" in replayed.stderr) == (1, True)
    assert len(httpx.get(f"{command.service.url}/v1/answers").json()["answers"]) == 1

    left = json.loads(command("list", "--json").stdout)
    assert base64.b64decode(left["payload"]) == b"\xffjunk"
    assert command("discard").exit_code == 2
    discarded = command("discard", "nobody", left["id"])
    assert (discarded.exit_code, "nobody: there is no such" in discarded.stderr) == (1, True)
    assert command("list").stderr == "there are no dead letters\n"
