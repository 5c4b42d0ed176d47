"""The whole path with every part real: app, model, Kafka, PostgreSQL and Prometheus."""

import math

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scipy import stats
from sqlalchemy import text

from sidecar.demo.iris_app import IrisApp
from tests.support.models import CHAT_MODEL
from tests.support.waiting import eventually

SCORED = text(
    "SELECT trace_id, id, tool_entropy, semantic_entropy, sta_s, ensemble_certainty, tokens_spent "
    "FROM answers WHERE status = 'scored'"
)


@pytest.mark.model
def test_the_example_apps_traces_are_scored_resampled_labelled_and_scraped(
    chat_model, stream, postgres_url, prometheus, serve, cleanup
):
    service = serve(
        database=postgres_url,
        backends=[{"kind": "transformers", "model": CHAT_MODEL}],
        resample={"when": "always", "samples": 4, "paraphrases": 4, "min_paraphrases": 2},
        judge={"enabled": False},
        **stream.settings,
    )
    api = cleanup.enter_context(httpx.Client(base_url=service.url, timeout=60))
    scraper = prometheus(targets=[service.url.removeprefix("http://")])

    exporter = InMemorySpanExporter()
    app = IrisApp(chat_model, exporter)
    outcomes = app.ask([app.flowers[0], app.flowers[70]])
    # A message for each span, so that each trace is split over both partitions.
    messages = [encode_spans([span]).SerializeToString() for span in exporter.get_finished_spans()]
    stream.produce(messages, compression_type="zstd")

    def both_are_scored():
        with service.context.database.read() as connection:
            rows = {row.trace_id: row for row in connection.execute(SCORED)}
        assert rows.keys() == {outcome.trace_id for outcome in outcomes}
        assert all(row.tokens_spent for row in rows.values())
        return rows

    for row in eventually(both_are_scored, timeout=400).values():
        answer = api.get(f"/v1/answers/{row.id}").json()
        assert None not in row, answer["unavailable"]
        [tool] = answer["tools"]
        probabilities = list(tool["result"]["probabilities"].values())
        assert row.tool_entropy == pytest.approx(stats.entropy(probabilities), abs=0.05)
        assert 0 <= row.semantic_entropy <= math.log(4) + 1e-9
        assert row.sta_s == pytest.approx(row.tool_entropy + row.semantic_entropy)
        votes = api.get(f"/v1/evidence/{row.id}").json()["votes"]
        assert len({vote["question"] for vote in votes}) == len(votes) >= 2
        assert row.ensemble_certainty == max(answer["ensemble"]["votes"].values()) / len(votes)

    eventually(lambda: scraper.value("sum(sidecar_answers_total)") == 2, timeout=60)
    assert not scraper.value("sum(sidecar_labels_total)")

    labels = [{"trace_id": outcome.trace_id, "correct": outcome.correct} for outcome in outcomes]
    assert [r["status"] for r in api.post("/v1/feedback", json=labels).json()] == ["applied"] * 2

    right = sum(outcome.correct for outcome in outcomes)
    eventually(lambda: scraper.value("sum(sidecar_labels_total)") == 2)
    assert scraper.value('sum(sidecar_labels_total{label="correct"})') == right
    calibration = api.get("/v1/calibration?score=tool_entropy").json()
    assert (calibration["n_correct"], calibration["n_incorrect"]) == (right, 2 - right)
