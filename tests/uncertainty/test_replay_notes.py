from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.record import Record
from sidecar.traces import turn_of
from sidecar.uncertainty import assess

BARE = turn_of(Record("Is it open?", "yes"))
SAMPLES = (Sample("yes"), Sample("no"))


def test_samples_drawn_without_the_apps_prompt_say_so():
    drawn = assess(BARE, Evidence(samples=SAMPLES, drawn=True), {})
    brought = assess(BARE, Evidence(samples=SAMPLES), {})

    assert "asks the question alone" in drawn.notes["semantic_entropy"]
    assert brought.notes == {}


def test_a_stand_in_marks_only_what_it_drew():
    votes = (Vote("yes", question="Open?"), Vote("no", question="Is it open now?"))

    methods = assess(BARE, Evidence(samples=SAMPLES, votes=votes, stand_in="small"), {}).methods

    assert (methods["semantic_entropy"], methods["ensemble_certainty"]) == (
        "counts",
        "votes+stand_in",
    )
