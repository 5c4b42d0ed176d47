import math

import pytest

from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError
from sidecar.evidence.resampler import Resampler
from sidecar.providers import backends
from sidecar.providers.model import Reply, ReplyProbabilities
from sidecar.uncertainty import assess
from tests.support.model_server import (
    HttpError,
    ModelServer,
    Says,
    in_turn,
    last_text,
    purpose,
    texts_judged,
)
from tests.support.replayable import (
    CLASSIFY,
    QUESTION,
    SEARCH,
    TOOLS,
    play_the_app,
    replayable_record,
    resampled,
    server_settings,
    task_of,
)


@pytest.fixture
def server(model_server):
    return play_the_app(model_server)


def entropy(*shares):
    return -sum(share * math.log(share) for share in shares)


def chat(answer, question="Where is it?", **fields):
    messages = [{"role": "user", "content": question}]
    return {"question": question, "answer": answer, "model": "m", "messages": messages} | fields


def test_every_score_comes_from_one_resampling(server):
    server.scripts["vote"] = in_turn(CLASSIFY, CLASSIFY, SEARCH)
    evidence, assessment = resampled(server, replayable_record())
    scores = assessment.scores
    assert scores.semantic_entropy == pytest.approx(entropy(0.7, 0.3))
    assert scores.sta_s == pytest.approx(entropy(0.7, 0.3) + entropy(0.9, 0.1))
    assert scores.predictive_entropy == pytest.approx(0.5)
    assert assessment.ensemble.votes == {"classify_iris": 10, "search": 5}
    assert evidence.tokens == server.tokens
    assert (evidence.stand_in, evidence.stopped_early, evidence.problems) == (None, (), {})


def test_samples_replay_the_final_call_and_votes_the_first(server):
    record = replayable_record()
    resampled(server, record)
    [sample] = server.asked("sample")
    assert [m["content"] for m in sample["messages"]] == [
        m.get("content") for m in record["messages"]
    ]
    votes = server.asked("vote")
    assert {tuple(m["role"] for m in body["messages"]) for body in votes} == {("system", "user")}
    assert len({last_text(body) for body in votes} - {QUESTION}) == 15
    assert all(body["tools"] == record["tool_definitions"] for body in (sample, *votes))


def test_only_the_question_is_swapped_inside_a_template(server):
    record = replayable_record()
    record["messages"][1]["content"] = f"Notes: {QUESTION} was asked.\nQuestion: {QUESTION}\nGo."
    resampled(server, record, samples=0)
    expected = f"Notes: {QUESTION} was asked.\nQuestion: Please, {QUESTION}\nGo."
    assert expected in map(last_text, server.asked("vote"))


def test_parameters_are_counted_apart_from_the_tool(server):
    swapped = Says(calls=[("classify_iris", {"width": 6.0, "length": 2.7})])
    server.scripts["vote"] = in_turn(swapped, swapped, CLASSIFY)
    ensemble = resampled(server, replayable_record(), samples=0)[1].ensemble
    assert ensemble.tool.votes == {"classify_iris": 15}
    assert sorted(ensemble.parameters.votes.values()) == [5, 10]
    assert ensemble.served_share == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("served", "same", "other"),
    [
        (
            '{"endpoint": "/stock"}',
            '{"reason": "Why not.",\n"endpoint":"/stock"}',
            '{"endpoint": "/pay"}',
        ),
        ("billing", "Billing.", "shipping"),
    ],
)
def test_a_reply_that_is_a_decision_is_voted_on(server, served, same, other):
    server.scripts["vote"] = in_turn(same, same, same, other, other)
    assessment = resampled(server, chat(served), samples=0)[1]
    assert assessment.scores.ensemble_certainty == assessment.ensemble.served_share == 0.6


def test_prose_gets_no_ensemble_and_says_why(server):
    assessment = resampled(server, chat("It is in the north of France, by the sea."))[1]
    assert "no decision" in assessment.unavailable["ensemble_certainty"]
    assert not server.asked("list")


