import threading

import pytest
from sqlalchemy import select

from sidecar.evidence.worker import ResampleWorker
from sidecar.store.tables import answers
from tests.support.model_server import last_text
from tests.support.outcomes import called, hits
from tests.support.replayable import server_settings
from tests.support.running import client_of, total


def test_a_worker_clears_documents_that_agree_and_flags_those_that_do_not(
    make_context, model_server
):
    model_server.scripts["sample"] = lambda body: "No" if "<b>" in last_text(body)[:40] else "Yes"
    settings = server_settings(model_server, marginal="retrieval", paraphrases=0, judge="rules")
    context = make_context(flag={"audit_rate": 0}, **settings)
    api, worker = client_of(context), ResampleWorker(context, threading.Event())
    agreeing = hits(0.8, 0.8)
    split = [agreeing[0], {"content": "<b>Closed.</b>", "score": 0.8}]
    records = [
        called(("search", found), id=name, token_logprobs=[-0.01])
        for name, found in (("agree", agreeing), ("split", split))
    ]
    api.post("/v1/answers", json=records).raise_for_status()
    waiting = api.get("/v1/answers/agree").json()
    assert (waiting["status"], waiting["flagged"]) == ("resampling", True)
    assert "has not ended" in waiting["unavailable"]["marginal_entropy"]

    while worker.step():
        pass

    agree, split = (api.get(f"/v1/answers/{name}").json() for name in ("agree", "split"))
    assert (agree["scores"]["marginal_entropy"], agree["flagged"]) == (0, False)
    assert (split["flag_reasons"], split["stage_in_doubt"]) == (["marginal_entropy"], "tool")
    with context.database.read() as connection:
        stored = connection.scalars(select(answers.c.marginal_entropy).order_by(answers.c.id)).all()
    assert stored == pytest.approx([0, 0.6931], abs=1e-4)
    assert total(context, "sidecar_entropy_nats_count", score="marginal_entropy") == 2
    page = api.get("/answers/split").text
    assert "Document 2: &lt;b&gt;Closed.&lt;/b&gt;" in page
    assert "No (100%)" in page
