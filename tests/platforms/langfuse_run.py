"""Our requests and the stand-in's rows, against Langfuse's own client: `make test-platforms`.

No Langfuse server is run.
"""

import json
from contextlib import closing
from datetime import datetime

from sidecar.notify.write_back import ScoreWriter
from tests.notify.test_write_back import refund
from tests.support.captures import Capture
from tests.support.containers import output_of
from tests.support.databases import on_sqlite
from tests.support.platforms import KEYS, ago, langfuse_rows, refund_rows, run_import, score_row
from tests.support.running import client_of
from tests.support.sending import send
from tests.support.services.phoenix import platform_python

pytestmark = on_sqlite

# Makes each of our requests again, with the client. Its types check both directions.
REPEAT = """
import json, re, sys
from datetime import datetime
from langfuse.api import CreateScoreRequest, LangfuseAPI

url, user, password = sys.argv[1:]
api = LangfuseAPI(base_url=url, username=user, password=password)

def named(fields):
    named = {re.sub("([A-Z])", r"_\\1", key).lower(): value for key, value in fields.items()}
    return {k: datetime.fromisoformat(v) if "time" in k else v for k, v in named.items()}

def strictly(model):
    assert not model.model_extra, model.model_extra
    type(model).model_validate(model.model_dump())
    return model

for method, path, query, body in json.load(sys.stdin):
    if method == "POST":
        api.scores.create(request=[strictly(CreateScoreRequest(**named(each))) for each in body])
    else:
        page = (api.scores if "scores" in path else api.observations).get_many(**named(query))
        for row in page.data:
            strictly(row)
"""


def repeated(langfuse):
    """Our requests, and the client's."""
    ours, langfuse.requests = [(*each[:3], each[3] or None) for each in langfuse.requests], []
    output_of(platform_python(), "-c", REPEAT, langfuse.url, *KEYS.values(), input=json.dumps(ours))
    return comparable(ours), comparable(langfuse.requests)


def comparable(requests):
    def times(fields):
        return {
            k: datetime.fromisoformat(v) if "time" in k.lower() else v for k, v in fields.items()
        }

    return [
        (m, path, times(query), list(map(times, body or ()))) for m, path, query, body in requests
    ]


def test_the_client_asks_as_we_do_and_takes_the_stand_ins_rows(langfuse, database_url):
    time = ago(hours=1)
    on_span = {"subject": {"kind": "observation", "id": "t1-reply", "traceId": "t1"}}
    langfuse.observations = refund_rows("t1", time) + langfuse_rows(Capture("langfuse/classifier"))
    langfuse.scores = [
        score_row("t1", "correct", False, time, authorUserId="ann", comment="No refund."),
        score_row("t1", "tone", "polite", time, **on_span),
        score_row("t1", "judge", 0.5, time, "EVAL"),
    ]
    status, said = run_import("--from", "langfuse", "--database", database_url)
    assert (status, "1 label," in said) == (0, True), said

    ours, theirs = repeated(langfuse)

    assert ours == theirs


def test_the_client_writes_the_same_scores(langfuse, make_context):
    context = make_context(write_back={"to": "langfuse"}, langfuse=langfuse.settings)
    send(client_of(context), refund().spans)
    with closing(ScoreWriter(context, "langfuse", lambda: "https://sidecar.example.com")) as writer:
        assert writer.step()

    ours, theirs = repeated(langfuse)

    assert (ours, len(ours[0][3])) == (theirs, 3)
