"""Saves this release's public names and two small databases, for later releases to be held to.

Run `python -m tests.releases.save` when releasing. What an earlier release saved is never edited.
"""

import json
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from sidecar.answers.context import Context
from sidecar.config.settings import Settings
from sidecar.evidence.worker import ResampleWorker
from sidecar.ingest.messages import KafkaMessage, store_messages
from sidecar.review.calibrator import Calibrator
from sidecar.store.schema import migrate
from tests.releases.names import public_names
from tests.support import labelled
from tests.support.captures import Capture
from tests.support.model_server import ModelServer
from tests.support.otlp import classifier_trace
from tests.support.replayable import play_the_app, replayable_record, server_settings
from tests.support.running import client_of
from tests.support.sending import send, send_bodies, stored
from tests.support.services.postgres import INITDB, Postgres, fresh_database

RELEASES = Path(__file__).parents[1] / "fixtures" / "releases"
CAPTURES = ("openinference-langchain/rag", "otel-openai-v2-logs/classifier")
RESAMPLE = {"when": "always", "paraphrases": 5, "judge": "rules"}


def main():
    folder = RELEASES / version("llm-uncertainty-sidecar")
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        replies = {"sqlite": fill(f"sqlite:///{scratch}/sidecar.db", folder)}
        with closing(sqlite3.connect(f"{scratch}/sidecar.db")) as database:
            (folder / "sqlite.sql").write_text("\n".join(database.iterdump()) + "\n")
    with Postgres() as server, fresh_database(server.url) as url:
        replies["postgresql"] = fill(url, folder)
        (folder / "postgresql.sql").write_text(dump(url))
    (folder / "replies.json").write_text(json.dumps(replies) + "\n")


def fill(url, folder):
    """Store some of everything, and give what the API then says, by route."""
    with closing(play_the_app(ModelServer())) as server:
        context = Context(Settings(database=url, **server_settings(server, **RESAMPLE)))
        migrate(context.database)
        api = client_of(context)
        store_finished_work(context, api)
        store_unfinished_work(api)
    ids = [quote(answer["id"], safe="") for answer in stored(api)]
    routes = ["/v1/dead-letters", "/v1/calibration?score=tool_entropy"]
    routes += [f"/v1/answers/{name}" for name in ids]
    routes += ["/v1/evidence/resampled", "/v1/feedback?answer_id=resampled"]
    replies = {route: api.get(route).raise_for_status().json() for route in routes}
    names = sorted(public_names(api.get("/openapi.json").json()))
    (folder / "names.txt").write_text("\n".join(names) + "\n")
    context.database.close()
    return replies


def store_finished_work(context, api):
    for name in CAPTURES:
        send_bodies(api, Capture(name).bodies)
    labelled.send(api, labelled.calibrated_answers(24))
    api.post("/v1/answers", json=replayable_record("resampled", 0.55)).raise_for_status()
    labelled.label(api, {"resampled": True}, reviewer="first")
    labelled.label(api, {"resampled": False}, reviewer="first", comment="Größe, 'quoted' %s")
    store_messages(context, [KafkaMessage("otlp_spans", 0, 7, 0, b"\xff not a trace")])
    api.post("/v1/erasures", json={"answer_ids": ["erased"]}).raise_for_status()
    for step in (ResampleWorker(context, threading.Event()).step, Calibrator(context).step):
        while step():
            pass


def store_unfinished_work(api):
    api.post("/v1/answers", json=replayable_record("queued", 0.55)).raise_for_status()
    labelled.label(api, {"awaited": False})
    send(api, split_trace()[0])


def split_trace():
    """The spans that came before the database was saved, and those that come after."""
    spans = classifier_trace(trace_id="5a" * 16).spans
    return spans[:2], spans[2:]


def dump(url):
    program = INITDB.find().resolve().with_name("pg_dump")
    options = ["--inserts", "--no-owner", "--no-privileges"]
    script = subprocess.check_output([program, *options, url], text=True)
    # Lines for psql itself, and a setting that older servers lack.
    skipped = ("\\", "--", "SET transaction_timeout")
    return "".join(
        f"{line}\n" for line in script.split("\n") if line and not line.startswith(skipped)
    )


if __name__ == "__main__":
    main()
