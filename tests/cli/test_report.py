import json

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from tests.support.labelled import calibrated_answers, classified, paper_answers, send


@pytest.fixture
def api(serve):
    with httpx.Client(base_url=serve(roles=("api",)).url) as client:
        yield client


def report(api, *options):
    result = CliRunner().invoke(app, ["report", "--url", str(api.base_url), *options])
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_the_report_says_in_words_what_the_json_holds(api):
    assert "Uncalibrated: no answers" in report(api)
    send(api, paper_answers())
    text = report(api)
    assert "179 answers, 179 labelled (13 wrong). Error rate: 7.3% (3.9% to 12.1%)" in text
    assert "predicts errors best" in text
    assert "0.809 7.1e-09" in text
    assert json.loads(report(api, "--json"))["groups"][0]["n_incorrect"] == 13


def test_names_from_traces_stay_text(api):
    send(api, [(classified("a", 0.9, service="[bold]x[/]", model="\x1b[2J"), None)])
    text = report(api)
    assert "[bold]x[/] / \ufffd[2J" in text
    assert "Uncalibrated" in text


def test_two_models_stand_side_by_side(api):
    send(api, calibrated_answers(60) + calibrated_answers(60, seed=1, prefix="b", model="large"))
    text = report(api, "--compare", "small", "large")
    assert "second minus first" in text
    assert "mean tool_entropy" in text
