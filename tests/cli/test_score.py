import json
import os
import pty
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from tests.support.captures import CAPTURES, assert_matches

TOOL = {"name": "classify", "result": {"probabilities": {"a": 0.5, "b": 0.5}}}
RECORD = {"id": "a1", "question": "Which?", "answer": "A", "tools": [TOOL]}
COMMAND = [sys.executable, "-c", "from sidecar.cli.main import main; main()", "score"]


def score(*arguments, records=()):
    lines = "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in records)
    return CliRunner().invoke(app, ["score", *map(str, arguments)], lines, catch_exceptions=False)


def answers(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_every_capture_matches_whatever_the_order_and_however_often_it_is_given(capture):
    result = score("--json", *capture.files)
    assert (result.exit_code, result.stderr) == (0, "")
    assert_matches(answers(result), capture.expected)
    assert score("--json", *reversed(capture.files), *capture.files).stdout == result.stdout


def test_a_bad_line_is_named_the_rest_is_scored_and_the_status_is_one():
    result = score("-", "--json", records=["{oops", RECORD])
    assert result.exit_code == 1
    assert "standard input, line 1: not valid JSON" in result.stderr
    assert [answer["scores"]["tool_entropy"] for answer in answers(result)] == [
        pytest.approx(0.693, abs=1e-3)
    ]


def test_a_repeated_record_is_scored_once_and_other_content_under_its_id_is_refused():
    result = score("-", "--json", records=[RECORD, RECORD, RECORD | {"answer": "B"}])
    assert [answer["answer"] for answer in answers(result)] == ["A"]
    assert "line 3: an earlier record has the id 'a1'" in result.stderr
    assert result.exit_code == 1


def test_what_json_or_a_database_cannot_hold_is_replaced():
    line = '{"question": "a\\u0000", "answer": "\\ud83d", "token_logprobs": [NaN, -Infinity]}'
    [answer] = answers(score("-", "--json", records=[line]))
    assert (answer["question"], answer["answer"]) == ("a\ufffd", "\ufffd")
    assert answer["token_logprobs"] == [None, None]


def test_the_configuration_says_how_tools_are_read(tmp_path):
    config = tmp_path / "sidecar.toml"
    config.write_text('[tools.classify]\nkind = "deterministic"\n')
    [answer] = answers(score("-", "--json", "--config", config, records=[RECORD]))
    assert (answer["scores"]["tool_entropy"], answer["flagged"]) == (0, False)


def test_the_table_shows_scores_and_reasons_and_keeps_text_as_text():
    hostile = "[bold]x[/nope] :smile: \x1b[2J\x9b\u202e"
    result = score("-", records=[RECORD | {"question": hostile, "id": "[red]\x07"}])
    assert "[bold]x[/nope] :smile: \ufffd[2J\ufffd\ufffd" in result.stdout
    assert "[red]\ufffd" in result.stdout
    assert "0.693" in result.stdout
    assert "semantic_entropy is missing for 1: " in result.stdout
    assert result.stderr.startswith("1 answer, ")


def test_the_table_lists_every_answer_of_a_long_file():
    result = score("-", records=[RECORD | {"id": f"id-{number}."} for number in range(120)])
    assert all(f"id-{number}." in result.stdout for number in range(120))


def test_input_with_no_answers_says_so():
    result = score("-")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "No answers found" in result.stderr


def test_no_file_is_wrong_usage():
    assert score().exit_code == 2


@pytest.mark.slow
def test_a_large_file_has_a_progress_bar_on_a_terminal_and_clean_output(tmp_path):
    path = tmp_path / "large.jsonl"
    path.write_text((json.dumps(RECORD | {"answer": "word " * 20_000}) + "\n") * 30)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        done = subprocess.run(
            [*COMMAND, "--json", path], stdout=subprocess.PIPE, stderr=stderr, env=environment
        )
        stderr.write(b"end")
        stderr.flush()
        assert b"Reading" in shown.read(2**16)
    assert json.loads(done.stdout)["id"] == "a1"
