"""Both OTLP encodings, as senders really write them."""

import base64
import json

import msgspec
import pytest

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.traces import assemble, read_document, read_payload
from tests.support.otlp import (
    START,
    Trace,
    any_value,
    as_json,
    as_protobuf,
    classifier_trace,
    export,
    key_values,
    text,
)
from tests.support.turns import turns_of

both_encodings = pytest.mark.parametrize("encode", [as_json, as_protobuf])
RECORD = {"question": "Which?", "answer": "This."}


def only_turn(data):
    payload = read_payload(data)
    assert payload.rejected == []
    [turn] = assemble(payload.parts)
    return turn


def chat(question="Which?", answer="This.", attributes=None, **options):
    trace = Trace()
    return trace.chat([text("user", question)], answer, attributes, parent=None, **options)


def log(name, body=None, attributes=None, **fields):
    return {
        "timeUnixNano": str(START),
        "eventName": name,
        "body": any_value(body),
        "attributes": key_values(attributes or {}),
        **fields,
    }


@both_encodings
def test_nul_and_lone_surrogates_become_replacement_characters(encode):
    trace = classifier_trace("Why\x00?", "So\ud83d\x00.", result={"k\x00": "\udc00"})

    turn = only_turn(encode(trace.spans, service="a\x00b"))

    assert (turn.question, turn.answer) == ("Why\ufffd?", "So\ufffd\ufffd.")
    assert (turn.tools[0].result, turn.service) == ({"k\ufffd": "\ufffd"}, "a\ufffdb")
    assert b"\\u0000" not in msgspec.json.encode(turn).replace(b"\\\\u0000", b"")


def test_one_invalid_byte_in_protobuf_costs_one_character():
    data = as_protobuf([chat(answer="caf#"), chat(answer="Fine.")]).replace(b"caf#", b"caf\xe9")

    answers = [assemble([part])[0].answer for part in read_payload(data).parts]

    assert answers == ["caf\ufffd", "Fine."]


@pytest.mark.parametrize("written", ["25", 25])
def test_an_integer_may_be_a_string_or_a_number(written):
    span = chat()
    span["attributes"].append({"key": "gen_ai.request.max_tokens", "value": {"intValue": written}})

    assert only_turn(as_json([span])).request.max_tokens == 25


@pytest.mark.parametrize(
    "spell",
    [str.upper, lambda hexadecimal: base64.b64encode(bytes.fromhex(hexadecimal)).decode()],
)
def test_ids_in_upper_case_or_base64_are_the_same_ids(spell):
    spans = classifier_trace(trace_id="fbff" + "ab" * 14).spans
    keys = ("traceId", "spanId", "parentSpanId")

    respelled = [span | {key: spell(span[key]) for key in keys} for span in spans]

    assert only_turn(as_json(respelled)) == only_turn(as_protobuf(spans))


def test_field_names_may_be_those_of_the_proto_files():
    data = as_json([chat()])
    snake = data
    for name in ("resourceSpans", "scopeSpans", "traceId", "spanId", "stringValue"):
        spelled = "".join(f"_{c.lower()}" if c.isupper() else c for c in name)
        snake = snake.replace(name.encode(), spelled.encode())

    assert only_turn(snake) == only_turn(data)


@both_encodings
def test_a_six_megabyte_data_uri_leaves_a_placeholder(encode):
    question = "Look: data:image/png;base64," + "QUJD" * 1_500_000

    payload = read_payload(encode([chat(question)]))

    assert assemble(payload.parts)[0].question == "Look: [image/png, 6000022 characters]"
    assert len(msgspec.json.encode(payload.parts)) < 1000


@both_encodings
@pytest.mark.parametrize("time", [0, 2**64 - 1, 1_798_190_000])
def test_an_unusable_time_is_left_for_the_time_of_receipt(encode, time):
    times = {"startTimeUnixNano": str(time), "endTimeUnixNano": str(time)}

    turn = only_turn(encode([span | times for span in classifier_trace().spans]))

    assert (turn.time, turn.answer, len(turn.tools)) == (None, "Versicolor.", 1)


