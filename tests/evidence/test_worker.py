import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from sidecar.domain.errors import SettingsError
from sidecar.evidence import answer_stage
from sidecar.evidence.token_reservation import TokenReservation
from sidecar.evidence.worker import ResampleWorker
from sidecar.privacy.retention import Retention
from sidecar.store import budget, jobs
from sidecar.store.budget import TOKENS
from sidecar.store.tables import answers
from tests.support.model_server import HttpError, ModelServer, in_turn, purpose
from tests.support.otlp import classifier_trace
from tests.support.replayable import SEARCH, play_the_app, replayable_record, server_settings
from tests.support.running import all_rows, client_of, total
from tests.support.sending import send, stored, sweep
from tests.support.waiting import eventually

FEW = {"paraphrases": 3, "judge": "rules"}


@pytest.fixture
def server(model_server):
    return play_the_app(model_server)


@pytest.fixture
def start(make_context, server):
    """Each call is another replica, or a restart."""

    def replica(audit_rate=0, backend=None, more_backends=(), **resample):
        settings = server_settings(server, backend, **{"when": "always"} | FEW | resample)
        settings["backends"] += more_backends
        context = make_context(flag={"audit_rate": audit_rate}, **settings)
        stop, api = threading.Event(), client_of(context)
        worker = ResampleWorker(context, stop)

        def drain():
            while worker.step():
                pass

        return SimpleNamespace(
            context=context,
            api=api,
            stop=stop,
            step=worker.step,
            drain=drain,
            post=lambda *records: api.post("/v1/answers", json=records).raise_for_status(),
            get=lambda answer_id="a1": api.get(f"/v1/answers/{answer_id}").json(),
            ended=lambda outcome: total(context, "sidecar_jobs_total", outcome=outcome),
        )

    return replica


def in_ledger(context):
    with context.database.read() as connection:
        return budget.used(connection, TOKENS, context.clock())


def pause_samples(server):
    """Holds the next request for samples until the second event is set."""
    reached, resume = threading.Event(), threading.Event()

    def before(body):
        if purpose(body) == "sample" and not reached.is_set():
            reached.set()
            resume.wait(60)

    server.before = before
    return reached, resume


def test_an_answer_waits_for_its_job_and_then_settles_with_every_score(start, server):
    app = start()
    app.post(replayable_record())
    assert app.get()["status"] == "resampling"
    app.drain()
    answer = app.get()
    assert (answer["status"], answer["flagged"]) == ("scored", True)
    assert answer["scores"]["sta_s"] == pytest.approx(0.6109 + 0.3251, abs=1e-3)
    assert answer["scores"]["ensemble_certainty"] == 1
    assert answer["tokens_spent"] == server.tokens == in_ledger(app.context)
    assert total(app.context, "sidecar_tokens_spent_total") == server.tokens
    assert app.ended("done") == 1
    rows = all_rows(app.context)
    app.post(replayable_record())
    assert not app.step()
    assert all_rows(app.context) == rows


def test_a_traced_turn_is_replayed(start):
    app = start(max_age="36500d")
    send(app.api, classifier_trace("Which iris is it?", "It is versicolor.").spans)
    app.drain()
    [answer] = stored(app.api)
    assert answer["scores"]["semantic_entropy"] == pytest.approx(0.6109, abs=1e-3)


def test_a_served_call_that_loses_the_vote_is_flagged(start, server):
    server.scripts["vote"] = in_turn(SEARCH)
    app = start(samples=0)
    app.post(replayable_record(top=0.999))
    app.drain()
    assert app.get()["flag_reasons"] == ["served_share"]


@pytest.mark.parametrize(
    ("settings", "early"),
    [({"when": "needed"}, True), ({"when": "needed", "audit_rate": 1}, False), ({}, False)],
)
def test_only_a_job_that_was_merely_needed_stops_early(start, settings, early):
    app = start(**settings)
    app.post(replayable_record(top=0.5))
    app.drain()
    evidence = app.api.get("/v1/evidence/a1").json()
    assert (len(evidence["samples"]), "votes" in evidence) == ((5, False) if early else (10, True))
    assert ("stopped early" in app.get()["notes"].get("sta_s", "")) == early


