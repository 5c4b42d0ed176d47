import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from sidecar.config.settings import Settings
from sidecar.evidence.costs import expected_tokens
from sidecar.evidence.replay import allocate_samples
from sidecar.evidence.resampler import Resampler
from sidecar.providers.meter import Meter
from sidecar.providers.model import Completion, Reply, ReplyProbabilities
from sidecar.uncertainty import assess
from tests.support.model_server import Says, last_text, texts_judged
from tests.support.models import T5_MODEL
from tests.support.outcomes import QUESTION, TEXTS, called, hits, pasted
from tests.support.replayable import resampled, server_settings, task_of

SEARCH = ("search", hits(0.80, 0.78, 0.75))
WEIGHTS = special.softmax([0.80 / 0.05, 0.78 / 0.05, 0.75 / 0.05])
EXACT = {"marginal": "always", "marginal_mass": 1, "marginal_outcomes": 9, "paraphrases": 0}
shares = st.lists(st.integers(1, 99), min_size=2, max_size=6, unique=True).map(
    lambda counts: [count / sum(counts) for count in counts]
)


class Scripted:
    """A model whose replies follow from the last message: `odds` gives their probabilities."""

    name = "m"

    def __init__(self, odds, weighs=True):
        self._odds, self._weighs = odds, weighs

    def weigh(self, questions):
        odds = [self._odds(each.request.messages[-1].content) for each in questions]
        return [ReplyProbabilities(each if self._weighs else {}, 10) for each in odds]

    def generate(self, prompts):
        odds = [self._odds(each.request.messages[-1].content) for each in prompts]
        pairs = zip(odds, prompts, strict=True)
        return [Reply((Completion(max(o, key=o.get)),) * p.n, 10) for o, p in pairs]


def run(model, record, flag=None, **resample):
    backends = [{"kind": "transformers", "model": "m"}]
    chosen = Settings(backends=backends, resample=EXACT | {"judge": "rules"} | resample)
    task = task_of(record, flag=flag)
    [evidence] = Resampler(chosen, loaded={"m": model}).resample([task])
    return evidence, assess(task.turn, evidence, {})


def classified(probabilities):
    odds = dict(zip(["ant", "bee", "cat", "dog", "eel", "fox"], probabilities, strict=False))
    top = max(odds, key=odds.get)
    return called(("classify", {"label": top, "probabilities": odds}), answer=top)


def document_in(text):
    return next(n for n, each in enumerate(TEXTS) if each[-14:] in text)


@settings(max_examples=25)
@given(shares, st.booleans())
def test_an_answer_that_copies_the_label_has_the_entropy_of_the_tool(probabilities, weighs):
    model = Scripted(lambda text: {json.loads(text)["label"]: 1.0}, weighs)
    _, assessment = run(model, classified(probabilities))
    assert assessment.scores.marginal_entropy == pytest.approx(stats.entropy(probabilities))
    assert assessment.methods["marginal_entropy"] == ("exact" if weighs else "counts")


@settings(max_examples=25)
@given(st.lists(st.floats(0.2, 0.9), min_size=2, max_size=3), st.booleans())
def test_documents_that_agree_are_no_cause_for_doubt(scores, weighs):
    _, assessment = run(Scripted(lambda _: {"Yes": 1.0}, weighs), called(("search", hits(*scores))))
    assert assessment.scores.marginal_entropy == pytest.approx(0, abs=1e-12)


