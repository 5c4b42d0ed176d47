import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.evidence.paraphrasing import request_in
from sidecar.uncertainty.paraphrases import (
    QuestionTemplate,
    distinct,
    keeps_the_facts,
    keeps_the_words,
)

IRIS = "Which iris has sepal length 6.0 cm and sepal width 2.7 cm?"


@pytest.mark.parametrize(
    ("question", "variant"),
    [
        (IRIS, "Name the iris with a sepal length of 6.0cm and a sepal width of 2.7cm."),
        (IRIS, "With sepal width 2.7 cm and sepal length 6.0 cm, what iris is it?"),
        (IRIS, "An iris has sepals 6.0 cm long and 2.7 cm wide. What is it?"),
        ("Move $120 from 4411 to 9920", "Please send $120 from 4411 to 9920."),
        ("Why isn't order A-17 here?", "Order A-17 has not come. Why?"),
    ],
)
def test_a_faithful_variant_passes(question, variant):
    assert keeps_the_facts(question, variant)


@pytest.mark.parametrize(
    ("question", "variant"),
    [
        (IRIS, "Which iris has sepal length 6.0 cm?"),
        (IRIS, "Which 3 irises have sepal length 6.0 cm and sepal width 2.7 cm?"),
        (IRIS, "Which iris has sepal length 2.7 cm and sepal width 6.0 cm?"),
        (IRIS, "Which iris has sepal width 6.0 cm and sepal length 2.7 cm?"),
        (IRIS, "Which iris has sepal length 6.0 cm and petal width 2.7 cm?"),
        ("Move $120 from 4411 to 9920", "Move $120 from 9920 to 4411."),
        ("Move $120 from 4411 to 9920", "Move $120 to 4411 from 9920."),
        ("Is it -5 outside?", "Is it 5 outside?"),
        ("Which bills are not paid?", "Which bills are paid?"),
        ("Where is order AB17?", "Where is order BA17?"),
        ('Play "Blue Train"', "Play the blue locomotive"),
        ("Write to ann@example.org", "Write to anne@example.org"),
        ("Hi?", "Hi " * 100),
    ],
)
def test_a_variant_that_changes_a_fact_fails(question, variant):
    assert not keeps_the_facts(question, variant)


def test_without_a_judge_every_word_of_substance_must_stay():
    assert keeps_the_words("How do I reset my pin?", "Help me reset my PIN.")
    assert not keeps_the_words("How do I reset my pin?", "Help me reset my password.")


def test_case_and_punctuation_make_no_new_variant():
    assert distinct("Who won?", ["who won", "Who was it?", "Who was it."]) == ["Who was it?"]


@given(st.lists(st.decimals(0, 9999, places=1).map(str), min_size=4, max_size=4, unique=True))
def test_a_variant_carries_over_to_other_numbers(numbers):
    first, second = (QuestionTemplate(f"From {a} to {b}?") for a, b in (numbers[:2], numbers[2:]))
    assert first.text == second.text
    template = first.empty(f"To {numbers[1]}, starting at {numbers[0]}.")
    assert second.fill(template) == f"To {numbers[3]}, starting at {numbers[2]}."


@pytest.mark.parametrize("other", ["From 5 to 5?", "From -1 to 2?", "From 1,000 to 2?"])
def test_numbers_that_cannot_be_swapped_safely_make_another_shape(other):
    assert QuestionTemplate(other).text != QuestionTemplate("From 1 to 2?").text


@given(st.text(max_size=80))
def test_any_question_passes_as_its_own_variant(question):
    shape = QuestionTemplate(question)
    assert shape.fill(shape.empty(question)) == question
    assert keeps_the_facts(question, question) == bool(question)


@pytest.mark.parametrize(
    "parts",
    [
        ("I paid 3.50. ", "Can I get a refund?", ""),
        ("", "Which is it?", "  It has red leaves.\nThanks!"),
        ("It rained. ", "Is Dr. Lee in the U.S. Senate?", " Be brief."),
        ("", "Is it red? Is it tall?", ""),
        ("", "cancel it. Thanks", ""),
    ],
)
def test_the_one_sentence_that_asks_is_set_apart_for_rewording(parts):
    assert request_in("".join(parts)) == parts
