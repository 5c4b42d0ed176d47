"""The whole command, against a scripted model server and against real models."""

import json
import math
import re
import subprocess
import sys
import threading
from xml.etree import ElementTree

import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from sidecar.domain.errors import SettingsError, SidecarError
from sidecar.domain.scores import SCORE_NAMES
from sidecar.evaluation.tasks.intents import ENDPOINTS
from tests.support.model_server import HttpError, Says, last_text
from tests.support.models import T5_MODEL

pytestmark = pytest.mark.slow


def follow_the_tool(body):
    """Passes the question's numbers to the first tool, and then says its label."""
    if body["messages"][-1]["role"] == "tool":
        label = json.loads(last_text(body))["label"]
        return Says(label, top=[(label, {label: math.log(0.99), "other": math.log(0.01)})])
    tool = body["tools"][0]["function"]
    numbers = map(float, re.findall(r"\d+(?:\.\d+)?", last_text(body)))
    return Says(
        calls=[(tool["name"], dict(zip(tool["parameters"]["required"], numbers, strict=True)))]
    )


@pytest.fixture
def config(model_server, tmp_path):
    model_server.scripts |= dict.fromkeys(("vote", "sample", "weigh"), follow_the_tool)
    path = tmp_path / "sidecar.toml"
    path.write_text(
        f'database = "sqlite:///{tmp_path}/mine.db"\n'
        f'[[backends]]\nkind = "openai"\nmodels = ["big"]\nbase_url = "{model_server.url}"\n'
        'retries = 0\n[resample]\njudge = "server"\nrequests_per_minute = 1000000\n'
    )
    return path


def read(tmp_path, task):
    folder = tmp_path / "out" / task
    answers = [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]
    return json.loads((folder / "results.json").read_text()), answers


def test_the_json_holds_every_score_and_the_figures_are_those_of_the_answers(
    evaluate, config, data, tmp_path
):
    result = evaluate("pima", "--json", "--count", 48, "--config", config, "--data", data)
    printed, (full, answers) = json.loads(result.stdout), read(tmp_path, "pima")
    wrong = [not each["correct"] for each in answers]
    assert list(printed) == ["task", "n", "errors", "auroc"]
    assert (printed["task"], printed["n"], printed["errors"]) == ("pima", 48, sum(wrong))
    assert list(printed["auroc"]) == [*SCORE_NAMES, "risk"]
    for name in ("tool_entropy", "marginal_entropy", "risk"):
        found, values = printed["auroc"][name], [round(a["scores"][name], 12) for a in answers]
        assert found["value"] == pytest.approx(roc_auc_score(wrong, values), abs=1e-4)
        assert found["value"] > 0.7
        assert found["low"] < found["value"] < found["high"]
    assert printed["auroc"]["ensemble_certainty"]["value"] is None
    assert "paraphrases" in printed["auroc"]["ensemble_certainty"]["reason"]
    assert full["checks"]["the answer followed the tool"] == 1
    tokens = [full["policies"][policy]["tokens"] for policy in ("never", "needed", "always")]
    assert 0 == tokens[0] < tokens[1] < tokens[2]
    assert full["scores"]["tool_entropy"]["tokens"] == 0
    assert full["scores"]["sta_s"]["methods"] == {"exact": 48}
    assert full["scores"]["sta_s/sampled"]["methods"] == {"counts": 48}
    assert "0 of 48" in result.stderr
    assert not (tmp_path / "mine.db").exists()
    for plot in ("auroc.svg", "caught.svg"):
        assert "risk" in ElementTree.parse(tmp_path / "out/pima" / plot).getroot().itertext()


