import pytest

from sidecar.redaction.patterns import BUILT_IN
from sidecar.review.rescoring import rescore
from sidecar.store.rescoring import Scope
from tests.support.canary import Person
from tests.support.captures import CAPTURES, assert_matches
from tests.support.records import iris_record
from tests.support.replayable import replayable_record
from tests.support.running import client_of
from tests.support.sending import send_bodies, stored, sweep

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.mark.slow
def test_a_match_is_never_stored_nor_sent_to_a_model(open_site):
    site = open_site(redact=["email"])

    person = Person(site, "ada").plant()

    assert site.places(person.canary) == set()
    assert {"answer_texts.body", "paraphrases.variants"} < site.places("[redacted email]")
    judged = [body for kind in ("sample", "vote", "list") for body in site.server.asked(kind)]
    assert judged
    assert person.canary not in str(judged)
    assert [letter["size"] for letter in site.api.get("/v1/dead-letters").json()] == [0, 0]


@pytest.mark.slow
@on_one_database
def test_only_a_replay_of_redacted_text_is_marked(open_site):
    site = open_site(redact_patterns={"patient": r"P-\d{6}"})
    asked = "Which iris did P-123456 pick?"
    brought = replayable_record("brought", question=asked, samples=["Setosa.", "Setosa."])
    site.post("/v1/answers", [replayable_record(question=asked), replayable_record("b"), brought])
    site.run_worker()

    redacted, whole, own = map(site.get, ("a1", "b", "brought"))
    assert (redacted["text"], whole["text"]) == ("redacted", "whole")
    assert redacted["question"] == "Which iris did [redacted patient] pick?"
    for score in ("semantic_entropy", "ensemble_certainty"):
        assert redacted["methods"][score] == whole["methods"][score] + "+redacted"
        assert "saw redacted text" in redacted["notes"][score]
    assert "redacted" not in own["methods"]["semantic_entropy"]


@pytest.mark.slow
@on_one_database
def test_a_redacted_answer_can_be_scored_again(make_context):
    api = client_of(make_context(privacy={"redact": ["email"]}))
    first = api.post("/v1/answers", json=iris_record(question="Is ada@example.org right?")).json()

    changed = make_context(tools={"classify_iris": {"kind": "deterministic"}})
    rescore(changed, Scope())

    assert (first["text"], first["scores"]["tool_entropy"] > 0) == ("redacted", True)
    assert stored(api)[0]["scores"]["tool_entropy"] == 0


@pytest.mark.slow
@on_one_database
def test_the_built_in_patterns_spare_real_traces_that_have_nothing_to_hide(make_context):
    context = make_context(privacy={"redact": list(BUILT_IN)})
    api = client_of(context)
    captures = [each for each in CAPTURES if each.name.endswith(("openai/classifier", "/rag"))]

    for capture in captures:
        send_bodies(api, capture.bodies)
    sweep(context, seconds=11)

    assert_matches(stored(api), [answer for capture in captures for answer in capture.expected])
