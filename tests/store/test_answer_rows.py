"""An answer is read as it was written, and with its text deleted as if it had been stripped."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from sidecar.config.privacy import PrivacySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import ChatRequest, Message, Token, ToolCall, ToolDefinition
from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import ToolUse, Turn
from sidecar.store import answers, texts
from sidecar.store.reasons import reason_sets
from sidecar.store.stripping import EXPIRED, without_text
from sidecar.traces import assemble_closed, read_payload
from tests.support.canary import cells, retain
from tests.support.captures import CAPTURES
from tests.support.databases import on_sqlite
from tests.support.long_chats import LongChat, prose
from tests.support.records import iris_record


def random_turn(rng, number):
    """From few texts, so that requests share their starts and differ in every other way."""

    def words():
        seed = rng.randrange(5)
        return prose(random.Random(seed), (0, 3, 30, 120, 300)[seed]) + rng.choice(["", '"é\\\n'])

    def result():
        odds = {"probabilities": {"a": 0.7, "a long name of a class": 0.3}}
        return rng.choice([words(), {"b": words(), "a": 1.0}, [{"content": words()}], odds, None])

    question = rng.choice([words(), None])
    tools = [ToolUse("t", {"q": words()}, result(), retriever=rng.random() < 0.2) for _ in range(3)]

    def request():
        messages = [Message("system", words()) for _ in range(rng.randrange(3))]
        for _ in range(rng.randrange(8)):
            role = rng.choice(["user", "assistant", "system"])
            messages.append(Message(role, rng.choice([words(), words(), question])))
        for use in tools[: rng.randrange(4)]:
            order = rng.random() < 0.3
            shown = rng.choice([json.dumps(use.result, sort_keys=order), str(use.result)])
            messages.append(Message("assistant", None, (ToolCall("t", use.arguments, "c"),)))
            messages.append(Message("tool", shown, tool_call_id="c"))
        offered = tuple(ToolDefinition("t", words()) for _ in range(rng.randrange(3)))
        return rng.choice([None, ChatRequest(tuple(messages), offered, seed=number)])

    return Turn(
        id=f"a{number:03}",
        service=rng.choice(["shop", "clinic"]),
        model=rng.choice([None, "", "m"]),
        library=rng.choice([None, "l" * 300]),
        tags=rng.choice([{}, {"z": "1", "a": "2"}]),
        question=question,
        answer=rng.choice([words(), None]),
        tokens=rng.choice([None, (Token(-0.5, "It"), Token(None))]),
        tools=tuple(tools),
        steps=(TurnStep("model", text=rng.choice([None, words()])),),
        request=request(),
        partial_request=request(),
        call_request=request(),
        gaps=rng.choice([{}, {"answer": "the model call failed: canary"}]),
    )


def captured_turns():
    for capture in CAPTURES[::3]:
        traces = {}
        for body in capture.bodies:
            for part in read_payload(body.data, body.signal).parts:
                traces.setdefault(part.trace_id, []).append(part)
        for parts in traces.values():
            yield from assemble_closed(parts)


def as_json(stored):
    """Unlike `==`, it tells 1 from 1.0 in a result, and sees the order of keys."""
    typed = (msgspec.json.decode(msgspec.json.encode(each), type=StoredAnswer) for each in stored)
    return {each.id: msgspec.json.encode(each) for each in typed}


@pytest.mark.slow
@pytest.mark.parametrize("class_names", [True, False])
def test_what_is_read_is_what_was_written_and_then_what_stripping_leaves(context, class_names):
    rng, now = random.Random(class_names), context.clock()
    turns = [*(random_turn(rng, number) for number in range(120)), *captured_turns()]
    drawn = Evidence((Sample("a"), Sample("canary")), votes=(Vote("a"), Vote("a canary vote")))
    by_id = {t.id: context.scorer.score(t, rng.choice([Evidence(), drawn]), now) for t in turns}
    written, privacy = list(by_id.values()), PrivacySettings(keep_class_names=class_names)

    with context.database.transaction() as connection:
        answers.add(connection, written[:40], class_names)
        answers.add(connection, written[40:], class_names)
        assert as_json(answers.lock(connection, by_id)) == as_json(written)
        answers.save(connection, written[::2])
        assert as_json(answers.lock(connection, by_id)) == as_json(written)
        requests = dict.fromkeys(("request", "partial_request", "call_request"))
        listed = {each.id: each.turn for each in answers.newest(connection, [], 1000)}
        for key, turn in listed.items():
            assert replace(turn, **requests) == replace(by_id[key].turn, **requests)

        texts.remove(connection, by_id)

        bare = [without_text(each, EXPIRED, privacy) for each in written]
        assert as_json(answers.lock(connection, by_id)) == as_json(bare)


@on_sqlite
def test_a_long_run_holds_each_text_once(context, api):
    chat = LongChat("ada", 1, steps=30)
    api.post("/v1/answers", json=chat.record(0)).raise_for_status()

    everything = "".join(cells(context).values())

    question, results, answer = chat.turns[0]
    for text in (question, answer, *(each["notes"] for each in results)):
        assert everything.count(text) == 1


def test_answers_share_their_reasons_until_the_last_is_deleted(context, api):
    def sets():
        with context.database.read() as connection:
            return connection.scalar(select(func.count()).select_from(reason_sets))

    api.post("/v1/answers", json=[iris_record(f"a{n}") for n in range(9)]).raise_for_status()
    api.post("/v1/answers", json=iris_record("kept")).raise_for_status()
    api.post("/v1/feedback", json={"id": "kept", "correct": True}).raise_for_status()
    before = api.get("/v1/answers/kept").json()["unavailable"]
    assert 1 <= sets() <= 3

    retain(context, days=364)
    assert api.get("/v1/answers/kept").json()["unavailable"] == before

    retain(context, days=2)
    assert sets() == 0
