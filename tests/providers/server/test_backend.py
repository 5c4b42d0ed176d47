import json
import logging
import math
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from sidecar.config.resample import ModelSettings
from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.domain.errors import UnavailableError
from sidecar.providers.model import ClosedQuestion, Prompt
from sidecar.providers.server import ServerModel
from sidecar.providers.server.failures import retry_after
from tests.support.model_server import HttpError, Says, in_turn, last_text
from tests.support.services.server import free_port

KEY = "sk-test-0123456789abcdef"


def asking(text="Hello?"):
    return ChatRequest((Message("user", text),))


def model_on(server, key=None, stop=None, **settings):
    return ServerModel(ModelSettings(**server.backend(**settings)), "m", key, stop=stop)


def draw(model, n=10, **options):
    [reply] = model.generate([Prompt(asking(), n=n, **options)])
    return reply


def failing(*errors):
    """Answers the first requests with these errors."""
    waiting = list(errors)

    def before(body):
        if waiting:
            raise waiting.pop(0)

    return before


def test_samples_come_in_one_request_with_explicit_sampling(model_server):
    model_server.scripts["sample"] = in_turn("Red rose", "Blue")
    reply = draw(model_on(model_server), n=4, max_tokens=30)
    assert [each.text for each in reply.completions] == ["Red rose", "Blue"] * 2
    assert [token.logprob for token in reply.completions[0].tokens] == [-0.5, -0.5]
    assert reply.tokens_spent == model_server.tokens
    [body] = model_server.requests
    assert body.items() >= {"n": 4, "temperature": 1, "top_p": 1, "max_tokens": 30}.items()


def test_configured_fields_are_added_and_change_nothing_else(model_server):
    draw(model_on(model_server, extra_body={"top_k": 0, "temperature": 0.1}))
    assert model_server.requests[0].items() >= {"top_k": 0, "temperature": 1}.items()


def test_llama_cpp_is_told_not_to_trim_and_its_trimmed_draw_is_not_used(model_server):
    def before(body):
        choice = {"message": {"content": f"min_p {body.get('min_p')}"}}
        model_server.raw = json.dumps({"choices": [choice], "timings": {"prompt_n": 3}}).encode()

    model_server.before = before
    reply = draw(model_on(model_server, extra_body={"top_k": 500}), n=1)
    assert [each.text for each in reply.completions] == ["min_p 0"]
    assert model_server.requests[-1]["top_k"] == 500


def test_tool_calls_are_parsed(model_server):
    model_server.scripts["vote"] = in_turn(Says(calls=[("pay", {"id": 1})]))
    [completion] = draw(model_on(model_server), n=1, temperature=0).completions
    assert completion.tool_calls == (ToolCall("pay", {"id": 1}),)


def test_an_ignored_n_is_made_up_for_with_distinct_seeds_and_remembered(model_server):
    model_server.ignored = {"n"}
    model = model_on(model_server)
    assert len(draw(model).completions) == 10
    assert len(draw(model, seed=1).completions) == 10
    assert ["n" in body for body in model_server.requests] == [True] + [False] * 19
    assert len({body["seed"] for body in model_server.requests[1:]}) == 19


@pytest.mark.parametrize(
    ("name", "message", "status"),
    [
        ("n", None, 400),
        ("n", "Only one completion choice is allowed", 500),
        ("n", "Unsupported fields in the request: {'n'}", 422),
        ("logprobs", None, 400),
        ("temperature", "Unsupported value: 'temperature' does not support 1.0", 400),
        ("top_p", None, 400),
        ("max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead.", 400),
    ],
)
def test_a_refused_field_is_sent_only_once(model_server, name, message, status):
    model_server.refuse(name, message, status)
    model = model_on(model_server)
    prompts = [Prompt(asking(str(number)), n=3) for number in range(3)]
    for reply in model.generate(prompts) + model.generate(prompts):
        assert (len(reply.completions), reply.problem) == (3, None)
        assert (reply.note is not None) == (name == "temperature")
    assert sum(name in body for body in model_server.requests) == 1
    assert model_server.requests[-1].keys() & {"max_tokens", "max_completion_tokens"}


def test_a_refusal_that_names_nothing_is_found_by_trial(model_server):
    model_server.refuse("logprobs", "Bad request")
    model = model_on(model_server)
    assert len(draw(model).completions) == 10
    model_server.requests.clear()
    assert len(draw(model, seed=1).completions) == 10
    [body] = model_server.requests
    assert "logprobs" not in body
    assert {"n", "top_p", "temperature"} <= body.keys()


