"""People outrank automation."""

from datetime import UTC, datetime

import pytest
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import select

from sidecar.store import groups
from sidecar.store.schema import alembic_config
from sidecar.store.tables import answers
from tests.support.otlp import classifier_trace, key_values
from tests.support.records import iris_record
from tests.support.sending import send, stored

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def context(make_context):
    return make_context(feedback={"evaluation_names": ["correctness"]})


def score(api, value, **fields):
    body = {"name": "correctness", "traceId": "t1", "value": value, **fields}
    assert api.post("/v1/feedback", json=body).json()["status"] == "applied"
    return stored(api)[0]["label"]


@on_sqlite
@pytest.mark.parametrize(
    ("evaluator", "label"), [(None, True), ("llm_judge", True), ("human", False)]
)
def test_a_later_evaluation_overrules_a_person_only_if_a_person_made_it(api, evaluator, label):
    trace = classifier_trace(start=int(datetime.now(UTC).timestamp() * 1e9))
    send(api, trace.spans)
    api.post("/v1/feedback", json={"trace_id": trace.id, "correct": True})
    attributes = {
        "gen_ai.evaluation.name": "correctness",
        "gen_ai.evaluation.score.label": "fail",
        "gen_ai.evaluation.evaluator.type": evaluator,
    }
    event = {"name": "gen_ai.evaluation.result", "attributes": key_values(attributes)}

    send(api, [trace.span("grade", events=[event])])

    [answer] = stored(api)
    assert answer["label"] is label
    assert len(api.get("/v1/feedback", params={"answer_id": answer["id"]}).json()) == 2


@on_sqlite
def test_langfuse_scores_rank_by_their_source(api):
    api.post("/v1/answers", json=iris_record(trace_id="t1"))
    assert score(api, 0, source="EVAL") is False
    assert score(api, 1, source="API") is True
    assert score(api, 0, source="EVAL", comment="Again") is True
    assert score(api, 0, source="ANNOTATION", authorUserId="ann") is False
    assert score(api, 1, comment="Again") is False


@on_sqlite
def test_the_number_of_a_langfuse_category_is_not_its_meaning(api):
    api.post("/v1/answers", json=iris_record(trace_id="t1"))
    assert score(api, 0, dataType="CATEGORICAL", stringValue="correct") is True


@on_sqlite
def test_langfuse_scores_that_are_copied_newest_first_keep_their_order(api):
    api.post("/v1/answers", json=iris_record(trace_id="t1"))
    assert score(api, 1, timestamp="2025-03-02T10:00:00.000Z") is True
    assert score(api, 0, timestamp="2025-03-01T10:00:00.000Z") is True


def test_the_upgrade_gives_people_back_the_labels_that_evaluations_overruled(api, context):
    said = [
        ("mixed", "ann", True, None),
        ("mixed", "ann", False, "virginica"),
        ("mixed", "evaluation:correctness", True, "setosa"),
        ("withdrawn", "ann", False, None),
        ("withdrawn", "evaluation:correctness", True, "setosa"),
        ("withdrawn", "ann", None, None),
    ]
    api.post("/v1/answers", json=[iris_record("mixed"), iris_record("withdrawn")])
    fields = ("answer_id", "reviewer", "correct", "true_label")
    api.post("/v1/feedback", json=[dict(zip(fields, each, strict=True)) for each in said])
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    [step] = [script for script in scripts if "people_first" in script.path]

    with context.database.transaction() as connection:
        connection.execute(answers.update().values(label=True, true_label="setosa"))
        [version] = groups.label_versions(connection).values()
        with Operations.context(MigrationContext.configure(connection)):
            step.module.upgrade()
        labels = set(connection.execute(select(*answers.c["id", "label", "true_label"])))
        assert list(groups.label_versions(connection).values()) == [version + 1]

    assert labels == {("mixed", False, "virginica"), ("withdrawn", True, "setosa")}