def test_the_ensemble_is_tested_as_in_its_paper(evaluate, config, data, model_server, tmp_path):
    def route(body):
        """Vague requests go astray, by their wording."""
        question = last_text(body)
        asked = next(word for word in re.findall(r"\w+", question) if word in ENDPOINTS)
        stray = len(question) % 3 if "some time" in question else 0
        return ENDPOINTS[ENDPOINTS.index(asked) - stray]

    model_server.scripts |= {"vote": route, "sample": route}
    with config.open("a") as file:
        file.write("paraphrases = 5\nsamples = 2\n")
    result = evaluate("intents", "--count", 12, "--config", config, "--data", data)
    full, answers = read(tmp_path, "intents")
    right, wrong = (
        [each["scores"]["ensemble_certainty"] for each in answers if each["correct"] == kind]
        for kind in (True, False)
    )
    served, expected = full["ensemble"]["served"], ks_2samp(right, wrong)
    assert served["ks"]["value"] == pytest.approx(expected.statistic, abs=1e-4)
    assert served["pvalue"] == pytest.approx(expected.pvalue)
    assert served["auroc"]["value"] > 0.7
    assert full["scores"]["ensemble_certainty"]["tokens"] > full["scores"]["sta_s"]["tokens"] > 0
    assert not any("Which of these" in last_text(body) for body in model_server.asked("list"))
    assert "KS of ensemble certainty" in result.stdout
    assert "No risk: uncalibrated" in result.stdout
    assert (tmp_path / "out/intents/certainty.svg").exists()


def test_after_kill_9_it_goes_on_and_then_asks_nothing_again(
    evaluate, config, model_server, tmp_path
):
    arguments, half_way = ["iris", "--json", "--count", "12", "--config", config], threading.Event()

    def before(body):
        if len(model_server.asked("sample")) > 8:
            half_way.set()
            model_server.hang()

    model_server.before = before
    command = [sys.executable, "-m", "sidecar", "evaluate", "--output", tmp_path / "out"]
    with subprocess.Popen([*command, *arguments], env={"TMPDIR": str(tmp_path)}) as process:
        half_way.wait(120)
        process.kill()
    assert half_way.is_set()
    with (tmp_path / "out/calls.jsonl").open("ab") as journal:
        journal.write(b'["torn", {"comple')
    model_server.before, model_server.requests = lambda body: None, []
    resumed = evaluate(*arguments).stdout
    assert json.loads(resumed)["n"] == 12
    assert len(model_server.requests) == len(model_server.asked("sample")) == 4
    assert evaluate(*arguments).stdout == resumed
    assert len(model_server.requests) == 4


def test_an_outage_while_resampling_ends_the_run_and_spoils_no_figure(
    evaluate, config, data, model_server
):
    def down(body):
        raise HttpError(503, "overloaded")

    arguments = "iris", "pima", "--count", 2, "--config", config, "--data", data
    model_server.scripts["weigh"] = down
    with pytest.raises(SidecarError, match="overloaded"):
        evaluate(*arguments)
    model_server.scripts["weigh"] = follow_the_tool
    printed = evaluate(*arguments).stdout
    assert "overloaded" not in printed
    assert "Means over iris, pima" in printed


def test_what_is_missing_is_named(evaluate, tmp_path, monkeypatch):
    assert evaluate("tulips").exit_code == 2
    assert evaluate("pima", "--data", tmp_path / "nowhere").exit_code == 2
    monkeypatch.setattr("sidecar.providers.backends.has_torch", lambda: True)
    with pytest.raises(SidecarError, match=r"has no pima-indians-diabetes\.csv"):
        evaluate("pima", "--data", tmp_path)
    with pytest.raises(SidecarError, match="too small to split"):
        evaluate("iris", "--split", "tune")
    monkeypatch.setattr("sidecar.providers.backends.has_torch", lambda: False)
    with pytest.raises(SettingsError, match=r"pip install .*\[local\]"):
        evaluate("iris")


@pytest.mark.model
def test_a_real_model_answers_from_a_real_retriever(evaluate, data, tmp_path):
    pytest.importorskip("torch", reason="install the `local` extra")
    result = evaluate("boolq", "--data", data, "--model", T5_MODEL, "--device", "cpu", "--json")
    full, answers = read(tmp_path, "boolq")
    assert json.loads(result.stdout)["n"] == len(answers) >= 8
    assert full["checks"]["the right passage came first"] > 0.7
    assert full["checks"]["the answer was yes or no"] == 1
    assert full["scores"]["marginal_entropy"]["tokens"] > 0
    for scores in (each["scores"] for each in answers):
        assert scores["sta_s"] == pytest.approx(scores["tool_entropy"] + scores["semantic_entropy"])
        assert 0 < scores["marginal_entropy"] < math.log(3)
