import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from sidecar.evidence.worker import worker_for_each_lane
from sidecar.providers.backends import LoadedModels
from tests.support.model_server import ModelServer
from tests.support.records import iris_record
from tests.support.replayable import play_the_app, replayable_record, server_settings
from tests.support.running import client_of
from tests.support.sending import stored
from tests.support.waiting import eventually

FEW = {"when": "always", "judge": "rules", "paraphrases": 0}


def test_a_server_that_hangs_delays_no_other_backend_nor_ingest_nor_probes(
    serve, model_server, cleanup
):
    stuck = cleanup.enter_context(closing(ModelServer()))
    stuck.before = stuck.hang
    settings = server_settings(play_the_app(model_server), {"models": ["gpt*"]}, **FEW)
    settings["backends"].append(stuck.backend(timeout="1h"))
    api = cleanup.enter_context(httpx.Client(base_url=serve(**settings).url, timeout=60))

    api.post("/v1/answers", json=replayable_record("stuck", model="other"))
    eventually(lambda: stuck.in_flight)
    api.post("/v1/answers", json=[replayable_record("fine"), iris_record("no job")])

    eventually(lambda: api.get("/v1/answers/fine").json()["scores"]["semantic_entropy"])
    statuses = {answer["id"]: answer["status"] for answer in stored(api)}
    assert statuses == {"stuck": "resampling", "fine": "scored", "no job": "scored"}
    assert api.get("/readyz").status_code == 200


def test_a_job_is_done_by_a_worker_whose_backends_are_named_otherwise(make_context, model_server):
    play_the_app(model_server)
    api = client_of(make_context(**server_settings(model_server, {"models": ["gpt*"]}, **FEW)))
    api.post("/v1/answers", json=replayable_record())

    elsewhere = make_context(**server_settings(model_server, {"models": ["*"]}, **FEW))
    workers = worker_for_each_lane(elsewhere, threading.Event())

    assert [name for name, worker in workers.items() if worker.step()] == ["resampler"]
    assert stored(api)[0]["scores"]["semantic_entropy"] > 0


def test_threads_load_a_local_model_once():
    loads = []

    def load(*key):
        loads.append(key)
        threading.Event().wait(0.05)
        return object()

    models = LoadedModels()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: models.model("local", "cpu", load), range(8)))) == 1
    assert loads == [("local", "cpu")]
