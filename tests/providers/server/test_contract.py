"""What every provider must do, through its real client."""

import threading

import pytest
from msgspec.structs import replace

from sidecar.config.resample import ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import UnavailableError
from sidecar.providers.checks import check_backends
from sidecar.providers.model import Prompt
from sidecar.providers.server import ServerModel, exchange
from tests.support.model_server import Says, in_turn
from tests.support.provider_mocks import KEY, PROMPT_TOKENS, REPLY_TOKENS
from tests.support.replayable import CLASSIFY, replayable_record, resampled
from tests.support.services.server import free_port

SAME = "It is versicolor."
HELLO = ChatRequest((Message("user", "Hello?"),))
TOOLS = (ToolDefinition("find", "Finds an order."), ToolDefinition("refund", strict=True))
REFUND = ChatRequest((Message("user", "Refund order 7."),), TOOLS)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(exchange, "_FIRST_BACKOFF", 0.001)


def model_on(provider, key=None, stop=None, **settings):
    return ServerModel(ModelSettings(**provider.backend(**settings)), "m", key, stop=stop)


def draw(model, request=HELLO, **options):
    [reply] = model.generate([Prompt(request, **options)])
    return reply


@pytest.mark.slow
def test_it_draws_the_samples_and_counts_what_the_provider_does(provider):
    provider.script = in_turn("Red", "Blue")
    reply = draw(model_on(provider), n=10, max_tokens=30)
    assert sorted(each.text for each in reply.completions) == ["Blue"] * 5 + ["Red"] * 5
    assert (reply.problem, reply.note) == (None, None)
    assert reply.tokens_spent == PROMPT_TOKENS * len(provider.heard) + REPLY_TOKENS * 10
    assert {(heard.model, heard.limit) for heard in provider.heard} == {("m", 30)}


def test_a_history_of_finished_calls_arrives_whole_and_a_call_comes_back(provider):
    calls = (ToolCall("find", {"order_id": 7}, "functions.find:0"), ToolCall("find", {}, "c2"))
    messages = (
        Message("system", "Be brief."),
        Message("assistant", "How can I help?"),
        Message("user", "Refund order 7."),
        Message("assistant", "Looking.", calls),
        Message("tool", '{"total_due": 40}', tool_call_id="functions.find:0"),
        Message("tool", "Error: no id", tool_call_id="c2", failed=True),
        Message("assistant", "Sure?"),
        Message("user", "Yes."),
        Message("assistant", "", (ToolCall("find", {"order_id": 8}, "c3"),)),
        Message("tool", "[]", tool_call_id="c3"),
    )
    provider.script = in_turn(Says(calls=[("refund", {"order_id": 7})]))
    reply = draw(model_on(provider), ChatRequest(messages, TOOLS), temperature=0)
    assert [each.tool_calls for each in reply.completions] == [
        (ToolCall("refund", {"order_id": 7}),)
    ]
    assert provider.heard[-1].tools == ["find", "refund"]
    assert [each for each in provider.heard[-1].said if each != ("user", "(start)")] == [
        ("system", "Be brief."),
        ("assistant", "How can I help?"),
        ("user", "Refund order 7."),
        ("assistant", "Looking."),
        ("call", "find", {"order_id": 7}),
        ("call", "find", {}),
        ("result", "find", '{"total_due": 40}'),
        ("result", "find", "Error: no id"),
        ("assistant", "Sure?"),
        ("user", "Yes."),
        ("call", "find", {"order_id": 8}),
        ("result", "find", "[]"),
    ]


def test_a_history_with_gaps_is_still_taken(provider):
    messages = (
        Message("user", "Refund order 7."),
        Message("assistant", None, (ToolCall("find", None, "c1"),)),
        Message("tool", "", tool_call_id="c1", failed=True),
        Message("system", "Now answer."),
        Message("assistant", ""),
        Message("user", "Well?"),
    )
    reply = draw(model_on(provider), ChatRequest(messages, tool_choice="required"))
    assert (len(reply.completions), reply.problem) == (1, None)
    assert [said[-1] for said in provider.heard[-1].said[-2:]] == ["Now answer.", "Well?"]


def test_the_app_s_constraints_are_replayed(provider):
    model, schema = model_on(provider), {"type": "object", "properties": {"is_ok": {}}}

    def heard(**constraints):
        assert draw(model, replace(REFUND, **constraints)).problem is None
        return provider.heard[-1]

    assert heard(tool_choice="required").choice == "required"
    assert heard(tool_choice="required", allowed_tools=("refund",)).choice == "refund"
    assert heard(allowed_tools=("find",)).tools == ["find"]
    forbidden = heard(tool_choice="none")
    assert forbidden.choice == "none" or not forbidden.tools
    assert heard(reasoning_effort="low").effort == "low"
    wrapped = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
    assert heard(response_format=wrapped).schema == schema


def test_a_stop_sequence_ends_the_reply_even_where_the_api_has_none(provider):
    provider.script = in_turn("One line.\nAnother.")
    reply = draw(model_on(provider), replace(HELLO, stop=("\n",)))
    assert [each.text for each in reply.completions] == ["One line."]


