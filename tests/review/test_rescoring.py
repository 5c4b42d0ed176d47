import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from sidecar.answers.scoring import Scorer
from sidecar.cli.main import app
from sidecar.config.load import settings_from
from sidecar.config.scoring import scoring_settings, with_scoring_settings
from sidecar.domain.errors import ConflictError, SettingsError
from sidecar.review.rescoring import Rescoring, rescore
from sidecar.store import answers, outbox, service_settings
from sidecar.store.rescoring import Scope
from tests.support import labelled
from tests.support.records import iris_record
from tests.support.replayable import replayable_record
from tests.support.running import all_rows, client_of, total
from tests.support.sending import stored

FLATTER = {"tools": {"classify_iris": {"temperature": 4}, "classify": {"temperature": 4}}}
STRICTER = {"flag": {"thresholds": {"tool_entropy": 0.2}}}
HOOK = {"notify": {"webhook_url": "http://127.0.0.1/never-called"}}


def by_id(api):
    return {answer["id"]: answer for answer in stored(api)}


def post(context, *records):
    client_of(context).post("/v1/answers", json=records).raise_for_status()


@pytest.mark.slow
def test_answers_become_what_the_new_settings_give_with_no_second_count(make_context):
    records = [iris_record(f"a{n}", top) for n, top in enumerate((0.5, 0.9, 0.9999))]
    post(make_context(**HOOK), *records)
    changed = make_context(**FLATTER | HOOK)
    api = client_of(changed)
    labelled.label(api, {"a1": False})
    before = all_rows(changed)

    done = rescore(changed, Scope(), batch=2)

    for fresh in api.post("/v1/score", json=records).json():
        now = by_id(api)[fresh["id"]]
        for field in ("scores", "methods", "flagged", "flag_reasons", "tools"):
            assert now[field] == fresh[field]
    top = 0.9**0.25 / (0.9**0.25 + 0.1**0.25)
    entropy = -top * math.log(top) - (1 - top) * math.log(1 - top)
    assert by_id(api)["a1"]["scores"]["tool_entropy"] == pytest.approx(entropy)
    assert (done.seen, done.rescored, done.newly_flagged, done.unflagged) == (3, 2, 1, 0)
    assert by_id(api)["a1"]["label"] is False
    after = all_rows(changed)
    assert [after[name] for name in ("outbox", "feedback", "jobs", "rescoring")] == [
        before[name] for name in ("outbox", "feedback", "jobs", "rescoring")
    ]
    with changed.database.read() as connection:
        assert outbox.backlog(connection, "webhook").depth == 1
    assert total(changed, "sidecar_answers_total") == 0


@pytest.mark.slow
def test_the_same_settings_change_nothing_not_even_a_waiting_answer(make_context, model_server):
    context = make_context(backends=[model_server.backend()], resample={"when": "always"})
    old = replayable_record("old", time="2020-01-01T00:00:00Z")
    post(context, old, replayable_record("waits"), iris_record("cannot be replayed"))
    before = by_id(client_of(context))

    rescore(context, Scope())

    after = by_id(client_of(context))
    for answer in (*before.values(), *after.values()):
        del answer["unavailable"]["p_correct"]  # A first refit words it anew.
    assert after == before
    assert after["waits"]["status"] == "resampling"
    assert not model_server.requests


@pytest.mark.slow
def test_a_run_that_is_cut_off_resumes_unless_other_settings_came_between(make_context):
    post(make_context(), *(iris_record(f"a{n}", 0.9) for n in range(6)))
    changed, starts = make_context(**FLATTER), []

    def cut_off(progress):
        starts.append(progress.seen)
        if progress.seen > starts[0]:
            raise KeyboardInterrupt

    def start_of_a_run(context):
        starts.clear()
        with pytest.raises(KeyboardInterrupt):
            rescore(context, Scope(), batch=2, report=cut_off)
        return starts[0]

    assert [start_of_a_run(changed), start_of_a_run(changed)] == [0, 2]
    assert start_of_a_run(make_context(**STRICTER)) == 0
    with pytest.raises(ConflictError, match="taken over"):
        Rescoring(changed, Scope(), 2).step()
    assert start_of_a_run(changed) == 0

    assert rescore(changed, Scope(), batch=2).seen == 6
    assert {answer["flagged"] for answer in stored(client_of(changed))} == {True}


@pytest.mark.slow
def test_only_the_answers_in_scope_change(make_context, clock):
    context = make_context()
    post(context, iris_record("early", 0.9))
    clock.advance(days=1)
    since = clock()
    others = {"service": {"service": "shop"}, "model": {"model": "other"}}
    post(context, iris_record("in", 0.9), *(iris_record(k, 0.9, **v) for k, v in others.items()))

    rescore(make_context(**STRICTER), Scope("clinic", "gpt-4o-mini", since))

    assert [each["id"] for each in stored(client_of(context)) if each["flagged"]] == ["in"]


@pytest.mark.slow
def test_the_calibration_is_refitted_on_the_new_scores_before_it_is_applied(make_context):
    labelled.send(client_of(make_context()), labelled.calibrated_answers(150))
    changed = make_context(**FLATTER)

    rescore(changed, Scope())

    found = sorted(stored(client_of(changed)), key=lambda each: each["scores"]["tool_entropy"])
    assert found[0]["p_correct"] > 0.9
    assert found[-1]["p_correct"] < 0.8


