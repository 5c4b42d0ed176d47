"""The manual's commands and snippets, run as a reader would run them."""

import glob
import json
import re
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import typer
from openai.types.chat import ChatCompletion
from typer.testing import CliRunner

from sidecar.cli.main import app
from tests.support.captures import Capture
from tests.support.manual import PAGES, README, ROOT, commands, snippets
from tests.support.waiting import eventually
from tests.test_sdk import COMPLETION, QUESTION, App

DOCS = ROOT / "docs"
ADDRESS = "http://127.0.0.1:4318"
# These only talk to a running sidecar or read files. The others have tests of their own.
QUICK = re.compile(
    rf"sidecar (feedback|report|score|doctor|erase|dead-letters) ?|curl .*{re.escape(ADDRESS)}"
)
TYPED = re.compile(r"(?:^|\| |^\w+=\S+ )sidecar ([^|>&]*)")


class Reader:
    """Has a sidecar running, and the files that the examples name."""

    def __init__(self, url):
        self.url = url
        self.api = httpx.Client(base_url=url, timeout=60)

    def run(self, command):
        """The exit status and the output."""
        command = command.replace(ADDRESS, self.url)
        if command.startswith("curl"):
            strict = command.replace("curl", "curl --fail-with-body --no-progress-meter", 1)
            done = subprocess.run(strict, shell=True, capture_output=True, text=True)
            return done.returncode, done.stdout + done.stderr
        words = [each for word in arguments(command) for each in glob.glob(word) or [word]]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        return result.exit_code, result.output


def arguments(command):
    return shlex.split(TYPED.search(command.replace("\\\n", " "))[1])


@pytest.fixture
def reader(serve, tmp_path, monkeypatch, cleanup):
    reader = Reader(serve(database=f"sqlite:///{tmp_path}/sidecar.db").url)
    cleanup.callback(reader.api.close)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIDECAR_URL", reader.url)
    return reader


@pytest.fixture
def with_answers(reader, tmp_path):
    record = json.loads(snippets("json", DOCS / "api.md")[0])
    others = [record | {"id": name, "model": name} for name in ("a2", "base", "tuned")]
    others += [
        record | {"id": name, "service": "shop", "tags": {"prompt": name}}
        for name in ("refund-v6", "refund-v7")
    ]
    reader.api.post("/v1/answers", json=[record, *others]).raise_for_status()
    [traces, *_] = Capture("vercel-ai-6/classifier").files
    (tmp_path / "export").mkdir()
    for name in ("traces.jsonl", "logs.jsonl", "export/1.zst"):
        (tmp_path / name).write_bytes(traces.read_bytes())
    (tmp_path / "labels.csv").write_text(snippets("csv", DOCS / "feedback.md")[0])
    (tmp_path / "sidecar.toml").write_text("")


@pytest.mark.slow
def test_every_command_and_flag_in_the_manual_exists():
    typed = [arguments(command) for command in commands() if TYPED.search(command)]
    for words in typed:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_parser(typer.Context(command)).parse_args(words)
    assert len(typed) > 15


def test_every_make_target_in_the_manual_exists():
    named = {
        name
        for page in PAGES
        for name in re.findall(r"(?m)(?:^|`)make (\S+?)[` ]", page.read_text())
    }
    assert {"demo", "test"} <= named
    assert named <= set(re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text()))


def test_the_readmes_example_prints_the_findings_that_it_shows():
    [example] = [command for command in commands(README) if command.startswith("echo")]
    output = CliRunner().invoke(app, arguments(example), input=shlex.split(example)[1]).output
    shown = snippets("text", README)[0].splitlines()
    assert "1 flagged" in output
    assert [line in output for line in shown] == [True, True]


@pytest.mark.slow
def test_the_guides_signal_and_convention_each_take_one_file(tmp_path):
    package = shutil.copytree(ROOT / "sidecar", tmp_path / "sidecar")
    signal, convention = DOCS / "add-a-signal.md", DOCS / "add-a-convention.md"
    (package / "signals/definitions/shouting.py").write_text(snippets("python", signal)[0])
    (package / "traces/conventions/acme.py").write_text(snippets("python", convention)[0])
    trace = snippets("json", convention)[0].replace("Yes, we are.", "WE ARE CLOSED TODAY.")

    command = [sys.executable, "-m", "sidecar", "score", "--json", "-"]
    answer = json.loads(subprocess.check_output(command, input=trace.encode(), cwd=tmp_path))
    assert (answer["question"], answer["flag_reasons"]) == ("Are you open?", ["shouting"])


@pytest.mark.usefixtures("with_answers")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES[1:] if any(map(QUICK.match, commands(page)))],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_a_pages_commands_succeed(reader, page):
    outcomes = {command: reader.run(command) for command in filter(QUICK.match, commands(page))}
    assert {command: said for command, (status, said) in outcomes.items() if status} == {}


def test_the_sdk_example_scores_and_labels_its_answer(reader):
    traced = App()

    def create(**_):
        traced.chat([QUESTION], "Setosa")
        return ChatCompletion(**COMPLETION)

    names = {
        "tracer": SimpleNamespace(start_as_current_span=traced.span),
        "client": SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create))),
        "model": SimpleNamespace(predict_proba=np.array, classes_=["setosa", "virginica"]),
        "row": [[0.5, 0.5]],
        "name": "m",
        "messages": [],
    }
    exec(snippets("python", DOCS / "sdk.md")[0], names)
    protobuf = {"Content-Type": "application/x-protobuf"}
    reader.api.post("/v1/traces", content=traced.export(), headers=protobuf).raise_for_status()

    [answer] = eventually(lambda: reader.api.get("/v1/answers").json()["answers"])
    assert answer["scores"]["tool_entropy"] == pytest.approx(np.log(2))
    assert answer["scores"]["predictive_entropy"] == pytest.approx(0.3)
    assert (answer["label"], answer["true_label"]) == (False, "virginica")
