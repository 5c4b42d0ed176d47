from datetime import UTC, datetime, timedelta

import pytest

from sidecar.answers.planning import plan
from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.parsing.records import read_record
from tests.support.replayable import replayable_record

NOW = datetime(2030, 1, 1, tzinfo=UTC)
BACKENDS = [{"kind": "transformers", "model": "local", "models": ["gpt-4o*"]}]
SURE = replayable_record(top=0.999, token_logprobs=[-0.001])
NEAR = replayable_record(top=0.85, token_logprobs=[-0.2])
PROSE = ["You will find it at the capital.", "The capital, naturally."]


def planned(record, audit_rate=0, backends=BACKENDS, **resample):
    papers_only = {"resample": {"step_votes": 0} | resample, "judge": {"enabled": False}}
    settings = Settings(backends=backends, flag={"audit_rate": audit_rate}, **papers_only)
    return plan(Scorer(settings).score_record(read_record(record), NOW), settings, None, NOW)


@pytest.mark.parametrize(
    ("record", "options", "cause"),
    [
        (replayable_record(top=0.999), {}, "missing"),
        (NEAR, {}, "near"),
        (SURE, {"audit_rate": 1}, "audit"),
        (SURE, {"when": "always"}, "always"),
        (SURE | {"samples": PROSE}, {}, "grouping"),
        (SURE | {"samples": PROSE}, {"backends": [], "when": "never"}, "grouping"),
    ],
)
def test_a_job_is_planned_where_it_can_matter(record, options, cause):
    job = planned(record, **options)
    assert (job.cause, job.deadline) == (cause, NOW + timedelta(minutes=15))


@pytest.mark.parametrize(
    ("record", "options", "reason"),
    [
        (SURE, {}, "not needed"),
        (replayable_record(top=0.5, token_logprobs=[-0.1]), {}, "not needed"),
        (NEAR, {"backends": []}, "resampling is not set up"),
        (NEAR | {"model": "llama3"}, {}, "no backend matches the model 'llama3'"),
        (NEAR | {"messages": []}, {}, "cannot be replayed"),
        (NEAR, {"when": "never", "audit_rate": 1}, "resampling is off"),
        (NEAR | {"time": "2029-12-31T22:59:00Z"}, {"audit_rate": 1}, "max_age"),
    ],
)
def test_an_answer_without_a_job_gets_the_reason(record, options, reason):
    assert reason in planned(record, **options)


def test_free_signals_do_not_stand_in_for_the_samples_of_an_answer_without_logprobs():
    def chat(result, reply):
        call = {"id": "c1", "function": {"name": "refund", "arguments": '{"order": 7}'}}
        messages = [
            {"role": "user", "content": "Refund order 7."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": result},
        ]
        tools = [{"name": "refund", "arguments": {"order": 7}, "result": result}]
        return replayable_record(
            messages=messages, tools=tools, answer=reply, question="Refund order 7."
        )

    fine = chat('{"refunded": 40}', "Your refund of $40 was sent.")
    false = chat("Error: timed out", "Your refund of $40 was sent.")
    scored = [Scorer(Settings()).score_record(read_record(each), NOW) for each in (fine, false)]
    assert [each.verdict.flagged for each in scored] == [False, True]
    assert not any(each.assessment.informative for each in scored)
    # Samples could flag the first. They could not clear the second, so it is shed first.
    jobs = [planned(fine), planned(false)]
    assert [job.cause for job in jobs] == ["missing", "missing"]
    assert jobs[0].priority > jobs[1].priority == 0


def test_a_time_without_a_zone_is_not_too_old_for_its_offset():
    assert planned(NEAR | {"time": "2029-12-31T19:00:00"}).cause == "near"


def test_a_record_that_brings_everything_needs_no_job():
    record = NEAR | {"samples": ["Versicolor", "virginica."], "votes": ["a", "b"]}
    assert planned(record, when="always", audit_rate=1) is None


def test_the_audit_ranks_first_and_a_settled_flag_ranks_last():
    ranked = [
        planned(SURE, audit_rate=1),
        planned(NEAR),
        planned(replayable_record(top=0.999)),
        planned(replayable_record(top=0.5)),
    ]
    priorities = [job.priority for job in ranked]
    assert priorities == sorted(set(priorities), reverse=True)
