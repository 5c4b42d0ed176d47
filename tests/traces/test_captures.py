"""Every capture of a real library gives the answers that can be recovered from it."""

import random
from datetime import UTC, datetime

import msgspec
import pytest

from sidecar.answers.presenting import present
from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.traces import assemble
from tests.support.captures import CAPTURES, Capture, assert_matches
from tests.support.otlp import reshuffle
from tests.support.turns import parts_by_trace, turns_in

every_capture = pytest.mark.parametrize("capture", CAPTURES, ids=str)
SCORER = Scorer(Settings())


def answers_of(turns):
    answers = [present(SCORER.score(turn, Evidence(), datetime.now(UTC))) for turn in turns]
    return msgspec.json.decode(msgspec.json.encode(answers))


def test_no_capture_has_gone_missing():
    assert len(CAPTURES) >= 77


@every_capture
def test_a_capture_gives_its_expected_answers(capture):
    turns = turns_in(capture.bodies)

    assert_matches(answers_of(turns), capture.expected)
    offered = [bool(turn.request and turn.request.tools) for turn in turns]
    for turn, has_tools, expected in zip(turns, offered, capture.expected, strict=True):
        assert turn.replied
        assert turn.request is None or has_tools == expected["has_tool_definitions"]


@every_capture
def test_order_batches_and_encoding_change_nothing(capture):
    shuffled = reshuffle(capture.bodies, random.Random(capture.name))

    assert turns_in(shuffled + shuffled[:1]) == turns_in(capture.bodies)


@every_capture
def test_parts_survive_being_stored(capture):
    for parts in parts_by_trace(capture.bodies).values():
        assert msgspec.json.decode(msgspec.json.encode(parts), type=list[ParsedSpan]) == parts


@every_capture
def test_as_parts_arrive_turns_only_grow_and_share_nothing(capture):
    rng = random.Random(capture.name)
    for parts in parts_by_trace(capture.bodies).values():
        for order in [parts, parts[::-1], *(rng.sample(parts, len(parts)) for _ in range(4))]:
            answered = []
            for count in range(1, len(order) + 1):
                turns = assemble(order[:count])
                ids = [part_id for turn in turns for part_id in turn.part_ids]
                assert len(ids) == len(set(ids))
                for earlier in answered:
                    assert any(earlier <= set(turn.part_ids) for turn in turns), (count, order)
                answered = [set(turn.part_ids) for turn in turns if turn.replied]


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("anthropic-sdk", "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"),
        ("openinference-langchain", "OPENINFERENCE_HIDE_INPUTS"),
        ("openinference-openai", "OPENINFERENCE_HIDE_INPUTS"),
        ("openlit", "capture_message_content=True"),
        ("otel-openai-v2-latest", "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        ("otel-openai-v2-logs", "CAPTURE_MESSAGE_CONTENT=true"),
        ("pydantic-ai", "include_content=True"),
        ("traceloop-openai", "TRACELOOP_TRACE_CONTENT=true"),
        ("traceloop-openai-legacy", "TRACELOOP_TRACE_CONTENT=true"),
        ("vercel-ai-6", "recordInputs"),
    ],
)
def test_with_content_off_the_answer_names_the_switch_and_is_not_plain_chat(name, fix):
    [answer] = answers_of(turns_in(Capture(f"{name}/content_off").bodies))

    assert all(fix in answer["gaps"][gap] for gap in ("question", "answer", "tools", "request"))
    assert answer["scores"]["tool_entropy"] is None
    assert answer["flagged"] is None


@pytest.mark.parametrize(
    ("name", "gaps", "limit"),
    [
        ("openinference-openai/truncated", {"logprobs", "tool_definitions"}, "LENGTH_LIMIT"),
        (
            "openinference-openai-sdk137/long_history",
            {"logprobs", "request", "tool_definitions"},
            "COUNT_LIMIT",
        ),
        (
            "traceloop-openai-legacy/long_history",
            {"question", "answer", "tools", "request", "logprobs"},
            "COUNT_LIMIT",
        ),
        ("openinference-openai/long_history", set(), "_LIMIT"),
    ],
)
def test_what_a_limit_took_is_named_with_the_limit(name, gaps, limit):
    [turn] = turns_in(Capture(name).bodies)

    assert {gap for gap, reason in turn.gaps.items() if limit in reason} == gaps


@pytest.mark.parametrize(
    "library",
    [
        "langfuse",
        "openinference-langchain",
        "openinference-openai",
        "otel-genai-langchain",
        "pydantic-ai",
        "traceloop-langchain",
        "vercel-ai-6",
    ],
)
def test_the_session_is_read_where_the_library_records_it(library):
    [turn] = turns_in(Capture(f"{library}/classifier").bodies)

    assert (turn.session_id, turn.service) == ("session-42", "demo-app")