def agreeing(provider, *replies):
    """Rewords and judges when asked to, calls the tool first, and then gives these replies."""
    answers = in_turn(*replies)

    def script(heard):
        if heard.said[0][1].startswith("Paraphrase"):
            question = heard.said[-1][1].removeprefix("Message: ")
            return "\n".join(f"{word}, {question}" for word in ("So", "Well", "Now", "Hi"))
        if heard.said[0][1].startswith("You check"):
            return "Yes" if "versicolor" not in heard.said[-1][1] else "No"
        return answers(heard) if heard.said[-1][0] == "result" else CLASSIFY

    provider.script = script


@pytest.mark.parametrize("thinks", [False, True], ids=["at once", "after thoughts"])
def test_a_model_that_always_agrees_has_no_entropy(provider, thinks):
    provider.thinks = thinks
    agreeing(provider, SAME)
    evidence, assessment = resampled(provider, replayable_record(), paraphrases=3)
    assert (len(evidence.samples), assessment.scores.semantic_entropy) == (10, 0)
    assert (len(evidence.votes), assessment.scores.ensemble_certainty) == (3, 1)


def test_a_model_that_disagrees_has_the_entropy_of_its_split(provider):
    agreeing(provider, SAME, "It is virginica.")
    _, assessment = resampled(provider, replayable_record(), paraphrases=0, samples=4)
    assert assessment.scores.semantic_entropy == pytest.approx(0.693, abs=0.001)


def test_a_cut_filtered_refused_or_broken_choice_is_no_meaning(provider):
    odd = [Says("It is virginica", finish=end) for end in provider.FINISHES if end != "stop"]
    agreeing(provider, SAME, SAME, *odd)
    record = replayable_record()
    evidence, assessment = resampled(provider, record, paraphrases=0, samples=5, closed_mass=1)
    assert [sample.text for sample in evidence.samples] == [SAME] * 2
    assert assessment.scores.semantic_entropy == 0
    assert assessment.notes["semantic_entropy"].count("left out") == len(odd) == 3


def test_samples_of_a_long_prompt_read_it_from_the_cache(provider):
    long = ChatRequest((Message("system", "Follow the policy. " * 300), *HELLO.messages))
    reply = draw(model_on(provider), long, n=10)
    assert provider.cache_reads == len(provider.heard) - 1
    prompts = PROMPT_TOKENS * (1 + provider.cache_reads / 10)
    assert reply.tokens_spent == prompts + REPLY_TOKENS * 10


def test_the_doctor_tries_a_finished_call(provider):
    [check] = check_backends(Settings(backends=[provider.backend()], resample={"judge": "rules"}))
    assert check.ok, check.detail
    assert provider.heard[-1].said[-1][:2] == ("result", "get_weather")


def test_an_error_that_would_recur_costs_one_request_and_names_its_cause(provider):
    causes = {"key": "refused the key", "model": "`model`", "credit": "billing", "long": "400"}
    causes |= {"redirect": "`base_url`"}
    model = model_on(provider, KEY)
    for name in causes.keys() & provider.ERRORS:
        provider.errors, provider.paths = [name] * 20, []
        prompts = [Prompt(HELLO)] * (1 if name == "long" else 3)
        problems = [reply.problem for reply in model.generate(prompts)]
        assert all(causes[name] in problem and KEY not in problem for problem in problems), problems
        assert len(provider.paths) == 1


def test_a_passing_error_is_retried_by_the_runner_alone(provider):
    model = model_on(provider, retries=2)
    provider.errors = ["rate", "busy"]
    assert draw(model).completions
    provider.errors, provider.paths = ["busy"] * 20, []
    with pytest.raises(UnavailableError, match=f"answered {provider.ERRORS['busy'][0]}"):
        draw(model)
    assert len(provider.paths) == 3


def test_only_the_configured_key_is_sent(provider, monkeypatch):
    others = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
    for name in (*others, "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "for-another-server")
    for key in (None, KEY):
        assert draw(model_on(provider, key)).completions
        sent = str(provider.headers[-1])
        assert (KEY in sent, "for-another-server" in sent) == (key is not None, False)


def test_what_is_no_reply_of_the_api_is_a_reason(provider):
    model = model_on(provider)
    for provider.raw in (b"<html>Sign in</html>", b"{}", b"[1]", b"\xff"):
        assert "check `base_url`" in draw(model).problem


def test_a_hang_times_out_or_is_stopped_and_an_outage_is_named(provider):
    stop = threading.Event()
    provider.before = lambda: (stop.set(), provider.hang())
    with pytest.raises(UnavailableError, match="stopping"):
        draw(model_on(provider, stop=stop, timeout="1h"))
    with pytest.raises(UnavailableError, match="timed out"):
        draw(model_on(provider, timeout="50ms"))
    provider.address = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=r"cannot reach the model server at 127\.0\.0\.1"):
        draw(model_on(provider, retries=0))
