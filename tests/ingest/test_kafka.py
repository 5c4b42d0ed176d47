import base64
import random
from contextlib import closing

import httpx
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError
from sqlalchemy import select

from sidecar.ingest import staging
from sidecar.store.tables import answers
from sidecar.store.traces import traces as staged_traces
from tests.support.captures import CAPTURES, assert_matches
from tests.support.otlp import as_json, as_protobuf, classifier_trace, reshuffle
from tests.support.records import iris_record
from tests.support.running import all_rows, total
from tests.support.sending import stored
from tests.support.services.kafka import unique_name
from tests.support.waiting import eventually


@pytest.fixture
def start(stream, postgres_url, serve, cleanup):
    def start_replica(**settings):
        defaults = {"database": postgres_url, "roles": ["ingest", "api"], **stream.settings}
        service = serve(**defaults | settings)
        return service, cleanup.enter_context(httpx.Client(base_url=service.url, timeout=60))

    return start_replica


@pytest.fixture
def admin(kafka):
    with closing(KafkaAdminClient(bootstrap_servers=kafka)) as client:
        yield client


def test_every_codec_and_encoding_is_read_and_a_second_sending_changes_nothing(stream, start):
    service, api = start()
    codecs = [None, "gzip", "snappy", "lz4", "zstd"]
    traces = {codec: [classifier_trace(), classifier_trace()] for codec in codecs}

    def send_everything():
        for codec, (one, other) in traces.items():
            values = [
                as_protobuf(one.spans),
                as_json(other.spans),
                iris_record(f"r-{codec}"),
                b"junk",
            ]
            stream.produce(values, compression_type=codec)
        labels = [{"answer_id": "r-zstd", "correct": correct} for correct in (True, True)]
        stream.produce(labels, "feedback", partition=0)
        stream.wait_until_committed()
        names = ("sidecar_answers_total", "sidecar_labels_total", "sidecar_dead_letters_total")
        eventually(lambda: not all_rows(service.context)["outbox"])  # Notifications have gone.
        return all_rows(service.context), [total(service.context, name) for name in names]

    first = send_everything()

    sent = {trace.id for pair in traces.values() for trace in pair} | {f"r-{c}" for c in codecs}
    assert {answer["trace_id"] or answer["id"] for answer in stored(api)} == sent
    assert first[1] == [15, 1, 1]
    assert send_everything() == first


def test_what_cannot_be_stored_becomes_a_dead_letter_and_the_stream_goes_on(
    stream, start, monkeypatch
):
    before, after, fatal = classifier_trace(), classifier_trace(), classifier_trace()
    real = staging.assemble
    monkeypatch.setattr(
        staging, "assemble", lambda p: 1 / 0 if p[0].trace_id == fatal.id else real(p)
    )
    values = [
        as_protobuf(before.spans),
        b"\xffjunk",
        iris_record(),
        iris_record(answer="Setosa."),
        as_protobuf(fatal.spans),
        as_protobuf(after.spans),
    ]
    stream.produce(values, partition=1)
    stream.produce([{"answer_id": "a1"}], "feedback")

    _, api = start()
    stream.wait_until_committed()

    assert {answer["trace_id"] for answer in stored(api)} == {before.id, None, after.id}
    letters = {
        (d["topic"], d["partition"], d["offset"]): d for d in api.get("/v1/dead-letters").json()
    }
    spans, feedback = stream.topics["spans"], stream.topics["feedback"]
    causes = {
        (spans, 1, 1): "protobuf",
        (spans, 1, 3): "other content",
        (spans, 1, 4): "ZeroDivisionError",
        (feedback, 0, 0): "`correct`",
    }
    assert letters.keys() == causes.keys()
    assert all(cause in letters[place]["reason"] for place, cause in causes.items())
    assert base64.b64decode(letters[spans, 1, 1]["payload"]) == b"\xffjunk"


