"""The demo's support agent and RAG app."""

import io
import re

import pytest
from rich.console import Console

from sidecar.demo.scripted.apps import help_centre, support_agent
from sidecar.demo.scripted.showing import show_scripted

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.mark.slow
def test_the_counts_are_those_of_the_stored_answers_and_no_fault_is_sent(api):
    console = Console(file=io.StringIO(), width=300, markup=False)
    show_scripted(console, api)
    output = console.file.getvalue()
    assert "scripted" in output
    for app in (support_agent(), help_centre()):
        listed = api.get("/v1/answers", params={"service": app.service, "limit": 1000})
        answers = sorted(listed.json()["answers"], key=lambda answer: answer["time"])
        turns = [turn for script in app.conversations for turn in script]
        assert [each["answer"] for each in answers] == [turn.reply for turn in turns]
        assert {(a["token_logprobs"], a["label"], a["status"]) for a in answers} == {
            (None, None, "scored")
        }
        pairs = [(bool(t.fault), a["flagged"]) for t, a in zip(turns, answers, strict=True)]
        caught, missed, false = map(pairs.count, [(True, True), (True, False), (False, True)])
        row = re.search(rf"^{app.service}((?: +\d+){{5}})", output, re.M)[1].split()
        assert list(map(int, row)) == [len(turns), caught + missed, caught, missed, false]
        assert 0.05 < (caught + missed) / len(turns) < 0.25
        assert caught > false
        assert missed
        for turn, answer in zip(turns, answers, strict=True):
            assert len(answer["tools"]) == len(turn.calls) + bool(turn.documents)
            if turn.fault:
                assert turn.fault not in listed.text
                assert (turn.fault in output) == (not answer["flagged"])
