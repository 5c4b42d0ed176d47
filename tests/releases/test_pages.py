"""What an earlier release stored can be reviewed."""

import pytest

from tests.releases.save import RELEASES
from tests.releases.test_releases import saved  # noqa: F401
from tests.support.running import client_of


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)
@pytest.mark.usefixtures("saved")
def test_its_answers_and_services_have_their_pages(make_context):
    api = client_of(make_context())
    answers = api.get("/v1/answers").json()["answers"]
    paths = {f"/answers/{each['id']}" for each in answers} | {
        f"/{page}?service={each['service']}"
        for each in answers
        for page in ("", "problems", "compare", "calibration", "answers", "queue")
    }
    assert answers
    assert {path for path in paths if api.get(path, follow_redirects=True).is_error} == set()