@settings(max_examples=25)
@given(st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_it_is_the_entropy_of_the_mixture_and_within_its_bounds(yes):
    model = Scripted(lambda text: {"Yes": (p := yes[document_in(text)]), "No": 1 - p})
    _, assessment = run(model, pasted("\n".join([*TEXTS, QUESTION]), SEARCH))
    value, mixed = assessment.scores.marginal_entropy, min(WEIGHTS @ yes, 1)
    assert value == pytest.approx(stats.entropy([mixed, 1 - mixed]), abs=1e-9)
    within = WEIGHTS @ [stats.entropy([p, 1 - p]) for p in yes]
    assert within - 1e-9 <= value <= within + assessment.scores.tool_entropy + 1e-9


def test_replies_outside_a_closed_set_are_one_more_meaning():
    _, assessment = run(Scripted(lambda _: {"Yes": 0.9, "No": 0.06}), called(SEARCH))
    assert assessment.scores.marginal_entropy == pytest.approx(stats.entropy([0.9, 0.06, 0.04]))


def test_mass_that_is_left_out_is_noted():
    model = Scripted(lambda text: {json.loads(text)["label"]: 1.0})
    evidence, assessment = run(model, classified([0.5, 0.3, 0.2]), marginal_outcomes=2)
    assert assessment.scores.marginal_entropy == pytest.approx(stats.entropy([0.5, 0.3]))
    assert "80%" in assessment.notes["marginal_entropy"]
    # The recorded label's replay is that of semantic entropy.
    assert [branch.tokens for branch in evidence.branches] == [0, 10]
    assert evidence.tokens == 20


@pytest.mark.parametrize(
    ("when", "expected"),
    [("never", []), ("retrieval", [0]), ("classifiers", [1]), ("always", [0, 1])],
)
def test_the_setting_says_which_turns_get_it(when, expected):
    records = [called(SEARCH), classified([0.6, 0.4]), called(("clock", "12:00"))]
    model = Scripted(lambda _: {"Yes": 1.0}, weighs=False)
    assessed = [run(model, record, marginal=when)[1] for record in records]
    reasons = [each.unavailable.get("marginal_entropy") for each in assessed]
    assert [n for n, reason in enumerate(reasons) if reason is None] == expected
    assert all("no model was asked" in reason for reason in reasons[:2] if reason)
    assert "no classifier or retriever" in reasons[2]


@given(shares, st.integers(2, 40))
def test_samples_are_shared_out_by_weight(weights, samples):
    counts = allocate_samples(samples, weights)
    assert sum(counts) == max(samples, len(weights))
    assert min(counts) >= 1
    by_weight = [count for _, count in sorted(zip(weights, counts, strict=True))]
    assert by_weight == sorted(counts)


def test_a_server_samples_each_document_and_its_judge_joins_their_meanings(model_server):
    said = ["Come any day.", "Stay home then.", "Any day will do."]
    model_server.scripts["sample"] = lambda body: said[document_in(last_text(body))]
    model_server.scripts["judge"] = lambda body: (
        "yes" if all("day" in text for text in texts_judged(body)) else "no"
    )
    record = called(SEARCH, answer=said[0])
    evidence, assessment = resampled(model_server, record, **EXACT)
    assert [branch.draws for branch in evidence.branches] == [5, 3, 2]
    expected = stats.entropy([WEIGHTS[0] + WEIGHTS[2], WEIGHTS[1]])
    assert assessment.scores.marginal_entropy == pytest.approx(expected)
    assert assessment.free_scores.marginal_entropy is None
    assert evidence.tokens == model_server.tokens


def test_a_server_weighs_each_document_within_the_reservation(model_server):
    yes = [0.9, 0.2, 0.5]

    def weigh(body):
        p = yes[document_in(last_text(body))]
        return Says("Yes", top=[("Yes", {"Yes": math.log(p), "No": math.log(1 - p)})])

    model_server.scripts["weigh"] = weigh
    evidence, assessment = resampled(model_server, called(SEARCH), **EXACT)
    mixed = WEIGHTS @ yes
    assert assessment.scores.marginal_entropy == pytest.approx(stats.entropy([mixed, 1 - mixed]))
    assert not model_server.asked("sample")
    task = task_of(called(SEARCH))
    without, expected = (
        expected_tokens("samples", task, Settings(resample=EXACT | {"marginal": when}))
        for when in ("never", "always")
    )
    assert 0 < sum(branch.tokens for branch in evidence.branches) <= expected - without


def test_a_budget_that_ends_among_the_outcomes_gives_no_partial_score(model_server):
    class TwoCalls(Meter):
        left = 2

        def take(self, tokens):
            self.left -= 1
            return self.left >= 0

    task = task_of(called(SEARCH, answer="Hello."))
    chosen = Settings(**server_settings(model_server, **EXACT))
    [evidence] = Resampler(chosen, meter=TwoCalls()).resample([task])
    assessment = assess(task.turn, evidence, {})
    assert assessment.scores.semantic_entropy == 0
    assert "tokens_per_hour" in assessment.unavailable["marginal_entropy"]
    assert len(model_server.requests) == 2


def test_outcomes_are_skipped_only_when_they_cannot_change_the_flag():
    model = Scripted(lambda _: {"Yes": 1.0})
    evidence, assessment = run(model, called(SEARCH), flag=lambda _: True)
    assert not evidence.branches
    assert "could have changed the flag" in assessment.unavailable["marginal_entropy"]
    evidence, _ = run(model, called(SEARCH), flag=lambda found: not found.branches)
    assert len(evidence.branches) == 3


@pytest.mark.slow
def test_the_local_engine_gives_the_mixture_of_plain_forward_passes():
    tiny = pytest.importorskip("tests.support.tiny_models").Tiny()
    found = [{"content": text, "score": s} for text, s in (("Open.", 0.8), ("Shut.", 0.75))]
    record = pasted(f"Open.\nShut.\n{QUESTION}", ("search", found), answer="no")
    # Random weights put next to nothing on the options, so the rest of the mass is let go.
    weigh = tiny.model.weigh
    tiny.model.weigh = lambda asked: [
        ReplyProbabilities(
            {k: p / sum(odds.probabilities.values()) for k, p in odds.probabilities.items()}
        )
        for odds in weigh(asked)
    ]

    def yes_and_no(document):
        request = task_of(pasted(f"{document}\n{QUESTION}")).turn.request
        spelled = [(w, w + ".", w.title(), w.title() + ".") for w in ("yes", "no")]
        odds = [sum(tiny.probability(request, (*tiny.ids(s), 0)) for s in each) for each in spelled]
        return [each / sum(odds) for each in odds]

    mixed = special.softmax([16, 15]) @ [yes_and_no("Open."), yes_and_no("Shut.")]
    value = run(tiny.model, record)[1].scores.marginal_entropy
    assert value == pytest.approx(stats.entropy(mixed), rel=1e-2)


@pytest.mark.model
def test_a_real_model_doubts_documents_that_disagree_more_than_those_that_agree(t5_model):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(T5_MODEL)
    plain = AutoModelForSeq2SeqLM.from_pretrained(T5_MODEL)

    def prompt_with(text):
        return f"{text}\nQuestion: {QUESTION} Answer yes or no."

    def chance(text, word):
        labels = tokenizer(word, return_tensors="pt").input_ids
        loss = plain(**tokenizer(prompt_with(text), return_tensors="pt"), labels=labels).loss
        return math.exp(-loss.item() * labels.numel())

    def entropy_over(*texts):
        found = [{"content": text, "score": 0.8} for text in texts]
        record = pasted(prompt_with(texts[0]), ("search", found), answer="yes")
        assessment = run(t5_model, record, closed_mass=0.8)[1]
        mixed = [
            sum(chance(text, form) for text in texts for form in (word, word.title()))
            for word in ("yes", "no")
        ]
        assert assessment.methods["marginal_entropy"] == "exact"
        assert assessment.scores.marginal_entropy == pytest.approx(stats.entropy(mixed), abs=0.01)
        return assessment.scores.marginal_entropy

    is_open = "Yes, the museum is open on Monday."
    agree = entropy_over(is_open, "The museum is open on Monday and on Tuesday.")
    assert agree < entropy_over(is_open, "No, the museum is not open on Monday.")
