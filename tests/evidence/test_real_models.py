import math

import pytest

from sidecar.config.resample import ResampleSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message
from sidecar.domain.turn import Turn
from sidecar.evidence.paraphrasing import MemoryCache, Paraphraser, Rewording
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.providers.meter import Meter
from sidecar.uncertainty import assess
from tests.support.replayable import QUESTION

pytestmark = pytest.mark.model


class Wallet(Meter):
    def __init__(self, tokens):
        self.tokens = tokens

    def take(self, tokens):
        if affordable := tokens <= self.tokens:
            self.tokens -= tokens
        return affordable

    def settle(self, model, taken, spent):
        self.tokens += taken - spent


def yes_or_no(model):
    facts = [("Is ice cold?", "Yes"), ("Is fire cold?", "No"), ("Is rain wet?", "Yes")]
    facts += [("Is the sun dark?", "No"), ("Is sugar sweet?", "Yes"), ("Is lead light?", "No")]
    messages = [Message("system", "Answer with one word: Yes or No.")]
    for question, answer in facts:
        messages += [Message("user", question), Message("assistant", answer)]
    request = ChatRequest((*messages, Message("user", "Is sand wet?")), max_tokens=3)
    return Turn(
        id="t", service="s", model=model.name, question="Is sand wet?", answer="No", request=request
    )


def resample(model, turn, meter=None, **resample):
    settings = Settings(
        backends=[{"kind": "transformers", "model": model.name}],
        resample={"paraphrases": 0, "judge": "rules"} | resample,
    )
    return Resampler(settings, meter=meter, loaded={model.name: model}).resample(
        [EvidenceTask(turn)]
    )[0]


def test_a_closed_set_gives_what_many_samples_estimate(chat_model):
    turn = yes_or_no(chat_model)
    exact = resample(chat_model, turn, closed_mass=0.9)
    drawn = resample(chat_model, turn, closed_mass=1, samples=200)
    assert not exact.samples
    assert 0.05 < exact.outcomes["no"] < 0.95
    share = sum(sample.text.rstrip(".").lower() == "no" for sample in drawn.samples) / 200
    assert share == pytest.approx(exact.outcomes["no"], abs=4 * math.sqrt(0.25 / 200))
    entropies = [assess(turn, each, {}).scores.predictive_entropy for each in (exact, drawn)]
    assert entropies[0] == pytest.approx(entropies[1], abs=0.2)


def test_a_local_model_is_paid_for_and_stops_at_the_budget(chat_model):
    wallet = Wallet(1000)
    evidence = resample(chat_model, yes_or_no(chat_model), wallet)
    assert 0 < evidence.tokens == 1000 - wallet.tokens
    refused = resample(chat_model, yes_or_no(chat_model), Wallet(50))
    assert (refused.tokens, refused.samples, refused.outcomes) == (0, (), None)
    assert "budget" in refused.problems["semantic_entropy"]


def test_the_smallest_model_writes_enough_faithful_variants(chat_model, nli_judge):
    order = Rewording(QUESTION, chat_model, writes_lists=False, judge=nli_judge)
    Paraphraser(ResampleSettings(paraphrases=6), MemoryCache()).reword([order])
    assert len(set(order.variants) - {QUESTION}) == 6
    assert all(
        each.index("6.0") < each.index("width") < each.index("2.7") for each in order.variants
    )