def test_nothing_stops_early_under_a_learned_flag(start, monkeypatch):
    monkeypatch.setattr("sidecar.evidence.admission.is_learned", lambda flag, fitted: True)
    app = start(when="needed")
    app.post(replayable_record(top=0.5))
    app.drain()
    evidence = app.api.get("/v1/evidence/a1").json()
    assert (len(evidence["samples"]), len(evidence["votes"])) == (10, 3)


def test_a_records_samples_are_grouped_and_not_drawn_again(start, server):
    app = start(judge="server", when="never")
    app.post(replayable_record(samples=["The capital, naturally.", "It lies in the capital."]))
    app.drain()
    assert app.get()["scores"]["semantic_entropy"] == 0
    assert set(map(purpose, server.requests)) == {"judge"}


@pytest.mark.slow
def test_variants_outlive_a_restart_and_are_then_forgotten(start, server, clock):
    for answer_id, lists in (("a1", 1), ("a2", 1), ("a3", 2)):
        app = start()
        Retention(app.context).step()
        app.post(replayable_record(answer_id))
        app.drain()
        assert len(server.asked("list")) == lists
        clock.advance(hours=13)


@pytest.mark.slow
def test_the_token_cap_holds_across_workers_and_restarts(start, server, clock):
    cap = {"tokens_per_hour": 6000, "batch": 2, "kept_for_audit": 0}
    apps = [start(**cap), start(**cap)]
    apps[0].post(*(replayable_record(f"a{number}") for number in range(20)))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda app: app.drain(), apps))
    apps.append(start(**cap))
    for _ in range(5):
        clock.advance(seconds=5)
        apps[-1].drain()
    assert 4000 < server.tokens == in_ledger(apps[0].context) <= 6000
    found = stored(apps[0].api)
    assert {answer["status"] for answer in found} == {"scored"}
    shed = [each for each in found if "budget" in each["unavailable"].get("sta_s", "")]
    assert 0 < len(shed) == sum(app.ended("shed") for app in apps) < 20


@pytest.mark.slow
def test_part_of_the_budget_is_kept_for_the_audit(start, server):
    cap = {"tokens_per_hour": 6000, "kept_for_audit": 0.5}
    app = start(**cap)
    app.post(*(replayable_record(f"a{number}") for number in range(8)))
    app.drain()
    assert app.ended("shed")
    assert server.tokens <= 3000
    audited = start(audit_rate=1, **cap)
    audited.post(replayable_record("audit"))
    audited.drain()
    assert audited.get("audit")["scores"]["ensemble_certainty"] == 1


def test_a_job_waits_for_budget_that_frees_up_before_its_deadline(start, clock):
    app = start(tokens_per_hour=5000)
    with app.context.transaction() as tx:
        budget.spend(tx.connection, TOKENS, 5000, 5000, tx.now)
    clock.advance(minutes=55)
    app.post(replayable_record())
    app.drain()
    assert app.get()["status"] == "resampling"
    clock.advance(minutes=6)
    app.drain()
    assert app.ended("done") == 1


def test_a_spent_budget_rests_the_worker_and_does_not_churn_the_queue(start, clock):
    app = start(tokens_per_hour=5000, batch=2)
    with app.context.transaction() as tx:
        budget.spend(tx.connection, TOKENS, 5000, 5000, tx.now)
    clock.advance(minutes=55)
    app.post(*(replayable_record(f"a{number}") for number in range(6)))
    app.drain()
    with app.context.database.read() as connection:
        assert jobs.count_free(connection, clock()) == 4


def test_the_request_rate_is_shared_by_workers(start, clock):
    first, second = (TokenReservation(start(requests_per_minute=3).context) for _ in range(2))
    assert [first.admit_request(), second.admit_request(), first.admit_request()] == [0, 0, 0]
    assert 60 <= second.admit_request() <= 61
    clock.advance(seconds=61)
    assert second.admit_request() == 0