def test_votes_are_not_cast_without_the_tools_that_were_offered(server):
    assessment = resampled(server, replayable_record(tool_definitions=None))[1]
    assert "tool_definitions" in assessment.unavailable["ensemble_certainty"]
    assert assessment.scores.semantic_entropy is not None


def test_calls_that_were_cut_do_not_vote_for_no_tool(server):
    server.scripts["vote"] = in_turn(Says('{"name": "classify_', finish="length"))
    assessment = resampled(server, replayable_record(), samples=0)[1]
    assert "too few votes (0" in assessment.unavailable["ensemble_certainty"]


def test_a_sample_that_calls_a_tool_is_another_meaning(server):
    server.scripts["sample"] = in_turn("It is versicolor.", SEARCH)
    assessment = resampled(server, replayable_record(), paraphrases=0)[1]
    assert assessment.scores.semantic_entropy == pytest.approx(math.log(2))


def test_messages_without_the_tool_result_give_a_reason_and_not_certainty(server):
    server.scripts["sample"] = in_turn(CLASSIFY)
    # The result of a tool that was offered would be filled in from the record.
    record = replayable_record(tool_definitions=TOOLS[1:])
    assessment = resampled(server, record | {"messages": record["messages"][:2]})[1]
    assert "messages of the final call" in assessment.unavailable["semantic_entropy"]
    assert assessment.scores.ensemble_certainty == 1


def test_the_server_judges_in_both_directions(server):
    texts = ["The capital, naturally.", "You will find it at the capital.", "Up by the coast."]
    server.scripts["sample"] = in_turn(*texts)
    # The coast is entailed by everything, and entails nothing.
    server.scripts["judge"] = lambda body: "No" if "coast" in texts_judged(body)[0] else "Yes."
    evidence, _ = resampled(server, chat(texts[1]), samples=6)
    assert [sample.meaning for sample in evidence.samples] == [0, 0, 1] * 2
    assert (evidence.judge, evidence.tokens) == ("m", server.tokens)


def test_a_judge_that_rambles_gives_a_reason_and_not_a_guess(server):
    server.scripts["sample"] = in_turn("The capital, naturally.", "Up by the coast.")
    server.scripts["judge"] = in_turn("As an assistant")
    assessment = resampled(server, chat("It is up by the coast, I think."))[1]
    assert "neither yes nor no" in assessment.unavailable["semantic_entropy"]
    assert assessment.scores.predictive_entropy == pytest.approx(0.5)


def test_a_records_own_samples_and_votes_are_kept(server):
    samples = ["The capital, naturally.", "You will find it at the capital."]
    evidence, assessment = resampled(server, replayable_record(samples=samples, votes=["a", "b"]))
    assert [sample.text for sample in evidence.samples] == samples
    assert assessment.scores.semantic_entropy == 0
    assert set(map(purpose, server.requests)) == {"judge"}


def test_a_closed_set_is_weighed_in_one_request(server):
    top = {"Yes": math.log(0.7), "No": math.log(0.28), "Maybe": math.log(0.02)}
    server.scripts["weigh"] = in_turn(Says("Yes", top=[("Yes", top)]))
    assessment = resampled(server, chat("Yes"), paraphrases=0)[1]
    assert assessment.scores.semantic_entropy == pytest.approx(entropy(0.7, 0.28, 0.02))
    assert assessment.scores.predictive_entropy == pytest.approx(entropy(0.7, 0.28) / 0.98)
    assert assessment.methods["semantic_entropy"] == "exact"
    assert len(server.requests) == 1


def test_a_closed_set_that_leaks_is_sampled(server):
    top = {"Yes": math.log(0.6), "No": math.log(0.2), "Maybe": math.log(0.2)}
    server.scripts["weigh"] = in_turn(Says("Yes", top=[("Yes", top)]))
    evidence, _ = resampled(server, chat("Yes"), paraphrases=0)
    assert (evidence.outcomes, len(evidence.samples)) == (None, 10)


