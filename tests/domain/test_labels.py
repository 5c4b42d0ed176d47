from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.labels import SET_ASIDE, is_repeat, label_of

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def history(*said):
    fixed = {"target_kind": "id", "target": "a", "source": "api", "given_at": NOON}
    return [
        FeedbackEvent(reviewer=reviewer, correct=correct, position=position, **fixed)
        for position, (reviewer, correct) in enumerate(said)
    ]


@pytest.mark.parametrize(
    ("said", "label"),
    [
        ([], None),
        ([("a", True), ("a", False)], False),
        ([("a", True), ("b", False)], False),
        ([("a", False), ("b", True)], True),
        ([("a", True), ("b", True), ("c", False)], True),
        ([("a", True), ("b", False), ("b", None)], True),
        ([("a", True), ("a", None)], None),
        ([("a", True), ("evaluation:x", False), ("automated:y", False)], True),
        ([("evaluation:x", True), ("automated:x", False), ("automated:y", False)], True),
        ([("automated:x", False), ("a", True), ("a", None)], False),
    ],
)
def test_the_majority_of_last_words_decides_and_the_latest_breaks_a_tie(said, label):
    assert label_of(history(*said)) == (label, None)


statements = st.lists(st.tuples(st.sampled_from([None, "a"]), st.sampled_from([True, False, None])))


@given(statements)
def test_dropping_repeats_keeps_each_last_word_and_a_redelivery_adds_nothing(said):
    kept = []
    for statement in history(*said):
        if not is_repeat(statement, kept):
            kept.append(statement)

    assert all(is_repeat(statement, kept) for statement in history(*said))
    for reviewer, last in dict(said).items():
        assert label_of(s for s in kept if s.reviewer == reviewer)[0] == last


def test_a_label_whose_second_copy_came_first_is_a_repeat_unless_a_correction_is_between():
    first, correction, second = history(("a", True), ("a", False), ("a", True))

    assert is_repeat(first, [second])
    assert not is_repeat(correction, [second])
    assert not is_repeat(first, [second, correction])


def test_what_was_set_aside_neither_votes_nor_makes_a_later_label_a_repeat():
    kept, aside, again = history(("a", True), ("a", False), ("a", False))
    aside = replace(aside, source=SET_ASIDE)

    assert label_of([kept, aside]) == (True, None)
    assert not is_repeat(again, [kept, aside])
    assert is_repeat(replace(aside, source="api"), [kept, aside])