def test_a_worker_at_the_request_cap_sends_no_more(start, server, monkeypatch):
    app, admit = start(requests_per_minute=2), TokenReservation.admit_request

    def stop_at_the_first_wait(purse):
        if wait := admit(purse):
            app.stop.set()
        return wait

    monkeypatch.setattr(TokenReservation, "admit_request", stop_at_the_first_wait)
    app.post(replayable_record())
    app.step()
    assert app.stop.is_set()
    assert len(server.requests) == 2


def test_a_backlog_sheds_the_least_useful_jobs_and_says_so(start):
    app = start(max_queue=2, when="needed")
    start(audit_rate=1).post(replayable_record("audit", top=0.5))
    app.post(replayable_record("flagged", top=0.5), replayable_record("near", top=0.85))
    app.drain()
    assert "too many were waiting" in app.get("flagged")["unavailable"]["semantic_entropy"]
    assert (app.get("flagged")["status"], app.get("flagged")["flagged"]) == ("scored", True)
    assert (app.ended("shed"), app.ended("done")) == (1, 2)


def test_an_outage_is_retried_later_and_attempts_are_capped(start, server, clock):
    def down(body):
        raise HttpError(503, "loading")

    server.before = down
    app = start(backend={"retries": 0}, attempts=2, paraphrases=0, closed_mass=1)
    app.post(replayable_record())
    app.drain()
    assert (app.get()["status"], len(server.requests)) == ("resampling", 1)
    clock.advance(minutes=1)
    app.drain()
    assert "503: loading" in app.get()["unavailable"]["sta_s"]
    assert (app.get()["status"], app.ended("failed"), len(server.requests)) == ("scored", 1, 2)
    assert in_ledger(app.context) == 0


def test_one_servers_outage_spares_the_jobs_of_another(start, cleanup):
    stuck = ModelServer()
    cleanup.callback(stuck.close)
    stuck.before = stuck.hang
    app = start(backend={"models": ["gpt*"]}, more_backends=[stuck.backend(timeout="100ms")])
    app.post(replayable_record("stuck", model="other"), replayable_record("fine"))
    app.drain()
    assert [app.get(name)["status"] for name in ("stuck", "fine")] == ["resampling", "scored"]


def test_a_job_that_breaks_the_worker_fails_alone(start, monkeypatch):
    sample_of = answer_stage.sample_of

    def faulty(completion, turn):
        if turn.id == "bad":
            raise ZeroDivisionError("a fault")
        return sample_of(completion, turn)

    monkeypatch.setattr(answer_stage, "sample_of", faulty)
    app = start(attempts=1)
    app.post(*map(replayable_record, ("a1", "bad", "a2")))
    app.drain()
    assert "ZeroDivisionError" in app.get("bad")["unavailable"]["sta_s"]
    assert (app.ended("done"), app.ended("failed")) == (2, 1)


def test_a_job_that_keeps_killing_workers_is_given_up(start, server, clock):
    app = start(attempts=2)
    app.post(replayable_record())
    for _ in range(2):
        with app.context.transaction() as tx:
            assert jobs.claim(tx.connection, 1, tx.now, tx.now)
    app.drain()
    assert "crashes" in app.get()["unavailable"]["sta_s"]
    assert not server.requests


@pytest.mark.parametrize("meanwhile", ["reclaimed", "revised", "expired"])
def test_a_late_result_is_dropped(start, server, clock, meanwhile):
    late = start(paraphrases=0, lease="10m")
    late.post(replayable_record())
    reached, resume = pause_samples(server)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(late.step)
        assert reached.wait(60)
        # These write while the model call is under way, so it holds no transaction.
        if meanwhile == "reclaimed":
            clock.advance(minutes=11)
            start(paraphrases=0).drain()
            assert late.get()["scores"]["semantic_entropy"] > 0
        elif meanwhile == "revised":
            with late.context.transaction() as tx:
                tx.connection.execute(update(answers).values(revision=2))
        else:
            sweep(late.context, minutes=16)
            assert "deadline" in late.get()["unavailable"]["sta_s"]
        before = late.get()
        server.scripts["sample"] = in_turn("It is virginica.")
        resume.set()
        running.result()
    assert late.get() == before
    assert late.ended("done") == 0
    assert in_ledger(late.context) == server.tokens


