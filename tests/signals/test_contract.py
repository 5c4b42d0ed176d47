"""What every signal in the registry must hold to."""

import math
import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.past_run import Neighbour
from sidecar.domain.scores import HIGH_IS_CERTAIN, MEASURES
from sidecar.signals import definitions
from sidecar.signals.registry import FINDING_KINDS, FREE_SIGNALS, RUN_SIGNALS, SIGNALS
from sidecar.signals.wording import reason_text, worded
from tests.support.conversations import call, reply, run_of, system, user
from tools import signals_reference

PIECES = st.sampled_from(
    [
        *("Error: ", "I have sent", " it. ", "$1,200.50", " 25 days", "2026-03-04", "7 pm", "?\n"),
        *("a@example.com", "https://example.com/a", "AB-1234", "That's wrong", "Let me check"),
        *(
            "no pool",
            "日本語",
            "٢٥",
            "²",
            "9" * 400,
            "1.2.3",
            "```",
            "{tool}",
            "[redacted secret 2]",
        ),
    ]
)
TEXTS = st.lists(PIECES | st.text(max_size=8), max_size=8).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e300, 1e300) | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["id", "amount", "pool", "status", "text", "", "_"]), inner
        )
    ),
    max_leaves=8,
)
CALLS = st.builds(call, st.sampled_from(["search", "refund", "_"]), VALUES, VALUES)
TURNS = st.tuples(TEXTS, st.lists(CALLS, max_size=3), TEXTS).map(
    lambda turn: [user(f"Q {turn[0]}"), *turn[1], reply(turn[2])]
)


@pytest.mark.parametrize("signal", SIGNALS.values(), ids=list(SIGNALS))
def test_it_describes_itself(signal):
    assert (Path(definitions.__file__).parent / f"{signal.name}.py").is_file()
    assert re.fullmatch("[a-z][a-z_]+", signal.name)
    assert signal.description.endswith(".")
    assert signal.version >= 1
    assert signal.weight >= 0


def test_no_two_signals_share_a_finding():
    assert len(FINDING_KINDS) == sum(len(signal.findings) for signal in SIGNALS.values())


def test_the_papers_scores_are_registered_under_their_names():
    assert SIGNALS.keys() - RUN_SIGNALS.keys() == set(MEASURES)
    assert {name for name in MEASURES if SIGNALS[name].direction == "low"} == HIGH_IS_CERTAIN


def test_the_manual_lists_them_all():
    page = signals_reference.PAGE.read_text(encoding="utf-8")
    assert signals_reference.with_tables(page) == page, "run `make generate`"


@given(TEXTS, st.lists(TURNS, min_size=1, max_size=3), st.integers(0, 9))
@pytest.mark.slow
def test_any_run_gives_a_value_or_a_reason_and_findings_that_point_into_it(prompt, turns, near):
    pieces = [system(prompt or "Help."), *(piece for turn in turns for piece in turn)]
    run, again = run_of(*pieces), run_of(*pieces)
    other = run_of(user("Q"), call("get_other", {"a": 1}, "x"), reply("y")).sketch
    run.neighbours = again.neighbours = [Neighbour(0.9, other)] * near
    for name, signal in FREE_SIGNALS.items():
        measured = signal.measure(run)
        assert measured == signal.measure(again), name
        if measured.value is None:
            assert reason_text(name, measured.reason) != measured.reason, name
            assert measured.findings == (), name
        else:
            assert 0 <= measured.value <= (1 if signal.unit == "share" else math.inf), name
        for finding in measured.findings:
            turn = run.turns[-1 - finding.turns_ago]
            words = [turn.reply, *(each.question for each in run.turns)]
            for each in turn.calls:
                words += [each.result_text, each.arguments_text, each.failure or ""]
                words += [str(each.use.result), str(each.use.arguments)]
            escaped = msgspec.json.encode(finding.quote).decode()[1:-1]
            assert any(finding.quote in text or escaped in text for text in words), finding
            assert finding.code in signal.findings
            assert 0 <= finding.step <= turn.reply_step
            assert worded(finding).signal == name
