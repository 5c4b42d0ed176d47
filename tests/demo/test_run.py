import io
import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from rich.console import Console
from sklearn.metrics import roc_auc_score

from sidecar.demo import live, run
from sidecar.demo.recording import read_recording, replay, send_labels
from sidecar.providers import backends

COMMAND = [sys.executable, "-c", "from sidecar.cli.main import main; main()", "demo"]


def demo_output(**options):
    console = Console(file=io.StringIO(), width=200, markup=False)
    run.run_demo(console, serve=False, **options)
    return console.file.getvalue()


def test_the_recording_has_every_flower_with_its_samples():
    recording = read_recording()
    assert set(Counter(each.outcome.species for each in recording).values()) == {50}
    assert len({each.outcome.trace_id for each in recording}) == 150
    assert {len(each.evidence.samples) for each in recording} == {10}


@pytest.mark.slow
def test_a_replay_is_fresh_traffic_that_labels_join(api):
    recording = read_recording()[:30]
    replay(api, recording)
    send_labels(api, [each.outcome for each in recording])
    answers = api.get("/v1/answers", params={"limit": 100}).json()["answers"]
    assert {(each["trace_id"], each["answer"], each["label"]) for each in answers} == {
        (each.outcome.trace_id, each.outcome.answer, each.outcome.correct) for each in recording
    }
    assert all(each["scores"]["sta_p"] > 0 for each in answers)
    ages = [datetime.now(UTC) - datetime.fromisoformat(each["time"]) for each in answers]
    assert timedelta(0) < min(ages) < max(ages) < timedelta(minutes=10)


@pytest.mark.slow
def test_without_torch_it_shows_the_recorded_part_and_says_how_to_get_the_rest(monkeypatch):
    monkeypatch.setattr(backends, "has_torch", lambda: False)
    output = demo_output(live=2)
    wrong = sum(not each.outcome.correct for each in read_recording())
    assert output.index("scripted") < output.index("What it caught") < output.index("150 recorded")
    assert f"150 answers, 150 labelled ({wrong} wrong)" in output
    assert "llm-uncertainty-sidecar[local]" in output


@pytest.mark.slow
def test_it_serves_beside_a_taken_port_ignores_the_environment_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("SIDECAR_TOKEN", "of-another-sidecar")
    with ExitStack() as held:
        with suppress(OSError):  # Somebody else's server will do as well.
            held.enter_context(socket.create_server(("127.0.0.1", 4318)))
        command = [*COMMAND, "--live", "0", "--serve"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                last = next(line for line in process.stdout if "Review the answers" in line)
                url = re.search(r"http://\S+/", last)[0]
                answers = httpx.get(f"{url}v1/answers?limit=1000&service=iris").json()["answers"]
                calibration = httpx.get(f"{url}v1/calibration?score=sta_s&service=iris").json()
            finally:
                process.send_signal(signal.SIGTERM)

    assert (process.returncode, list(tmp_path.iterdir())) == (0, [])
    assert ":4318" not in url
    assert {each["status"] for each in answers} == {"scored"}
    labelled = [each for each in answers if each["label"] is not None]
    assert (len(answers), len(labelled)) == (150, 130)
    wrong = [not each["label"] for each in labelled]
    expected = roc_auc_score(wrong, [each["scores"]["sta_s"] for each in labelled])
    assert calibration["auroc"] == pytest.approx(expected, abs=0.03)


@pytest.mark.model
def test_live_answers_are_resampled_by_the_worker(chat_model, monkeypatch):
    monkeypatch.setattr(run, "MODEL", chat_model.name)
    monkeypatch.setattr(run, "_PARAPHRASES", 0)
    monkeypatch.setattr(live, "MODEL", chat_model.name)
    monkeypatch.setattr("sidecar.providers.local.LocalModel", lambda *_: chat_model)
    monkeypatch.setattr(live.random, "sample", lambda flowers, count: flowers[:count])
    table = demo_output(live=1).partition("Live answers")[2]
    tool, answer, total = map(
        float, re.search(r"5.1x3.5 .*?" + r" +(\d\.\d\d)" * 3, table).groups()
    )
    assert tool > 0
    assert total == pytest.approx(tool + answer, abs=0.011)
