"""Replies that were cut or filtered before they meant anything, and what lost replies cost."""

import json
import socket
import threading

import pytest

from sidecar.config.resample import ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message
from sidecar.domain.errors import UnavailableError
from sidecar.evidence.resampler import Resampler
from sidecar.providers.meter import Meter
from sidecar.providers.model import Prompt
from sidecar.providers.server import ServerModel
from tests.support.model_server import HttpError, Says, in_turn
from tests.support.replayable import (
    CLASSIFY,
    play_the_app,
    replayable_record,
    resampled,
    server_settings,
    task_of,
)
from tests.support.services.server import free_port

SAME = "It is versicolor."
PROMPT = Prompt(ChatRequest((Message("user", "Hello?"),)), max_tokens=100)


@pytest.fixture
def server(model_server):
    return play_the_app(model_server)


def sampled(server):
    return resampled(server, replayable_record(), paraphrases=0, closed_mass=1)


def completion(*choices, **fields):
    return json.dumps({"choices": choices, **fields}).encode()


def test_samples_are_drawn_again_when_thoughts_use_up_some(server):
    half_cut = in_turn(SAME, Says("", finish="length"))
    server.scripts["sample"] = lambda body: SAME if body["max_tokens"] > 1000 else half_cut(body)
    evidence, assessment = sampled(server)
    assert (len(evidence.samples), assessment.scores.semantic_entropy) == (10, 0)


@pytest.mark.parametrize(
    ("unfinished", "note"),
    [
        (Says("", finish="length"), "reasoning"),
        (Says("<think>It might be", finish="length"), "reasoning"),
        (Says(None, finish="content_filter"), "content filter"),
        (Says("It is virginica", finish="content_filter"), "content filter"),
    ],
)
def test_an_unfinished_reply_is_no_meaning_and_no_vote(server, unfinished, note):
    server.scripts["sample"] = in_turn(SAME, unfinished)
    server.scripts["vote"] = in_turn(CLASSIFY, CLASSIFY, unfinished)
    evidence, assessment = resampled(server, replayable_record(), closed_mass=1)
    assert (len(evidence.samples), assessment.scores.semantic_entropy) == (5, 0)
    assert assessment.scores.ensemble_certainty == 1
    assert note in assessment.notes["semantic_entropy"]


def test_prose_that_is_cut_is_drawn_again_with_more_room(server):
    cut = Says("It is", finish="length")
    server.scripts["sample"] = lambda body: SAME if body["max_tokens"] > 500 else cut
    evidence, _ = sampled(server)
    assert [sample.text for sample in evidence.samples] == [SAME] * 10


def test_no_more_is_drawn_once_a_whole_batch_is_cut(server):
    server.scripts["sample"] = in_turn(Says("It is", finish="length"))
    settings = Settings(**server_settings(server, paraphrases=0, closed_mass=1))
    task = task_of(replayable_record(), flag=lambda evidence: None)
    [evidence] = Resampler(settings).resample([task])
    assert "raise [resample] max_tokens" in evidence.problems["semantic_entropy"]
    assert [body["n"] for body in server.asked("sample")] == [5, 5]
    assert not evidence.samples


def test_when_every_sample_is_filtered_that_is_the_reason(server):
    server.scripts["sample"] = in_turn(Says(None, finish="content_filter"))
    assert "content filter" in sampled(server)[1].unavailable["semantic_entropy"]


@pytest.mark.parametrize(
    ("odd", "usage"),
    [
        ({"finish_reason": "content_filter"}, {}),
        (
            {"message": {"content": "It is virginica"}, "finish_reason": "length"},
            {"completion_tokens_details": {"reasoning_tokens": 60}},
        ),
        (
            {"message": {"content": "It is virginica"}, "finish_reason": "length"},
            {"prompt_tokens": 10, "completion_tokens": 40, "total_tokens": 500},
        ),
    ],
)
def test_a_choice_without_a_message_or_cut_after_hidden_thoughts_spoils_no_other(
    server, odd, usage
):
    server.raw = completion(*[{"message": {"content": SAME}}] * 6, *[odd] * 4, usage=usage)
    evidence, assessment = sampled(server)
    assert (len(evidence.samples), assessment.scores.semantic_entropy) == (6, 0)


def test_a_sample_s_logprobs_leave_out_thoughts_that_the_server_parsed_away(server):
    pieces = [("analysis", -4), ("Hm", -4), ("assistantfinal", -4), (SAME, -0.1)]
    logprobs = {"content": [{"token": text, "logprob": value} for text, value in pieces]}
    server.raw = completion(*[{"message": {"content": SAME}, "logprobs": logprobs}] * 10)
    assert sampled(server)[1].scores.predictive_entropy == pytest.approx(0.1)


class Ledger(Meter):
    def __init__(self):
        self.spent = 0

    def settle(self, model, taken, spent):
        self.spent += spent


def booked_for_a_failure(url):
    ledger = Ledger()
    model = ServerModel(ModelSettings(kind="openai", base_url=url, retries=0), "m", meter=ledger)
    with pytest.raises(UnavailableError):
        model.generate([PROMPT])
    return ledger.spent


def test_a_connection_that_is_lost_after_sending_is_charged_in_full():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def hang_up():
            with listener.accept()[0] as connection:
                connection.recv(65536)

        threading.Thread(target=hang_up, daemon=True).start()
        assert booked_for_a_failure(f"http://127.0.0.1:{listener.getsockname()[1]}/v1") > 100


def test_a_request_that_was_never_sent_is_free():
    assert booked_for_a_failure(f"http://127.0.0.1:{free_port()}/v1") == 0


@pytest.mark.parametrize(("status", "is_charged"), [(503, False), (504, True)])
def test_a_gateway_s_time_out_is_charged_and_a_refusal_is_not(server, status, is_charged):
    def fail(body):
        raise HttpError(status, "No.")

    server.before = fail
    assert (booked_for_a_failure(server.url) > 100) is is_charged


def test_without_usage_a_call_s_arguments_are_counted(server):
    call = {"function": {"name": "write", "arguments": json.dumps({"text": "word " * 300})}}
    server.raw = completion({"message": {"tool_calls": [call]}})
    [reply] = ServerModel(ModelSettings(**server.backend()), "m").generate([PROMPT])
    assert reply.tokens_spent > 300
