from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import select

from sidecar.calibration.features import DOUBT_FEATURE, features_of
from sidecar.domain.evidence import Evidence, Sample
from sidecar.store import answers, traffic
from sidecar.store.tables import answers as table
from tests.support.labelled import calibrated_answers, classified, label, send, voted
from tests.support.running import client_of

GROUP = ("clinic", "small")


def read_labels(context, limit=10_000, known=None):
    with context.database.read() as connection:
        since = context.clock() - timedelta(days=1)
        return traffic.read_labels(connection, GROUP, since, limit, known)


def read(context, max_labels=10_000, sample_size=10_000):
    labels = read_labels(context, max_labels)
    with context.database.read() as connection:
        since = context.clock() - timedelta(days=1)
        return traffic.read(connection, GROUP, since, labels, sample_size)


@pytest.mark.parametrize("limit", [4, 100])
def test_following_the_changes_gives_what_reading_afresh_gives(api, context, clock, limit):
    for number in range(8):
        send(api, [(classified(f"a{number}", 0.9), True if number < 6 else None)])
        clock.advance(minutes=1)

    def merge_two():
        with context.transaction() as tx:
            answers.merge(tx.connection, answers.get(tx.connection, "a4"), into="a3")

    known = read_labels(context, limit)
    for change in ({"a7": False}, {"a5": False, "a0": False}, {"a7": None}, merge_two, {}):
        change() if callable(change) else label(api, change)
        known, fresh = read_labels(context, limit, known), read_labels(context, limit)
        assert known.version == fresh.version
        followed, afresh = (
            sorted(zip(x.rows.sample_key, x.rows.wrong, strict=True)) for x in (known, fresh)
        )
        assert followed == afresh


@pytest.mark.parametrize("tools", [{}, {"classify": {"kind": "categorical"}}])
def test_columns_hold_the_features_that_an_answer_is_judged_by(make_context, tools):
    context = make_context(tools=tools)
    api = client_of(context)
    samples = [{"text": text, "token_logprobs": [-0.7]} for text in ("setosa", "other")]
    shares = {"setosa": 0.8, "other": 0.1, "third": 0.1}
    three_way = {"name": "classify", "result": {"probabilities": shares}}
    records = [
        classified("a", 0.9, signals={"policy/match": 1e300}),
        classified("b", 0.8, token_logprobs=[-0.2]) | {"tools": [three_way]},
        classified("c", 0.7, token_logprobs=[-0.1], samples=samples),
        classified("d", 0.6, samples=samples),
        voted("e", 10, service="clinic", model="small"),
    ]
    send(api, [(record, None) for record in records])
    drawn = Evidence(samples=(Sample("setosa", (-0.5,)), Sample("other", (-0.9,))), tokens=90)
    with context.transaction() as tx:
        [scored] = answers.lock(tx.connection, ["b"])
        answers.save(tx.connection, [tx.scorer.rescore(scored, drawn)])
    rows = read(context)
    with context.database.read() as connection:
        stored = answers.read(connection, select(table).order_by(table.c.sample_key))
    for number, scored in enumerate(stored):
        row = {name: v[number] for name, v in rows.features.items() if not np.isnan(v[number])}
        assert row == pytest.approx(
            features_of(scored.assessment) | {DOUBT_FEATURE: scored.verdict.fixed_doubt}
        )
        assert rows.time[number] == pytest.approx(scored.time.timestamp(), abs=0.002)
    bought = {name.partition("/")[0]: mask.sum() for name, mask in rows.bought.items()}
    assert bought == {"predictive_entropy": 1, "sta_p": 1, "semantic_entropy": 1, "sta_s": 1}
    assert rows.has(rows.variants("tool_confidence")).sum() == 1
    assert len(rows.variants("sta_p")) == 2
    assert rows.has(rows.variants("sta_p")).sum() == 1


@pytest.mark.slow
def test_a_large_window_is_sampled_and_keeps_every_label(api, context, clock):
    everything = calibrated_answers(3000)
    for start in range(0, 3000, 300):
        batch = enumerate(everything[start : start + 300])
        send(api, [(record, right if n < 10 else None) for n, (record, right) in batch])
        clock.advance(minutes=1)
    whole, sampled = read(context), read(context, sample_size=400)
    assert (len(whole), whole.mass.sum()) == (3000, 3000)
    assert len(sampled) < 1500
    assert sampled.labelled.sum() == 100
    assert sampled.mass.sum() == pytest.approx(3000, rel=0.1)
    assert sampled.uniform.sum() == pytest.approx(400, abs=30)
    assert (sampled.time > whole.time.max() - 150).sum() == 900


def test_too_many_labels_shorten_the_window_for_all_answers(api, context, clock):
    for batch in "abc":
        labels = (True, False, None)
        send(api, [(classified(f"{batch}{n}", 0.9), right) for n, right in enumerate(labels)])
        clock.advance(minutes=1)
    rows = read(context, max_labels=4)
    assert (rows.labelled.sum(), len(rows)) == (4, 6)


def test_another_score_version_is_left_out(api, context):
    send(api, [(classified("a", 0.9), True), (classified("b", 0.9), True)])
    with context.database.transaction() as connection:
        connection.execute(table.update().where(table.c.id == "a").values(score_version=0))
    assert len(read(context)) == 1


def test_an_answer_belongs_to_its_class_and_to_each_of_its_tools(api, context):
    record = classified("a", 0.9)
    record["tools"].append({"name": "lookup", "result": "a flower"})
    send(api, [(record, None)])
    assert set(read(context).classes[0]) >= {"classify", "lookup"}


@pytest.mark.slow
def test_a_large_window_keeps_more_of_the_audit_when_only_that_has_evidence(make_context):
    context = make_context(flag={"audit_rate": 0.1})
    send(client_of(context), [(record, None) for record, _ in calibrated_answers(1200)])
    with context.database.transaction() as connection:
        free = '{"flagged": false, "p_correct": 0.9, "fixed_doubt": 0.2}'
        connection.execute(table.update().where(table.c.audit).values(free_verdict=free))
    whole, sampled = read(context), read(context, sample_size=200)
    audited = sampled.where(sampled.audit)
    assert len(audited) == audited.mass.sum() == whole.audit.sum() > 100
    assert audited.before_evidence is audited
    assert sampled.before_evidence.shown_risk[sampled.audit] == pytest.approx(0.1)
