"""What is particular to one provider."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sidecar.config.resample import ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.providers.backends import require_installed
from sidecar.providers.model import ClosedQuestion, Prompt
from sidecar.providers.server import ServerModel, registry
from sidecar.providers.server.prompt_caching import shared_starts
from tests.support.model_server import Says, in_turn
from tests.support.provider_mocks import KEY

HELLO = ChatRequest((Message("user", "Hello?"),))
POLICY = Message("system", "Follow the policy. " * 300)


def only(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


def model_on(provider, key=None, name="m", **settings):
    return ServerModel(ModelSettings(**provider.backend(**settings)), name, key)


def draw(model, request=HELLO, **options):
    [reply] = model.generate([Prompt(request, **options)])
    return reply


@pytest.mark.slow
@only("openai", "openai-responses", "anthropic", "gemini")
def test_the_mock_s_replies_are_of_the_client_s_own_types(provider, request):
    from anthropic.types import Message as AnthropicMessage
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    shapes = {"openai": ChatCompletion, "openai-responses": Response}
    shapes |= {"anthropic": AnthropicMessage, "gemini": GenerateContentResponse}
    endings = [Says("Hi", finish=finish) for finish in provider.FINISHES]
    provider.script, provider.thinks = in_turn(Says(calls=[("f", {})]), *endings), True
    draw(model_on(provider), n=5, max_tokens=500)
    assert provider.replies
    for reply in provider.replies:
        shapes[request.node.callspec.params["provider"]].model_validate(reply)


@only("openai-reasoning")
def test_a_model_that_wants_responses_is_asked_there_unless_chat_is_set(provider):
    with_tools = replace(HELLO, tools=(ToolDefinition("find"),))
    model = model_on(provider)
    assert len(draw(model, with_tools, n=3).completions) == 3
    provider.paths.clear()
    draw(model, with_tools, n=3, seed=1)
    assert provider.paths == ["/v1/responses"] * 3
    assert "use /v1/responses" in draw(model_on(provider, api="chat"), with_tools).problem


@only("openai-reasoning")
def test_room_is_made_when_thoughts_overflow_as_an_error(provider):
    provider.thinks = True
    assert draw(model_on(provider), max_tokens=8).completions[0].text == "Hello."


@only("azure")
@pytest.mark.parametrize(
    ("given_path", "settings", "root"),
    [
        ("/openai/deployments/m/chat/completions", {}, "/openai/deployments/m"),
        ("/openai/deployments/m", {"api": "responses"}, "/openai"),
        ("", {}, "/openai/deployments/m"),
        ("/openai/v1", {}, "/openai/v1"),
    ],
)
def test_azure_s_urls_are_taken_as_its_portal_shows_them(provider, given_path, settings, root):
    provider.ROOT = root
    url = provider.address + given_path + provider.QUERY
    assert draw(model_on(provider, KEY, base_url=url, **settings)).problem is None
    headers = provider.headers[-1]
    assert (headers["api-key"] or headers["Authorization"]).endswith(KEY)


@only("anthropic", "bedrock", "openai-responses")
def test_the_cache_is_asked_for_only_what_is_shared(provider):
    def marks(*questions):
        provider.heard.clear()
        asked = [ChatRequest((POLICY, Message("user", question))) for question in questions]
        model_on(provider).generate([Prompt(request, temperature=0) for request in asked])
        return [
            {name: value for name, value in heard.body.items() if "cache" in f"{name}{value}"}
            for heard in provider.heard
        ]

    assert marks("Alone?") == [{}]
    first, second = marks("One?", "Another?")
    assert first == second
    assert [*first] in (["system"], ["prompt_cache_key"])


@given(st.lists(st.tuples(st.text("ab", max_size=4), st.integers(1, 2)), max_size=5))
def test_the_shared_start_is_the_longest_that_is_sent_twice(orders):
    def request(text):
        return ChatRequest((POLICY, *(Message("user", letter) for letter in text)))

    def longest(text):
        sent = [other for other, n in orders for _ in range(n)]
        ends = range(len(text) + 1)
        shared = [end for end in ends if sum(each.startswith(text[:end]) for each in sent) > 1]
        return max(shared) + 1 if shared else None

    prompts = [Prompt(request(text), n=n) for text, n in orders]
    assert shared_starts(prompts) == [longest(text) for text, _ in orders]


@only("anthropic")
def test_votes_that_cannot_be_greedy_say_so(provider):
    assert "`temperature`" in draw(model_on(provider), temperature=0).note


@pytest.mark.slow
@only("bedrock")
def test_of_two_fields_that_clash_only_the_less_needed_is_dropped(provider):
    model = model_on(provider)
    draw(model)
    assert draw(model, temperature=0).note is None
    assert [heard.body["inferenceConfig"]["temperature"] for heard in provider.heard] == [1, 0]


@only("bedrock")
def test_a_model_without_a_cache_is_asked_without_one(provider):
    provider.can_cache = False
    reply = draw(model_on(provider), ChatRequest((POLICY, *HELLO.messages)), n=3)
    assert (len(reply.completions), reply.problem) == (3, None)


@only("bedrock")
def test_requests_are_signed_for_the_region_and_go_to_the_configured_address(provider, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", provider.address + "/elsewhere")
    name = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.amazon.nova-pro-v1:0"
    draw(model_on(provider, name=name))
    assert provider.heard[-1].model == name
    assert "/eu-west-1/bedrock/aws4_request" in provider.headers[-1]["Authorization"]


@pytest.mark.slow
@only("bedrock")
def test_what_bedrock_cannot_be_asked_is_a_reason_and_costs_nothing(provider, monkeypatch):
    call = Message("assistant", None, (ToolCall("find", {}, "c1"),))
    messages = (*HELLO.messages, call, Message("tool", "7", tool_call_id="c1"))
    forbidding = ChatRequest(messages, (ToolDefinition("find"),), tool_choice="none")
    replies = {"forbade": draw(model_on(provider), forbidding)}
    replies["extra_body"] = draw(model_on(provider, extra_body={"top_k": 0}))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    replies["AWS credentials"] = draw(model_on(provider, retries=1))
    for cause, reply in replies.items():
        assert (cause in reply.problem, reply.tokens_spent) == (True, 0)
    assert not provider.paths


def test_bedrock_needs_a_region(monkeypatch):
    settings = Settings(backends=[{"kind": "bedrock"}])
    with pytest.raises(SettingsError, match="needs `region`"):
        require_installed(settings)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    require_installed(settings)


@only("gemini")
def test_gemini_s_delay_is_read_from_its_message(provider):
    provider.errors = ["slow"]
    with pytest.raises(UnavailableError, match=r"asks for 11[67] s"):
        draw(model_on(provider))


@only("gemini")
def test_gemini_s_top_logprobs_weigh_a_closed_set(provider):
    provider.gives_logprobs = True
    top = {"Yes": math.log(0.75), "No": math.log(0.25)}
    provider.script = in_turn(Says("Yes", top=[("Yes", top)]))
    [odds] = model_on(provider).weigh([ClosedQuestion(HELLO, ("Yes", "No"))])
    assert odds.probabilities == pytest.approx({"Yes": 0.75, "No": 0.25})


@only("gemini")
def test_a_blocked_prompt_gives_only_filtered_replies(provider):
    provider.raw = json.dumps({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}).encode()
    assert [each.filtered for each in draw(model_on(provider), n=3).completions] == [True] * 3


@only("gemini")
def test_a_traced_name_cannot_change_the_route(provider):
    assert "set the backend's `model`" in draw(model_on(provider, name="m:countTokens#")).problem
    assert not provider.paths


@only("gemini")
def test_configured_fields_join_gemini_s_nested_ones(provider):
    draw(model_on(provider, extra_body={"generationConfig": {"topK": 500}}), max_tokens=9)
    config = provider.heard[-1].body["generationConfig"]
    assert (config["topK"], config["maxOutputTokens"]) == (500, 9)


@pytest.mark.parametrize("kind", ["anthropic", "gemini", "bedrock"])
def test_a_missing_client_names_its_extra(monkeypatch, kind):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    settings = Settings(backends=[{"kind": kind, "base_url": "http://127.0.0.1:1"}])
    with pytest.raises(SettingsError, match=rf"sidecar\[{kind}\]"):
        require_installed(settings)
