import random
import threading
from datetime import timedelta

import pytest
from sklearn.metrics import roc_auc_score
from sqlalchemy import Engine, event, text

from sidecar.answers.context import Context
from sidecar.answers.dead_letters.storing import store_dead_letters
from sidecar.config.settings import Settings
from sidecar.review.calibrator import Calibrator
from sidecar.store.dead_letters import DeadLetter
from tests.support.doubt import doubtful, label, store, sure
from tests.support.labelled import classified
from tests.support.scrapes import scrape
from tests.support.services.server import free_port
from tests.support.waiting import eventually

# Nothing connects to it: no worker or notifier runs here.
UNUSED = f"http://127.0.0.1:{free_port()}/v1"


def refit(context, *services):
    for service in services:
        Calibrator(context).refit((service, "small"), None)


def test_what_cannot_be_computed_is_absent(context):
    store(context, sure("a1"))
    refit(context, "clinic")
    seen = scrape(context)
    assert (seen.value("database_up"), seen.value("queue_depth")) == (1, 0)
    assert seen.by("state", "threshold_state") == {
        "fixed": 1,
        "learned": 0,
        "waiting": 0,
        "certified": 0,
    }
    absent = ["queue_age_seconds", "outbox_depth", "last_dead_letter_timestamp_seconds", "auroc"]
    absent += ["error_rate", "error_rate_low", "target_error_rate", "calibration_error", "drifted"]
    assert [name for name in absent if seen.find(name)] == []


def test_every_replica_reports_the_same_backlogs(make_context, clock):
    context = make_context(notify={"webhook_url": UNUSED})
    resampling = make_context(
        notify={"webhook_url": UNUSED},
        backends=[{"kind": "openai", "base_url": UNUSED}],
        resample={"when": "always"},
    )
    store(resampling, sure("queued", messages=[{"role": "user", "content": "Which?"}]))
    clock.advance(seconds=30)
    store(context, doubtful("a1"), doubtful("a2"))
    label(context, {"unknown": True})
    with context.transaction() as tx:
        store_dead_letters(tx, [DeadLetter("broken", b"?", tx.now, "otlp_spans")])
    clock.advance(seconds=10)
    for seen in map(scrape, (context, resampling)):
        assert seen.value("queue_depth") == 1
        assert seen.value("queue_age_seconds") == pytest.approx(40, abs=0.01)
        assert seen.by("channel", "outbox_depth") == {"webhook": 2}
        assert seen.value("outbox_age_seconds") == pytest.approx(10, abs=0.01)
        assert seen.value("pending_labels") == 1
        buried = (clock.now - timedelta(seconds=10)).timestamp()
        assert seen.value("last_dead_letter_timestamp_seconds") == pytest.approx(buried, abs=0.01)


@pytest.mark.slow
def test_calibration_gauges_agree_with_the_labels(make_context):
    context, rng = make_context(flag={"target_error_rate": 0.05}), random.Random(1)
    tops = {f"a{n}": rng.uniform(0.5, 1) for n in range(150)}
    labels = {key: rng.random() < top for key, top in tops.items()}
    store(context, *(classified(key, top) for key, top in tops.items()))
    label(context, labels)
    refit(context, "clinic")
    seen, wrong = scrape(context), list(labels.values()).count(False)
    assert seen.by("label", "labelled_answers") == {"correct": 150 - wrong, "incorrect": wrong}
    low, rate, high = (seen.value(f"error_rate{end}", among="all") for end in ("_low", "", "_high"))
    assert low <= rate == pytest.approx(wrong / 150)
    assert high >= rate
    auroc = roc_auc_score(list(labels.values()), list(tops.values()))
    assert seen.value("auroc", score="tool_entropy") == pytest.approx(auroc)
    assert seen.value("auroc_low", score="tool_entropy") < auroc
    assert seen.value("target_error_rate") == 0.05
    assert seen.value("threshold_state", state="waiting") == 1


@pytest.mark.slow
def test_drift_is_reported_for_the_score_that_moved(context, clock):
    store(context, *(sure(f"old{n}") for n in range(300)))
    clock.advance(hours=1)
    store(context, *(doubtful(f"new{n}") for n in range(90)))
    refit(context, "clinic")
    assert scrape(context).by("score", "drifted") == {"tool_entropy": 1, "doubt": 1}
    assert scrape(context).value("drift_distance", score="tool_entropy") == 1


def test_past_the_cap_the_least_labelled_calibrations_are_left_out(make_context):
    context = make_context()
    store(context, *(sure(name, service=name) for name in "abc"))
    label(context, {"c": True})
    refit(context, *"abc")
    seen = scrape(make_context(metrics={"max_label_values": 1}))
    assert set(seen.by("service", "labelled_answers")) == {"c"}
    assert seen.value("omitted_calibrations") == 2


def test_a_scrape_does_not_read_the_answers(context):
    store(context, doubtful("a1"))
    statements = []

    def note(_connection, _cursor, statement, *_rest):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    scrape(context)
    event.remove(Engine, "before_cursor_execute", note)
    assert statements
    assert not [statement for statement in statements if " answers" in statement]


def test_a_scrape_says_that_the_database_is_down():
    seen = scrape(Context(Settings(database=f"postgresql://nobody@127.0.0.1:{free_port()}/none")))
    assert (seen.value("database_up"), seen.value("queue_depth")) == (0, None)
    assert seen.value("build_info") == 1


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_scrapes_go_on_while_the_database_hangs_and_do_not_pile_up(make_context):
    context = make_context(metrics={"database_timeout": "200ms"})
    store(context, sure("a1"))
    with context.database.transaction() as connection:
        connection.execute(text("LOCK TABLE jobs"))
        for _ in range(3):
            seen = scrape(context)
            assert (seen.value("database_up"), seen.value("answers_total")) == (0, 1)
        assert [thread.name for thread in threading.enumerate()].count("scrape") == 1
    eventually(lambda: scrape(context).value("database_up"))
