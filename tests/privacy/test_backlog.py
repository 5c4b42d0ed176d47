import stat
from datetime import datetime

import pytest

from sidecar.privacy import stored_credentials
from tests.privacy.test_credentials import KEY, recorded, traced
from tests.releases.save import RELEASES
from tests.releases.test_releases import restore
from tests.support.canary import deliver, places, retain
from tests.support.otlp import as_protobuf
from tests.support.running import client_of
from tests.support.sending import send, stored, sweep


@pytest.mark.slow
def test_credentials_that_were_stored_go_once_redaction_is_on(make_context, monkeypatch):
    monkeypatch.setattr(stored_credentials, "_AT_ONCE", 2)
    before = make_context(privacy={"redact_credentials": False})
    api = client_of(before)
    for number in range(5):
        api.post("/v1/answers", json=recorded(id=f"a{number}", samples=[KEY, "b"], votes=[KEY]))
    said = {"correct": False, "comment": KEY, "true_label": KEY}
    api.post("/v1/feedback", json=[said | {"id": key} for key in ("a1", "later")])
    send(api, traced().spans[:-1])
    deliver(before, as_protobuf(traced().spans)[:-9])
    retain(before)
    scores = {answer["id"]: answer["scores"] for answer in stored(api)}
    assert len(places(before, "canary")) > 7

    after = make_context()
    sweep(after, minutes=16)
    retain(after, minutes=2)

    assert places(after, "canary") == set()
    assert scores.items() < {answer["id"]: answer["scores"] for answer in stored(api)}.items()
    assert {answer["text"] for answer in stored(api)} == {"redacted"}


@pytest.mark.slow
@pytest.mark.empty_database
def test_an_upgrade_redacts_what_is_stored_and_closes_the_file(
    database_url, make_context, clock, tmp_path
):
    saved = restore(RELEASES / "0.1.0", database_url)
    clock.now = datetime.fromisoformat(saved["/v1/answers/queued"]["time"])
    context = make_context()
    with context.database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE feedback SET comment = 'It shows {KEY}'")

    retain(context, minutes=5)

    assert places(context, KEY) == set()
    assert places(context, "It shows [redacted secret]") == {"feedback.comment"}
    assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.glob("sidecar.db*")} <= {0o600}
