"""The table of `sidecar score`."""

import json

from typer.testing import CliRunner

from sidecar.cli.main import app
from tests.support.doubt import doubtful
from tests.support.refunds import refund


def table_of(*records):
    lines = "".join(f"{json.dumps(each)}\n" for each in records)
    return CliRunner().invoke(app, ["score", "-"], lines, catch_exceptions=False).stdout


def headings(table):
    return next(line for line in table.splitlines() if "Doubt" in line).split()


def test_it_leads_with_doubt_and_findings_and_has_no_empty_column():
    table = table_of(refund("a1"), refund("a2", failed=False))
    assert headings(table) == ["Doubt", "Flag", "Answer", "and", "findings"]
    assert table.index("ignored_failure (step 1)") < table.index("Q: Please refund")
    assert '"Error: timed out"' in table
    assert "refund (failed)" in table
    assert "is missing for" not in table


def test_a_score_that_some_answer_has_gets_its_column():
    table = table_of(refund("a1"), doubtful("a2", token_logprobs=[-0.5]))
    assert headings(table)[5:] == ["Tool", "Pred.", "STA_P"]


def test_a_quote_cannot_drive_the_terminal():
    table = table_of(refund("a1", reply="Your refund was sent [bold]\x1b[2J."))
    assert '"Your refund was sent [bold]\ufffd[2J."' in table
