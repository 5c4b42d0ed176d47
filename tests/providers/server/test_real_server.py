"""Runs when SIDECAR_TEST_MODEL_SERVER names a server's URL, and SIDECAR_TEST_MODEL its model."""

import math
import os

import pytest

from sidecar.config.resample import ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message
from sidecar.evidence.resampler import Resampler
from sidecar.providers.checks import check_backends
from sidecar.providers.model import ClosedQuestion, Prompt
from sidecar.providers.server import ServerModel
from sidecar.uncertainty import assess
from tests.support.replayable import replayable_record, task_of

URL = os.environ.get("SIDECAR_TEST_MODEL_SERVER")
MODEL = os.environ.get("SIDECAR_TEST_MODEL", "default")
BACKEND = {"kind": "openai", "base_url": URL, "model": MODEL, "timeout": "5m"}

pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(not URL, reason="opt in with SIDECAR_TEST_MODEL_SERVER"),
]


# llama.cpp speaks all three. For a server that has only the first, add `-k chat`.
APIS = {
    "chat": BACKEND,
    "responses": BACKEND | {"api": "responses"},
    "messages": BACKEND | {"kind": "anthropic", "base_url": (URL or "").removesuffix("/v1")},
}


@pytest.fixture(params=APIS)
def backend(request):
    return APIS[request.param]


@pytest.fixture
def model(backend):
    return ServerModel(ModelSettings(**backend), MODEL)


def conversation(*texts):
    roles = ("user", "assistant")
    return ChatRequest(tuple(Message(roles[i % 2], text) for i, text in enumerate(texts)))


def test_the_doctor_finds_it_working(backend):
    [check] = check_backends(Settings(backends=[backend], resample={"judge": "rules"}))
    assert check.ok, check.detail


def test_samples_differ_and_greedy_replies_do_not(model):
    request = conversation("Invent a name for a boat.")
    greedy = Prompt(request, temperature=0, max_tokens=6)
    sampled, first, second = model.generate([Prompt(request, n=10, max_tokens=8), greedy, greedy])
    assert (len(sampled.completions), sampled.problem) == (10, None)
    assert len({completion.text for completion in sampled.completions}) > 5
    assert first.note or first.completions[0].text == second.completions[0].text


def test_a_reply_that_reaches_its_limit_is_marked_as_cut(model):
    [reply] = model.generate([Prompt(conversation("Tell a long story."), n=3, max_tokens=16)])
    assert any(completion.cut for completion in reply.completions)
    assert reply.tokens_spent > 16


def test_weights_agree_with_how_often_each_reply_is_drawn(model):
    examples = ("Is ice cold?", "Yes", "Is fire cold?", "No", "Is rain wet?", "Yes")
    request = conversation(*examples, "Is sand wet?", "No", "Is a tomato a fruit?")
    weighed = model.weigh([ClosedQuestion(request, ("Yes", "No"))] * 8)
    if not any(odds.probabilities for odds in weighed):
        pytest.skip(weighed[0].problem)
    share = max(odds.probabilities.get("Yes", 0) for odds in weighed)
    [reply] = model.generate([Prompt(request, n=60, max_tokens=1)])
    drawn = sum(completion.text == "Yes" for completion in reply.completions) / 60
    assert drawn == pytest.approx(share, abs=0.05 + 4 * math.sqrt(share * (1 - share) / 60))


def test_a_turn_with_a_tool_is_resampled(backend):
    task = task_of(replayable_record(question="Which species is this iris?"))
    small = {"samples": 6, "paraphrases": 3, "min_paraphrases": 2, "max_tokens": 100}
    [evidence] = Resampler(Settings(backends=[backend], resample=small)).resample([task])
    scores = assess(task.turn, evidence, {}).scores
    assert None not in (scores.sta_s, scores.ensemble_certainty), evidence.problems
