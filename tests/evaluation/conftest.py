import json
import random

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.evaluation.tasks.intents import ENDPOINTS


@pytest.fixture
def evaluate(tmp_path):
    def run(*arguments):
        command = ["evaluate", "--output", tmp_path / "out", *arguments]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)

    return run


@pytest.fixture
def data(tmp_path):
    """Small data sets in the published formats."""
    folder, chance = tmp_path / "data", random.Random(0)
    folder.mkdir()
    patients = [
        f"2,{glucose},70,{chance.choice((0, 25))},90,31.5,0.4,{21 + glucose % 40},"
        # Only near the classifier's boundary is the outcome in doubt.
        f"{glucose % 2 if abs(glucose - 130) < 18 else int(glucose > 130)}"
        for glucose in range(80, 180)
    ]
    (folder / "pima-indians-diabetes.csv").write_text("\n".join(patients))
    facts = [("Whales", "mammals"), ("Sharks", "fish"), ("Owls", "birds"), ("Bees", "insects")]
    rows = [
        {
            "question": f"are {animal.lower()} {asked}",
            "title": animal,
            "answer": asked == kind,
            "passage": f"{animal} are {kind}.",
        }
        for animal, kind in facts
        for _, asked in facts
    ]
    (folder / "dev.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    requests = {
        part: [[f"{intent} {way}", intent] for intent in [*ENDPOINTS, "taxes"] for way in ways]
        for part, ways in {"val": ["first"], "test": ["at once", "some time"]}.items()
    }
    (folder / "data_full.json").write_text(json.dumps(requests))
    return folder