@pytest.mark.slow
def test_labels_are_still_weighted_by_the_flag_that_people_saw(make_context):
    """All flagged answers are wrong and labelled; of the others, all right, one in ten is."""
    unsure = [({"votes": ["a", "b", "c"]}, False)] * 20
    sure = [({"votes": ["a"] * 3}, True if n < 18 else None) for n in range(180)]
    # Their tool entropy is the same, so in its strata only the flag tells the two apart.
    pairs = [
        (labelled.classified(f"a{n}", 0.99) | {"answer": "a"} | fields, label)
        for n, (fields, label) in enumerate(unsure + sure)
    ]
    api = client_of(make_context())
    labelled.send(api, pairs)
    off = {"ensemble_certainty": "off", "served_share": "off"}
    changed = make_context(flag={"thresholds": off})

    assert rescore(changed, Scope()).unflagged == 20

    rate = client_of(changed).get("/v1/calibration?score=tool_entropy").json()["error_rate"]
    assert rate["estimate"] == pytest.approx(0.1)


@pytest.mark.slow
def test_an_answer_without_its_text_keeps_its_scores_and_meets_the_new_thresholds(make_context):
    context = make_context()
    post(context, iris_record("gone", 0.9), iris_record("whole", 0.9))
    with context.transaction() as tx:
        [scored] = answers.lock(tx.connection, ["gone"])
        turn = replace(scored.turn, text_removed=True, question=None, answer=None)
        answers.save(tx.connection, [replace(scored, turn=turn)])
    before = by_id(client_of(context))

    done = rescore(make_context(**FLATTER | STRICTER), Scope())

    after = by_id(client_of(context))
    assert (done.rescored, done.without_text, done.newly_flagged) == (1, 1, 2)
    assert after["gone"]["scores"] == before["gone"]["scores"]
    assert after["gone"]["methods"] == before["gone"]["methods"] != after["whole"]["methods"]


@pytest.mark.slow
def test_labels_and_answers_that_come_meanwhile_are_kept(make_context):
    names = [f"a{n}" for n in range(40)]
    changed = make_context(**FLATTER)
    api = client_of(changed)
    post(make_context(), *(iris_record(name, 0.9) for name in names))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(rescore, changed, Scope(), batch=3)
        for name in names[::2]:
            labelled.label(api, {name: True})
            post(changed, iris_record(f"new {name}", 0.9))
        running.result()

    found = stored(api)
    assert {answer["id"] for answer in found if answer["label"]} == set(names[::2])
    assert [answer["flagged"] for answer in found] == [True] * 60


def run(*arguments):
    return CliRunner().invoke(app, ["rescore", *arguments], catch_exceptions=False)


@pytest.mark.slow
def test_the_command_sums_up_and_fails_for_an_answer_that_cannot_be_scored(
    context, database_url, tmp_path, monkeypatch, clock
):
    clock.advance(minutes=-1)
    post(context, iris_record("bad", 0.9), iris_record("good", 0.9))
    (tmp_path / "new.toml").write_text("[tools.classify_iris]\ntemperature = 4\n")
    real = Scorer.rescore
    monkeypatch.setattr(
        Scorer, "rescore", lambda self, old, *a: 1 / 0 if old.id == "bad" else real(self, old, *a)
    )

    result = run("--database", database_url, "--config", str(tmp_path / "new.toml"))

    assert result.exit_code == 1
    assert "2 answers: 1 with new scores, 1 newly flagged, 0 no longer flagged" in result.stderr
    assert "1 kept their scores, since scoring failed" in result.stderr


@pytest.mark.empty_database
def test_the_command_creates_and_migrates_nothing(tmp_path, postgres_url):
    with pytest.raises(SettingsError, match="there is no database"):
        run("--database", f"sqlite:///{tmp_path}/typo.db")
    assert not list(tmp_path.iterdir())
    with pytest.raises(SettingsError, match="run `sidecar migrate`"):
        run("--database", postgres_url)


@pytest.mark.slow
def test_the_command_does_not_fall_back_to_the_defaults_unasked(make_context, database_url, clock):
    clock.advance(minutes=-1)
    post(make_context(flag={"thresholds": {"tool_entropy": 0.1}}), iris_record(top=0.9))

    with pytest.raises(SettingsError, match="--config, or pass --defaults"):
        run("--database", database_url)

    assert "1 no longer flagged" in run("--database", database_url, "--defaults").stderr


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_command_takes_the_settings_of_the_service(make_context, database_url, serve, clock):
    clock.advance(minutes=-1)
    context = make_context()
    post(context, iris_record(top=0.9))
    secrets = {"token": "hidden-1", "privacy": {"redact_patterns": {"key": "hidden-2"}}}
    serve(database=database_url, roles=["ingest"], **STRICTER | secrets)
    serve(database=database_url, roles=["worker"])
    assert "hidden-" not in repr(all_rows(context))

    assert "1 newly flagged" in run("--database", database_url).stderr
    reset = run("--database", database_url, "--defaults").stderr
    assert ("1 no longer flagged" in reset, "are not the service's" in reset) == (True, True)


def test_stored_settings_come_back_as_they_were_given(context):
    given = {
        "flag": {"thresholds": {"sta_s": "off", "tool_entropy": 0.6}},
        "tools": {"classify": {"labels": ["a", "b"], "accuracy": 0.9}},
        "calibration": {"window": "90d", "refit_interval": "1500ms"},
        "privacy": {"keep_text": "2d", "redact_credentials": False},
    }
    settings = settings_from(given)
    with context.transaction() as tx:
        service_settings.save(tx.connection, ["api"], {"flag": {"audit_rate": 1}})
        service_settings.save(tx.connection, ["api"], scoring_settings(settings))
        back = with_scoring_settings(settings_from({}), service_settings.load(tx.connection))

    assert back.model_dump(exclude_unset=True) == settings.model_dump(exclude_unset=True)
