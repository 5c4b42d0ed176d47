"""Session ids, user ids and tags, wherever a trace has them."""

import json
import random

import pytest

from sidecar.traces import assemble, read_payload
from tests.support.captures import Body
from tests.support.otlp import Trace, export, key_values, reshuffle, text
from tests.support.turns import QUESTION, turns_of


def in_both_encodings(*documents):
    found = []
    for encoding in ("json", "protobuf"):
        signals = ["traces" if "resourceSpans" in each else "logs" for each in documents]
        bodies = [
            Body(s, "json", json.dumps(d).encode()) for s, d in zip(signals, documents, strict=True)
        ]
        sent = reshuffle(bodies, random.Random(0), encoding=encoding)
        found.append(
            assemble(p for body in sent for p in read_payload(body.data, body.signal).parts)
        )
    assert found[0] == found[1]
    return found[0]


def with_resource(document, attributes):
    [[resource]] = document.values()
    resource["resource"]["attributes"] += key_values(attributes)
    return document


@pytest.mark.parametrize("place", ["call", "root", "sibling", "log", "resource", "other service"])
@pytest.mark.parametrize(
    "ids",
    [
        {"session.id": "s", "user.id": "7"},
        {"gen_ai.conversation.id": "s", "enduser.id": 7},
        {"langfuse.session.id": "s", "langfuse.user.id": "7"},
        {
            f"traceloop.association.properties.{k}_id": v
            for k, v in (("session", "s"), ("user", "7"))
        },
        {"ai.telemetry.metadata.sessionId": "s", "ai.settings.context.userId": "7"},
        {"mlflow.trace.session": '"s"', "mlflow.trace.user": '"7"'},
        {"metadata": '{"thread_id": "s", "user_id": 7}'},
    ],
    ids=lambda ids: next(iter(ids)),
)
def test_ids_are_found_wherever_they_are(ids, place):
    def at(*names):
        return ids if place in names else {}

    trace = Trace()
    trace.chat([QUESTION], "Setosa.", at("call"))
    query = trace.span("SELECT", at("sibling"))
    root = trace.root(at("root"))
    log = {"traceId": trace.id, "timeUnixNano": "1", "attributes": key_values(at("log"))}

    [turn] = in_both_encodings(
        with_resource(export([trace.spans[0], root]), at("resource")),
        with_resource(export([query], service="db"), at("other service")),
        export([log], "logs"),
    )

    assert (turn.session_id, turn.other_session_ids, turn.user_ids) == ("s", (), ("7",))


def test_the_calls_own_session_is_the_turns_and_the_others_are_kept():
    trace = Trace()
    trace.chat([QUESTION], "Setosa.", {"session.id": "b", "gen_ai.conversation.id": "c"})
    trace.root({"session.id": "a"})

    [turn] = turns_of(trace.spans)

    assert (turn.session_id, turn.other_session_ids) == ("c", ("a", "b"))


def test_in_a_batch_of_many_sessions_a_turn_keeps_its_own_and_the_whole_traces():
    trace = Trace()
    for number in range(120):
        trace.chat([text("user", f"Q{number}")], "A.", {"session.id": f"s{number}"})
    trace.root({"user.id": "operator"})

    found = [(turn.sessions, turn.user_ids) for turn in turns_of(trace.spans)]

    assert found == [((f"s{number}",), ("operator",)) for number in range(120)]


@pytest.mark.parametrize(
    ("own", "root", "tags"),
    [
        ({}, {}, {}),
        ({"gen_ai.prompt.name": "refund", "gen_ai.prompt.version": 7}, {}, {"prompt": "refund@7"}),
        ({"llm.prompt_template.version": "v2"}, {}, {"prompt": "v2"}),
        ({"mlflow.linkedPrompts": '[{"name": "a", "version": "3"}]'}, {}, {"prompt": "a@3"}),
        ({}, {"traceloop.prompt.key": "refund"}, {"prompt": "refund"}),
        ({"langfuse.release": "2.0"}, {}, {"release": "2.0"}),
        ({}, {"langfuse.environment": "test"}, {"environment": "test"}),
    ],
)
def test_tags_come_from_spans_and_else_from_the_resource(own, root, tags):
    trace = Trace()
    trace.chat([QUESTION], "Setosa.", own)
    trace.root(root)
    resource = {"service.version": "1.4", "deployment.environment.name": "live"}

    [turn] = in_both_encodings(with_resource(export(trace.spans), resource))

    assert turn.tags == {"release": "1.4", "environment": "live"} | tags


def test_the_release_of_a_gateway_is_not_the_apps():
    trace = Trace()
    call, root = trace.chat([QUESTION], "Setosa."), trace.root({"session.id": "s"})
    gateway = with_resource(export([root], service="gateway"), {"service.version": "9"})

    [turn] = in_both_encodings(export([call]), gateway)

    assert (turn.tags, turn.session_id) == ({}, "s")