def test_a_reasoning_model_that_refuses_almost_everything_still_gives_samples(model_server):
    for name in ("n", "logprobs", "temperature", "top_p", "max_tokens"):
        model_server.refuse(name)
    model_server.scripts["sample"] = lambda body: (
        "Done." if body["max_completion_tokens"] > 1000 else Says("", finish="length")
    )
    assert [each.text for each in draw(model_on(model_server), n=3).completions] == ["Done."] * 3


def test_one_bad_prompt_teaches_nothing_and_harms_no_other(model_server):
    def before(body):
        if last_text(body) == "long":
            raise HttpError(400, "This model's maximum context length is 8 tokens")
        if last_text(body) == "odd":
            raise HttpError(400, "Cannot read: seed, n, temperature, logprobs")

    model_server.before = before
    prompts = [Prompt(asking(text), n=2) for text in ("long", "odd", "fine")]
    long, odd, fine = model_on(model_server).generate(prompts)
    assert "maximum context length" in long.problem
    assert "Cannot read" in odd.problem
    assert len(fine.completions) == 2
    assert {"n", "logprobs", "temperature"} <= model_server.requests[-1].keys()


def test_a_cache_that_replays_one_id_gives_no_samples(model_server):
    model_server.ignored, model_server.response_id = {"n"}, "chatcmpl-cached"
    reply = draw(model_on(model_server))
    assert reply.completions == ()
    assert "cache" in reply.problem


def test_a_cache_is_noticed_across_calls_and_across_paraphrases(model_server):
    model_server.response_id = "chatcmpl-cached"
    model = model_on(model_server)
    assert len(draw(model, n=5).completions) == 5
    assert "cache" in draw(model, n=5, seed=1).problem
    model_server.response_id = "chatcmpl-similar"
    votes = model.generate([Prompt(asking(text), temperature=0) for text in "abc"])
    assert sum(len(vote.completions) for vote in votes) == 1


def test_a_cached_reply_to_the_same_greedy_request_is_fine(model_server):
    model_server.response_id = "chatcmpl-cached"
    model = model_on(model_server)
    assert [draw(model, n=1, temperature=0).problem for _ in range(2)] == [None, None]


def test_a_constant_id_on_replies_that_differ_is_no_cache(model_server):
    model_server.ignored, model_server.response_id = {"n"}, "req_0"
    model_server.scripts["sample"] = in_turn(*["Yes"] * 9, "No")
    assert len(draw(model_on(model_server)).completions) == 10


def test_a_reused_id_lets_prompts_agree_but_not_the_draws_of_one_prompt(model_server):
    model_server.ignored, model_server.response_id = {"n"}, "req_0"
    model_server.scripts["vote"] = in_turn("Yes")
    model = model_on(model_server)
    draw(model, n=1)
    votes = model.generate([Prompt(asking(text), temperature=0) for text in "abc"])
    assert [len(vote.completions) for vote in votes] == [1, 1, 1]
    assert "cache" in draw(model).problem


@pytest.mark.slow
def test_retry_after_is_waited_for(model_server):
    times = []
    fail = failing(HttpError(429, "slow down", {"Retry-After": "1"}))
    model_server.before = lambda body: (times.append(time.monotonic()), fail(body))
    assert len(draw(model_on(model_server)).completions) == 10
    assert times[1] - times[0] >= 1


def test_a_long_retry_after_ends_the_call_and_is_kept_to(model_server):
    model_server.before = failing(HttpError(429, "slow down", {"Retry-After": "3600"}))
    model = model_on(model_server)
    for _ in range(2):
        with pytest.raises(UnavailableError, match="rate limiting"):
            draw(model)
    assert len(model_server.requests) == 1


def test_retry_after_is_read_in_every_form():
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=600), usegmt=True)
    assert retry_after({"retry-after": later}) == pytest.approx(600, abs=30)
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert [retry_after({"retry-after": each}) for each in ("", "soon", "nan", "-1")] == [None] * 4


def test_a_spent_quota_is_not_retried(model_server):
    model_server.before = failing(*[HttpError(429, "No.", code="insufficient_quota")] * 9)
    replies = model_on(model_server).generate([Prompt(asking(text)) for text in "abc"])
    assert all("quota" in reply.problem for reply in replies)
    assert len(model_server.requests) == 1


@pytest.mark.slow
def test_passing_errors_are_retried_and_then_reported(model_server):
    model_server.before = failing(*[HttpError(503, "busy")] * 3)
    model = model_on(model_server, retries=1)
    with pytest.raises(UnavailableError, match="503: busy"):
        draw(model)
    assert len(draw(model).completions) == 10
    assert len(model_server.requests) == 4


