import pytest

from sidecar.config.resample import ResampleSettings
from sidecar.config.settings import Settings
from sidecar.evidence.resampler import Resampler
from sidecar.signals.consequential import NO_ACTION, acting_steps
from tests.support.canary import places
from tests.support.conversations import call, calls, record_of, reply, run_of, user
from tests.support.hosted import REFUND, REQUEST, TOOLS, HostedApp, refund_record
from tests.support.model_server import Says, in_turn
from tests.support.replayable import task_of

OTHER = Says(calls=[("refund", {"order": "lilac-canary"})])
OFF = {"enabled": False}


def offered(*names, **annotations):
    return [{"name": name, "inputSchema": {}, "annotations": annotations} for name in names]


def tallies(server, record, *said):
    server.scripts["sample"] = server.scripts["vote"] = in_turn(*said)
    settings = Settings(backends=[server.backend()], resample={"judge": "rules"})
    [evidence] = Resampler(settings).resample([task_of(record, methods=["steps"])])
    return [(poll.step, poll.tally.same_call, poll.tally.votes) for poll in evidence.step_votes]


def test_the_history_before_the_refund_is_replayed_in_other_words(model_server):
    assert tallies(model_server, refund_record(), REFUND, REFUND, OTHER) == [(3, 4, 5)]
    asked = [body["messages"] for body in model_server.asked("vote")]
    assert {tuple(each["role"] for each in messages) for messages in asked} == {
        ("system", "user", "assistant", "tool")
    }
    assert len({messages[1]["content"] for messages in asked} - {REQUEST}) == 5


@pytest.mark.parametrize("store_text", [True, False])
def test_an_action_that_most_replays_would_not_take_is_flagged_at_its_step(
    make_context, model_server, store_text
):
    model_server.scripts["sample"] = in_turn(REFUND, OTHER, OTHER, OTHER, "Are you sure?")
    app = HostedApp(make_context, model_server, 0, judge=OFF, privacy={"store_text": store_text})
    answer = app.settled(refund_record())
    assert answer["step_certainty"] == [
        {"step": 3, "certainty": 0.2, "votes": 5, "same_call": 1, "same_tool": 4}
    ]
    assert (answer["flag_reasons"], answer["stage_in_doubt"]) == (["step_certainty"], "call")
    assert (answer["findings"][0]["code"], answer["findings"][0]["step"]) == ("unsure_action", 3)
    page = app.api.get("/answers/a1").text
    assert "Same call in 1 of 5 replays" in page
    assert ("lilac" in page) == bool(places(app.context, "lilac")) == store_text


def test_a_stand_in_that_would_act_otherwise_flags_nothing(make_context, model_server):
    model_server.scripts["sample"] = in_turn(OTHER)
    app = HostedApp(make_context, model_server, backends=[model_server.backend(model="small")])
    answer = app.settled(refund_record())
    assert (answer["signals"]["step_certainty"], answer["flagged"]) == (0, False)


def test_without_definitions_it_is_null_and_says_so(make_context, model_server):
    answer = HostedApp(make_context, model_server).settled(refund_record(tools=None))
    assert answer["signals"]["step_certainty"] is None
    assert "tool_definitions" in answer["unavailable"]["step_certainty"]


def test_a_bare_confirmation_is_sampled_and_not_reworded(model_server):
    asked = [user(REQUEST), reply("Shall I?"), user("Yes."), call("refund", {"order": 7}, "ok")]
    record = record_of(*asked, reply("Done."), model="m", tool_definitions=TOOLS)
    assert tallies(model_server, record, REFUND) == [(1, 5, 5)]
    assert [body["n"] for body in model_server.requests] == [5]


def test_another_order_of_the_same_calls_is_no_dissent(model_server):
    both = calls(("refund", {"order": 7}, "ok"), ("refund", {"order": 8}, "ok"))
    record = record_of(user(REQUEST), both, reply("Done."), model="m", tool_definitions=TOOLS)
    together = Says(calls=[("refund", {"order": "8"}), ("refund", {"order": 7.0})])
    assert tallies(model_server, record, together, together, REFUND) == [(1, 5, 5), (2, 4, 4)]


@pytest.mark.parametrize(
    ("change", "same"),
    [({"subject": "About the plan"}, 5), ({"to": "Bob Lee"}, 0), ({"at": "2026-03-05 10:00"}, 0)],
)
def test_only_words_that_the_model_composed_may_differ(model_server, change, same):
    sent = {"to": "Ann Lee", "subject": "Our new plan", "at": "2026-03-04 10:00"}
    pieces = user("Mail Ann Lee tomorrow."), call("send_mail", sent, "ok"), reply("Sent.")
    record = record_of(*pieces, model="m", tool_definitions=offered("send_mail"))
    assert tallies(model_server, record, Says(calls=[("send_mail", sent | change)])) == [
        (1, same, 5)
    ]


@pytest.mark.parametrize(
    ("annotations", "settings", "chosen"),
    [
        ({}, {}, ["refund", "git_star"]),
        ({}, {"max_steps": 1}, ["refund"]),
        ({}, {"actions": ["get_*"], "look_ups": ["*"]}, ["get_order"]),
        ({"readOnlyHint": False}, {"max_steps": 3}, ["get_order", "refund", "git_star"]),
        ({"readOnlyHint": True}, {}, NO_ACTION),
    ],
)
def test_settings_then_annotations_then_names_choose_the_steps(annotations, settings, chosen):
    names = ("get_order", "refund", "git_star")
    made = [call(name, {}, "ok") for name in names]
    run = run_of(
        user("Go."), *made, reply("Done."), tool_definitions=offered(*names, **annotations)
    )
    steps = acting_steps(run.turn, ResampleSettings(**settings))
    assert chosen == (steps if steps == NO_ACTION else [step.calls[0].name for step in steps])