@pytest.mark.parametrize(("model", "marked"), [("llama3", True), ("openai/gpt-4o-mini", False)])
def test_a_stand_in_is_marked(server, model, marked):
    assessment = resampled(server, replayable_record(), {"model": model})[1]
    assert {body["model"] for body in server.requests} == {model}
    for score in ("sta_s", "ensemble_certainty"):
        assert (f"{model} stood in" in assessment.notes.get(score, "")) == marked


def test_a_trace_cannot_name_a_model_outside_the_patterns(server):
    assessment = resampled(server, replayable_record(model="o9-pro"), {"models": ["gpt-4o*"]})[1]
    assert "no backend matches the model 'o9-pro'" in assessment.unavailable["semantic_entropy"]
    assert not server.requests


def test_a_cache_in_front_of_the_server_leads_to_no_claim_of_certainty(server):
    server.ignored, server.response_id = {"n"}, "chatcmpl-cached"
    server.scripts["sample"] = in_turn("It is versicolor.")
    assessment = resampled(server, replayable_record(), judge="rules")[1]
    for score in ("semantic_entropy", "ensemble_certainty"):
        assert getattr(assessment.scores, score) is None
        assert "cache" in assessment.unavailable[score]


def test_when_every_sample_fails_the_score_is_null_with_the_reason(server):
    def before(body):
        raise HttpError(400, "The context length is exceeded")

    server.before = before
    assessment = resampled(server, replayable_record())[1]
    assert assessment.scores.semantic_entropy is None
    assert "context length" in assessment.unavailable["sta_s"]
    assert "context length" in assessment.unavailable["ensemble_certainty"]


@pytest.mark.slow
def test_bad_and_repeated_variants_do_not_vote(server):
    good = [f"{word}, {QUESTION}" for word in ("Please", "Now", "Hi")]
    bad = [QUESTION.upper(), good[0].lower(), good[1].replace("2.7", "7.2"), f"Drift: {QUESTION}"]
    server.scripts["list"] = in_turn("\n".join(["Here they are:", *good, *bad]))
    server.scripts["judge"] = lambda body: "No" if "Drift" in last_text(body) else "Yes"
    evidence, _ = resampled(server, replayable_record(), samples=0, min_paraphrases=3)
    assert [vote.question for vote in evidence.votes] == good
    assessment = resampled(server, replayable_record(), samples=0)[1]
    assert "too few good paraphrases (3" in assessment.unavailable["ensemble_certainty"]


def test_variants_that_keep_every_word_vote_though_the_judge_rambles(server):
    good = [f"{word}, {QUESTION}" for word in ("Please", "Now", "Hi")]
    server.scripts["list"] = in_turn("\n".join([QUESTION.replace("iris", "rose"), *good]))
    server.scripts["judge"] = in_turn("As an assistant")
    evidence, _ = resampled(server, replayable_record(), samples=0, min_paraphrases=3)
    assert [vote.question for vote in evidence.votes] == good
    assessment = resampled(server, replayable_record(), samples=0)[1]
    assert "neither yes nor no" in assessment.unavailable["ensemble_certainty"]


def test_a_model_that_writes_no_list_is_asked_for_one_variant_at_a_time(server):
    server.scripts["list"] = in_turn("Sure!")
    server.scripts["single"] = lambda body: last_text(body).split('"')[1] + " " + QUESTION
    assert len(resampled(server, replayable_record(), samples=0)[0].votes) == 15


def test_the_paraphraser_can_be_another_model(server):
    other = ModelServer()
    try:
        paraphraser = other.backend(model="writer")
        evidence, _ = resampled(server, replayable_record(), paraphraser=paraphraser)
    finally:
        other.close()
    assert [(purpose(body), body["model"]) for body in other.requests] == [("list", "writer")]
    assert (len(evidence.votes), evidence.stand_in) == (15, None)
    assert evidence.tokens == server.tokens + other.tokens