@both_encodings
def test_http_database_and_embedding_spans_leave_only_links(encode):
    trace = Trace()
    trace.span("GET", {"http.url": "http://shop.example/" + "x" * 5000, "session.id": "s"})
    trace.span("SELECT", {"db.statement": "SELECT 1", "traceloop.association.properties.x": "y"})
    trace.span("embeddings", {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e"})
    trace.span("embed", {"openinference.span.kind": "EMBEDDING", "llm.model_name": "e"})
    trace.span("embed", {"llm.request.type": "embedding", "gen_ai.prompt.0.content": "Hello"})

    parts = read_payload(encode(trace.spans)).parts

    assert [part.relevant for part in parts] == [False] * 5
    assert len(msgspec.json.encode(parts)) < 5 * 200
    assert assemble(parts) == []


def test_a_span_with_a_remote_parent_is_a_root():
    trace = Trace()
    spans = [trace.span("a", flags=0x301), trace.span("b", flags=0x101), trace.root()]

    assert [part.root for part in read_payload(as_protobuf(spans)).parts] == [True, False, True]


@pytest.mark.parametrize(
    "broken",
    [
        {"traceId": "abc"},
        {"spanId": "0" * 16},
        {"traceId": 7},
        {"attributes": "none"},
        {"attributes": [{"key": "gen_ai.request.seed", "value": {"intValue": "seven"}}]},
        {"status": "bad"},
    ],
)
def test_a_malformed_span_is_refused_alone(broken):
    payload = read_payload(as_json([chat(answer="One."), chat() | broken, 5, chat(answer="Two.")]))

    assert [assemble([part])[0].answer for part in payload.parts] == ["One.", "Two."]
    assert len(payload.rejected) == 2


def test_a_result_nested_too_deeply_is_refused_alone():
    trace, deep = Trace(), {}
    for _ in range(150):
        deep = {"a": deep}
    trace.span("t", {"gen_ai.tool.name": "t", "gen_ai.tool.call.result": deep})

    payload = read_payload(as_json([*trace.spans, chat()]))

    assert len(payload.parts) == 1
    assert "nested" in payload.rejected[0]


@pytest.mark.parametrize("hint", ["traces", "logs", None])
def test_the_signal_is_told_by_content_whatever_the_hint(hint):
    record = log("gen_ai.user.message", {"content": "Hi"}, traceId="1" * 32, spanId="2" * 16)

    [span] = read_payload(as_protobuf([chat()]), hint).parts
    [logged] = read_payload(as_protobuf([record], "logs"), hint).parts

    assert (span.log_index, logged.log_index, logged.parent_id) == (None, 0, "2" * 16)


@pytest.mark.parametrize("bracket", [b"[", b"{"])
def test_protobuf_that_starts_like_json_is_still_protobuf(bracket):
    span = {"traceId": "1" * 32, "spanId": "2" * 16}
    sizes = (as_protobuf([span | {"name": "n" * size}]) for size in range(99))

    data = next(data for data in sizes if data[1:2] == bracket)

    assert len(read_payload(data).parts) == 1


@pytest.mark.parametrize("data", [b"", b"{}", b"[]", b'{"resourceSpans": []}'])
def test_an_empty_request_is_valid(data):
    payload = read_payload(data)

    assert (payload.parts, payload.records, payload.rejected) == ([], [], [])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"hello", "neither JSON nor"),
        (b"\x10\x01", "neither JSON nor"),
        (as_protobuf([chat()])[:-9], "neither JSON nor"),
        (b'{"resourceSpans": [', "not valid JSON"),
        (b'{"resourceSpans": 3}', "resourceSpans must be an array"),
        (b'{"resourceMetrics": []}', "metrics"),
        (b'{"question": "Which?"}', "answer"),
        (b"[" * 100_000, "nested"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_says_why(data, reason):
    with pytest.raises(InvalidInputError, match=reason):
        read_payload(data)


def test_an_array_may_mix_records_and_exports_and_names_its_bad_item():
    data = "\ufeff" + json.dumps([RECORD, {"question": 1}, export([chat()])])

    payload = read_payload(data.encode())

    assert (len(payload.records), len(payload.parts)) == (1, 1)
    assert payload.rejected[0].startswith("item 2: not a valid record")


def test_ordinary_logs_are_ignored():
    line = log("", "the app started", traceId="1" * 32)

    assert read_payload(as_protobuf([line], "logs")) == read_payload(b"")


def test_a_logged_call_outside_any_trace_is_an_answer_but_a_lone_message_is_refused():
    details = {
        "gen_ai.request.model": "m",
        "gen_ai.input.messages": [text("user", "Which?")],
        "gen_ai.output.messages": [text("assistant", "This.")],
    }
    logs = [log("gen_ai.client.inference.operation.details", None, details)]
    lone = read_document(export([log("gen_ai.user.message", {"content": "Hi"})], "logs"))

    assert [turn.answer for turn in turns_of([], logs)] == ["This."]
    assert "no trace id" in lone.rejected[0]


@both_encodings
def test_evaluations_are_read_from_events_and_logs(encode):
    judged = {"gen_ai.evaluation.name": "correctness", "gen_ai.evaluation.score.value": 1}
    event = {"name": "gen_ai.evaluation.result", "timeUnixNano": str(START)}
    trace = Trace()
    span = trace.span("judge", events=[event | {"attributes": key_values(judged)}])
    by_response = {
        "event.name": "gen_ai.evaluation.result",
        "gen_ai.evaluation.name": "toxicity",
        "gen_ai.evaluation.score.label": "pass",
        "gen_ai.evaluation.explanation": "Polite.",
        "gen_ai.response.id": "r1",
    }
    logs = [log("", None, by_response), log("", None, by_response | {"error.type": "timeout"})]

    assert read_payload(encode([span])).evaluations == [
        Evaluation("correctness", 1.0, trace_id=trace.id, span_id=span["spanId"], time_ns=START)
    ]
    assert read_payload(encode(logs, signal="logs")).evaluations == [
        Evaluation("toxicity", None, "pass", "Polite.", response_id="r1", time_ns=START)
    ]


def test_an_evaluation_of_nothing_is_refused():
    nameless = log("gen_ai.evaluation.result", None, {"gen_ai.evaluation.name": "correctness"})

    payload = read_document(export([nameless], "logs"))

    assert payload.evaluations == []
    assert "gen_ai.response.id" in payload.rejected[0]
