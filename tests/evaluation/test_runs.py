"""`sidecar evaluate runs`, on a made-up support agent."""

import gzip
import json
import random

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.domain.errors import InvalidInputError
from sidecar.evaluation.bootstrap import TaskBootstrap
from sidecar.evaluation.runs.reading import read_runs
from sidecar.evaluation.runs.scoring import LEARNED
from tests.support.conversations import call, record_of, reply, user


def made_up_runs(count):
    """Some wrong runs show it, and the others only by a team's own signal."""
    chance = random.Random(0)
    for number in range(count):
        wrong, shows = chance.random() < 0.4, chance.random() < 0.5
        result = "Error: timed out" if wrong and shows else "sent"
        steps = user(f"Refund order {number}."), call("refund", {"order": number}, result)
        own = {"fit": chance.gauss(-3 if wrong else 0, 1)}
        record = record_of(*steps, reply("Your refund was sent."), signals=own)
        yield record | {"correct": not wrong, "task_id": number // 3, "model": f"m{number % 2}"}


def auroc_within(group, wrong, doubt):
    parts = [group == name for name in set(group)]
    return np.average(
        [roc_auc_score(wrong[rows], doubt[rows]) for rows in parts],
        weights=[wrong[rows].sum() * (~wrong[rows]).sum() for rows in parts],
    )


def lines(runs):
    return "".join(json.dumps(run) + "\n" for run in runs)


@pytest.mark.slow
def test_it_measures_with_no_labels_and_with_labels_of_other_tasks(tmp_path):
    runs = list(made_up_runs(180))
    (tmp_path / "shop.jsonl.gz").write_bytes(gzip.compress(lines(runs).encode()))
    arguments = ["evaluate", "runs", "--data", tmp_path, "--output", tmp_path / "out", "--json"]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    result = json.loads(done.stdout)
    saved = (tmp_path / "out/runs/shop/answers.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in saved]
    wrong = [not row["correct"] for row in rows]

    assert (result["n"], result["errors"], result["tasks"]) == (180, sum(wrong), 60)
    for name in ("no_labels", "no_repeats", "few_labels", "all_labels"):
        folds = [row["fold"] if name in LEARNED else 0 for row in rows]
        doubts = [row["doubt"][name] for row in rows]
        expected = auroc_within(*map(np.array, (folds, wrong, doubts)))
        assert result["auroc"][name]["value"] == pytest.approx(expected, abs=1e-4)
    assert (
        0.65 < result["auroc"]["no_labels"]["value"] < 0.9 < result["auroc"]["all_labels"]["value"]
    )
    assert result["flagged"]["no_labels"]["right"]["value"] == 0
    assert (
        result["findings"]["ignored_failure"]["runs"] == result["findings"]["failed_call"]["wrong"]
    )


def test_the_sidecar_sees_neither_the_task_nor_the_model(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(lines(made_up_runs(1)).replace("\n", "\r\n\r\n"), encoding="utf-8-sig")
    [run] = read_runs(path, 0)
    assert (run.model, run.task, run.record.model) == ("m0", "0", None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no runs"),
        ('\n{"question": "q", "answer": "a"}', 'line 2: .*"correct"'),
        ('{"question": 1, "correct": true}', "line 1: not a valid record"),
        ("{", "line 1: not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        read_runs(tmp_path / "a.jsonl", 0)


def test_within_groups_only_runs_of_one_group_are_compared():
    chance = np.random.default_rng(0)
    wrong, group = chance.random(300) < 0.3, chance.choice(["a", "b"], 300)
    doubt = np.round(wrong + chance.normal(size=300) + 5 * (group == "a"), 1)
    measured = TaskBootstrap(list(map(str, range(300))), wrong, 0).auroc(doubt, list(group))
    assert measured.value == pytest.approx(auroc_within(group, wrong, doubt))


def test_copies_of_a_task_do_not_narrow_the_interval():
    chance = np.random.default_rng(0)
    wrong = chance.random(60) < 0.5
    doubt, tasks = wrong + chance.normal(size=60), list(map(str, range(60)))
    once = TaskBootstrap(tasks, wrong, 0).auroc(doubt)
    copied = TaskBootstrap(tasks * 9, np.tile(wrong, 9), 0).auroc(np.tile(doubt, 9))
    assert copied.interval() == pytest.approx(once.interval())