@pytest.mark.slow
def test_a_hang_times_out_without_waiting_for_every_prompt(model_server):
    model_server.before = model_server.hang
    with pytest.raises(UnavailableError, match="timed out"):
        model_on(model_server, timeout="200ms").generate([Prompt(asking())] * 50)
    assert len(model_server.requests) <= 4


def test_stopping_ends_a_request_that_hangs(model_server):
    stop = threading.Event()
    model_server.before = lambda body: (stop.set(), model_server.hang())
    with pytest.raises(UnavailableError, match="stopping"):
        draw(model_on(model_server, stop=stop, timeout="1h"))


def test_a_server_that_is_down_is_named(model_server):
    address = f"127.0.0.1:{free_port()}"
    model = model_on(model_server, base_url=f"http://{address}/v1", retries=0)
    with pytest.raises(UnavailableError, match=f"cannot reach the model server at {address}"):
        draw(model)


def test_concurrency_is_used_and_bounded(model_server):
    model = model_on(model_server, concurrency=3)
    draw(model)
    together = threading.Barrier(3, timeout=30)
    model_server.before = lambda body: together.wait()
    replies = model.generate([Prompt(asking(str(number))) for number in range(12)])
    assert all(reply.completions for reply in replies)
    assert model_server.most_in_flight == 3


@pytest.mark.parametrize("status", [400, 401, 404])
def test_the_key_is_sent_but_never_quoted(model_server, caplog, status):
    caplog.set_level(logging.DEBUG)
    model_server.before = failing(*[HttpError(status, f"Incorrect key: {KEY}")] * 9)
    reply = draw(model_on(model_server, KEY))
    assert model_server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert str(status) in reply.problem
    assert KEY not in reply.problem + caplog.text


def test_a_key_for_another_server_is_not_sent(model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    draw(model_on(model_server))
    assert KEY not in str(model_server.headers[0])


def test_a_redirect_is_not_followed(model_server):
    model_server.before = failing(HttpError(307, headers={"Location": f"{model_server.url}/x"}))
    assert "base_url" in draw(model_on(model_server)).problem
    assert len(model_server.requests) == 1


@pytest.mark.parametrize("raw", [b"<html>Sign in</html>", b'{"choices": []}', b"[1]", b"\xff"])
def test_a_reply_that_is_no_completion_is_a_reason(model_server, raw):
    model_server.raw = raw
    assert "sent no chat completion" in draw(model_on(model_server)).problem


def test_odd_values_in_a_reply_are_made_storable(model_server):
    logprobs = {"content": [{"token": "a", "logprob": -math.inf}]}
    choice = {"message": {"content": "a\x00\ud83d"}, "logprobs": logprobs}
    model_server.raw = json.dumps({"choices": [choice]}).encode()
    reply = draw(model_on(model_server), n=1)
    assert reply.completions[0].text == "a\ufffd\ufffd"
    assert reply.completions[0].tokens[0].logprob is None
    assert reply.tokens_spent > 0


def logs(**probabilities):
    return {token: math.log(p) for token, p in probabilities.items()}


def weigh(server, says, *options):
    server.scripts["weigh"] = in_turn(says)
    [odds] = model_on(server).weigh([ClosedQuestion(asking(), options)])
    return odds


def test_options_are_weighed_along_the_drawn_reply(model_server):
    top = [("ver", logs(ver=0.6, vir=0.25, v=0.1, the=0.05)), ("so", logs(so=0.9, y=0.1))]
    odds = weigh(model_server, Says("verso", top=top), "verso", "virgin", "virgin.")
    # "v" could lead to either label, and "the" to none.
    assert odds.probabilities == pytest.approx({"verso": 0.54, "virgin": 0.25, "virgin.": 0})
    assert odds.lengths == {"verso": 2}


@pytest.mark.parametrize(
    "says",
    [
        Says("Yes", logprob=-0.001),
        Says("Yes and no", top=[("Yes", logs(Yes=0.9, No=0.1))]),
        Says("Yes", top=[("Yes", logs(Yes=0.9, No=0.9))]),
        Says("Yes", top=[("Yes", {"Yes": 0.7, "No": -9999})]),
    ],
    ids=["no alternatives", "goes on", "no distribution", "positive"],
)
def test_top_logprobs_that_prove_nothing_are_not_used(model_server, says):
    odds = weigh(model_server, says, "Yes", "No")
    assert odds.problem
    assert not odds.probabilities


def test_a_server_without_top_logprobs_is_not_asked_again(model_server):
    model = model_on(model_server)
    for _ in range(2):
        model.weigh([ClosedQuestion(asking(), ("Yes", "No"))])
    assert len(model_server.requests) == 1
