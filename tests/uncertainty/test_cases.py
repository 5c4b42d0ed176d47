"""Inputs written after public bug reports, scored with default settings."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.domain.scores import SCORE_NAMES

CASES = Path(__file__).parents[1] / "fixtures" / "cases"


@pytest.mark.parametrize(
    ("case", "score", "expected"),
    [
        ("distance_as_score", "tool_entropy", 0),
        ("fused_ranks", "tool_entropy", 0.14),
        ("padded_neighbours", "tool_entropy", 0),
        ("certainty", "tool_entropy", 0.01),
        ("foreign_classes", "tool_entropy", 0.69),
        ("reasoning_tokens", "predictive_entropy", 0.01),
        ("other_digits", "semantic_entropy", 0),
        ("null_scores", "tool_entropy", "no scores"),
        ("trimmed_logprobs", "predictive_entropy", "exactly 0"),
        ("number_format", "semantic_entropy", "judge"),
    ],
)
def test_the_score_is_right_or_null_with_its_reason(case, score, expected):
    result = CliRunner().invoke(app, ["score", str(CASES / f"{case}.json"), "--json"])
    answer = json.loads(result.stdout)
    if isinstance(expected, str):
        assert answer["scores"][score] is None
        assert expected in answer["unavailable"][score]
    else:
        assert answer["scores"][score] == pytest.approx(expected, abs=0.006)
    flagged_by_a_score = not set(SCORE_NAMES).isdisjoint(answer["flag_reasons"])
    assert flagged_by_a_score is (case == "foreign_classes")


def test_trimmed_logprobs_leave_the_verdict_as_it_is_with_no_logprobs():
    def verdict(given):
        answer = json.loads(CliRunner().invoke(app, ["score", "-", "--json"], input=given).stdout)
        return bool(answer["token_logprobs"]), answer["flagged"], answer["doubt"]

    trace = (CASES / "trimmed_logprobs.json").read_text()
    trimmed, without = verdict(trace), verdict(trace.replace("logprobs", "unread"))
    assert (trimmed[0], without[0]) == (True, False)
    assert trimmed[1:] == without[1:]
