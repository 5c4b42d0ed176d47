"""What each earlier release offered and stored still works."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime

import psycopg
import pytest
from sqlalchemy import make_url

from tests.releases.names import public_names
from tests.releases.save import RELEASES, split_trace
from tests.support.replayable import replayable_record
from tests.support.running import client_of
from tests.support.sending import send, sweep

pytestmark = pytest.mark.parametrize(
    "release", sorted(RELEASES.iterdir()), ids=lambda path: path.name
)


def restore(release, database_url):
    """Gives what the API said of that database when it was saved."""
    url = make_url(database_url)
    kind = url.get_backend_name()
    script = (release / f"{kind}.sql").read_text()
    if kind == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute(script)
    return json.loads((release / "replies.json").read_text())[kind]


def as_far_as(saved, reply):
    """The reply without the fields that were added since."""
    if isinstance(saved, dict) and isinstance(reply, dict):
        return {name: as_far_as(saved[name], reply[name]) for name in saved if name in reply}
    if isinstance(saved, list) and isinstance(reply, list) and len(saved) == len(reply):
        return list(map(as_far_as, saved, reply))
    return pytest.approx(reply) if isinstance(reply, float) else reply


@pytest.fixture
def saved(release, database_url, clock):
    replies = restore(release, database_url)
    clock.now = datetime.fromisoformat(replies["/v1/answers/queued"]["time"])
    clock.advance(seconds=5)
    return replies


def test_no_public_name_is_gone(release, serve):
    openapi = client_of(serve().context).get("/openapi.json").json()
    assert set((release / "names.txt").read_text().splitlines()) - public_names(openapi) == set()


@pytest.mark.slow
def test_its_database_opens_whole(saved, make_context):
    api = client_of(make_context())
    for route, reply in saved.items():
        assert as_far_as(reply, api.get(route).json()) == reply, route


@pytest.mark.slow
def test_its_unfinished_work_is_finished(saved, make_context):
    context = make_context()
    api = client_of(context)
    assert saved["/v1/answers/queued"]["status"] == "resampling"

    send(api, split_trace()[1])
    [joined] = api.get("/v1/answers", params={"trace_id": "5a" * 16}).json()["answers"]
    assert joined["scores"]["tool_entropy"] > 0
    assert api.post("/v1/answers", json=replayable_record("awaited")).json()["label"] is False
    api.post("/v1/answers", json=replayable_record("erased"))
    assert api.get("/v1/answers/erased").status_code == 404
    sweep(context, hours=2)
    assert api.get("/v1/answers/queued").json()["status"] == "scored"