def test_a_lease_is_renewed_while_the_model_works(start, server, clock):
    app = start(lease="60ms")
    app.post(replayable_record())
    reached, resume = pause_samples(server)

    def is_held():
        with app.context.database.read() as connection:
            return not jobs.count_free(connection, clock())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(app.step)
        assert reached.wait(60)
        clock.advance(minutes=1)
        eventually(is_held)
        resume.set()
    assert app.ended("done") == 1


def test_shutdown_leaves_a_hanging_job_for_the_next_worker(start, server):
    app = start(attempts=1, backend={"timeout": "1h"})
    app.post(replayable_record())
    server.before = lambda body: (app.stop.set(), server.hang())
    app.step()
    server.before = lambda body: None
    successor = start(attempts=1)
    successor.drain()
    assert successor.ended("done") == 1


@pytest.mark.slow
def test_a_user_can_ask_for_an_old_and_sure_answer_and_ask_again(start, server):
    app = start(when="needed")
    app.post(replayable_record("a/1", top=0.5, time="2020-01-01T00:00:00Z"))
    assert "max_age" in app.get("a/1")["unavailable"]["sta_s"]
    for _ in range(2):
        replies = [app.api.post("/v1/answers/a/1/resample") for _ in range(2)]
        assert {(each.status_code, each.json()["status"]) for each in replies} == {
            (202, "resampling")
        }
        app.drain()
        evidence = app.api.get("/v1/evidence/a/1").json()
        assert (len(evidence["samples"]), len(evidence["votes"])) == (10, 3)
    assert len(server.asked("sample")) == 2
    assert app.get("a/1")["tokens_spent"] == server.tokens
    assert total(app.context, "sidecar_answers_total") == 1


def test_a_waiting_answer_says_that_its_job_has_not_ended(start):
    app = start(when="needed", min_nearness=1)
    app.post(replayable_record(top=0.99, token_logprobs=[-0.01]))
    assert "not needed" in app.get()["unavailable"]["sta_s"]
    assert "not ended" in app.api.post("/v1/answers/a1/resample").json()["unavailable"]["sta_s"]


def test_a_second_resampling_that_fails_keeps_the_first(start, server):
    app = start()
    app.post(replayable_record())
    app.drain()
    scores = app.get()["scores"]
    server.refuse("messages", status=401)
    app.api.post("/v1/answers/a1/resample")
    app.drain()
    assert (app.get()["status"], app.get()["scores"], app.ended("failed")) == ("scored", scores, 1)


def test_a_request_that_cannot_be_met_is_refused_with_the_reason(start):
    app = start(backend={"models": ["gpt*"]})
    refused = {
        "no backend matches": replayable_record("a1", model="llama3"),
        "cannot be replayed": replayable_record("a2", messages=None),
        "brought its own samples": replayable_record("a3", samples=["Yes", "No"], votes=["a", "b"]),
    }
    app.post(*refused.values())
    for reason, record in refused.items():
        reply = app.api.post(f"/v1/answers/{record['id']}/resample")
        assert (reply.status_code, reason in reply.text) == (409, True)
    assert app.api.post("/v1/answers/nobody/resample").status_code == 404


def test_only_the_worker_role_needs_the_key(serve, server):
    settings = server_settings(server, {"api_key_env": "NO_SUCH_KEY"})
    assert serve(roles=["api"], **settings).url
    with pytest.raises(SettingsError, match="NO_SUCH_KEY"):
        serve(**settings)