def test_captures_shuffled_over_partitions_and_two_consumers_give_their_answers(
    stream, start, admin
):
    replicas = [start(ingest={"idle_timeout": "1s"}) for _ in range(2)]

    def both_have_joined():
        group = admin.describe_groups([stream.group])[stream.group]
        return group["group_state"] == "Stable" and len(group["members"]) == 2

    eventually(both_have_joined, timeout=60)
    bodies = [body for capture in CAPTURES for body in capture.bodies]
    stream.produce_bodies(reshuffle(bodies, random.Random(7), batches=16))
    stream.wait_until_committed()

    service, api = replicas[0]

    def all_assembled():
        with service.context.database.read() as connection:
            return not connection.scalar(staged_traces.select().where(staged_traces.c.waiting))

    eventually(all_assembled)
    assert_matches(stored(api), [answer for capture in CAPTURES for answer in capture.expected])
    assert all(total(service.context, "sidecar_answers_total") > 0 for service, _ in replicas)


def test_reading_the_topics_again_does_not_undo_a_correction(stream, start):
    stream.produce([iris_record(top=0.99)])
    said = [{"answer_id": "a1", "correct": correct} for correct in (False, False, True)]
    stream.produce(said, "feedback", partition=0)
    service, api = start()
    stream.wait_until_committed()
    assert stored(api)[0]["label"] is True
    api.post("/v1/feedback", json={"answer_id": "a1", "correct": False})
    before = all_rows(service.context)

    stream.group = unique_name()
    start(kafka_group=stream.group)
    stream.wait_until_committed()

    assert all_rows(service.context) == before
    assert stored(api)[0]["label"] is False


def test_no_offset_is_committed_while_the_database_is_down(own_postgres, stream, start):
    service, api = start(database=own_postgres.url)
    eventually(lambda: api.get("/readyz").is_success)

    own_postgres.stop()
    stream.produce([iris_record(f"a{n}") for n in range(6)])
    eventually(lambda: api.get("/readyz").json()["failing"] == ["kafka", "database"])
    stream.produce([iris_record(f"b{n}") for n in range(6)])
    eventually(lambda: total(service.context, "sidecar_consumer_lag_messages") == 12)

    refused = api.post("/v1/traces", content=as_protobuf(classifier_trace().spans))
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    assert api.get("/healthz").status_code == 200
    assert stream.uncommitted() == 12

    own_postgres.start()
    stream.wait_until_committed()
    assert {answer["id"] for answer in stored(api)} == {f"{x}{n}" for x in "ab" for n in range(6)}
    eventually(lambda: api.get("/readyz").is_success)


def test_messages_are_stored_while_the_lag_cannot_be_measured(stream, start, monkeypatch):
    def no_leader(*_args, **_options):
        raise KafkaTimeoutError("one partition has no leader")

    monkeypatch.setattr(KafkaConsumer, "end_offsets", no_leader)
    stream.produce([iris_record()])
    _, api = start()

    assert [answer["id"] for answer in eventually(lambda: stored(api), timeout=60)] == ["a1"]


def test_a_partition_that_is_added_later_is_read(admin, stream, start):
    _, api = start()
    eventually(lambda: api.get("/readyz").is_success)

    admin.create_partitions({stream.topics["spans"]: 3})
    stream.produce([iris_record()], partition=2)

    assert [answer["id"] for answer in eventually(lambda: stored(api), timeout=60)] == ["a1"]


def test_a_partition_of_large_messages_is_not_starved_by_one_of_small_messages(stream, start):
    small = [iris_record(f"small{n}", question="a " * 5_000) for n in range(200)]
    large = [iris_record(f"large{n}", question="a " * 150_000) for n in range(3)]
    stream.produce(small, partition=0)
    stream.produce(large, partition=1)

    service, _ = start()
    stream.wait_until_committed()

    with service.context.database.read() as connection:
        ids = connection.scalars(select(answers.c.id).order_by(answers.c.received_at)).all()
    assert len(ids) == 203
    assert ids[-1].startswith("small")


def test_messages_that_expire_unread_raise_the_alert_but_not_for_a_new_group(stream, start, admin):
    partition = TopicPartition(stream.topics["spans"], 0)
    stream.produce([iris_record(f"r{n}") for n in range(3)], partition=0)
    admin.delete_records({partition: 2})
    service, _ = start()
    stream.wait_until_committed()
    service.__exit__()
    stream.produce([iris_record(f"r{n}") for n in range(3, 8)], partition=0)
    admin.delete_records({partition: 7})

    service, api = start()
    stream.wait_until_committed()

    assert {answer["id"] for answer in stored(api)} == {"r2", "r7"}
    [letter] = api.get("/v1/dead-letters").json()
    assert "offsets 3 to 6" in letter["reason"]
    assert total(service.context, "sidecar_dead_letters_total") == 1