def test_questions_that_differ_only_in_numbers_are_paraphrased_once(server):
    resampler = Resampler(Settings(**server_settings(server, samples=0)))
    questions = [QUESTION, QUESTION.replace("6.0", "4.9"), QUESTION.replace("2.7", "3")]
    tasks = [task_of(replayable_record(question=question)) for question in questions]
    found = resampler.resample(tasks[:2]) + resampler.resample(tasks[2:])
    assert [evidence.votes[0].question for evidence in found] == [f"Please, {q}" for q in questions]
    assert len(server.asked("list")) == 1


def stopping_when(server, flagged, **resample):
    turn = task_of(replayable_record()).turn
    task = task_of(replayable_record(), flag=lambda found: flagged(assess(turn, found, {}).scores))
    [evidence] = Resampler(Settings(**server_settings(server, **resample))).resample([task])
    return evidence, assess(turn, evidence, {})


def test_sampling_stops_once_the_flag_is_certain_and_says_so(server):
    server.scripts["sample"] = in_turn("It is versicolor.", "It is virginica.")
    evidence, assessment = stopping_when(server, lambda scores: scores.sta_s > 0.6)
    assert len(evidence.samples) == 5
    assert "stopped early" in assessment.notes["sta_s"]
    assert "could have changed the flag" in assessment.unavailable["ensemble_certainty"]
    assert not server.asked("list")


def test_agreement_so_far_is_no_reason_to_stop(server):
    evidence, assessment = stopping_when(server, lambda scores: scores.sta_s > 0.6)
    assert {sample.text for sample in evidence.samples[:5]} == {"It is versicolor."}
    assert len(evidence.samples) == 10
    assert "sta_s" not in assessment.notes


@pytest.mark.parametrize(("threshold", "cast"), [(0.5, 8), (0.65, 15)])
def test_voting_stops_only_when_the_rest_cannot_matter(server, threshold, cast):
    evidence, _ = stopping_when(
        server, lambda scores: (scores.ensemble_certainty or 1) < threshold, samples=0
    )
    assert len(evidence.votes) == cast
    assert bool(evidence.stopped_early) == (cast < 15)


@pytest.mark.parametrize("judge", ["auto", "nli"])
def test_an_nli_model_that_cannot_be_loaded_costs_no_other_score(server, monkeypatch, judge):
    def unloadable(self):
        raise SettingsError("cannot download the NLI model")

    monkeypatch.setattr(backends, "has_torch", lambda: True)
    monkeypatch.setattr(backends.Backends, "nli", unloadable)
    server.scripts["sample"] = in_turn("The capital, naturally.", "It lies in the capital.")
    evidence, assessment = resampled(server, replayable_record(), judge=judge)
    assert None not in (assessment.scores.sta_p, assessment.scores.ensemble_certainty)
    if judge == "auto":
        assert (evidence.judge, assessment.scores.semantic_entropy) == ("gpt-4o-mini", 0)
    else:
        assert "cannot download" in assessment.unavailable["semantic_entropy"]


class Undecided:
    """A local model that opens with a call to each tool with the given probability."""

    name = "gpt-4o-mini"

    def __init__(self, **odds):
        self.odds = odds

    def generate(self, prompts):
        return [Reply(problem="it only weighs")] * len(prompts)

    def weigh(self, questions):
        assert all(each.calls and set(each.options) == set(self.odds) for each in questions)
        return [ReplyProbabilities(self.odds)] * len(questions)


@pytest.mark.parametrize(("share", "confidence"), [(0.4, 0.4), (1e-6, None)])
def test_the_offered_tools_are_weighed_when_the_call_has_no_logprobs(share, confidence):
    model, task = Undecided(classify_iris=share, search=share / 2), task_of(replayable_record())
    settings = Settings(
        backends=[{"kind": "transformers", "model": model.name}],
        resample={"samples": 0, "judge": "rules"},
    )
    [evidence] = Resampler(settings, loaded={model.name: model}).resample([task])
    assert assess(task.turn, evidence, {}).scores.call_confidence == confidence
