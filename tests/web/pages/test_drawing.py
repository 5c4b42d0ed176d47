"""The shading of tokens, the axes of charts and the writing of numbers."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.chat import Token
from sidecar.web.pages.charts import axis
from sidecar.web.pages.conversation.shading import shade
from sidecar.web.pages.formats import percent


def shaded(reply, *tokens):
    pieces = shade(reply, [Token(math.log(chance), text) for text, chance in tokens])
    return [(piece.text, piece.level) for piece in pieces if piece.level]


def test_less_likely_tokens_are_shaded_darker():
    tokens = [("It", 0.9), (" is", 0.7), (" is", 0.3), ("h", 0.1)]
    assert shaded("It is ish", *tokens) == [("is", 1), ("is", 2), ("h", 3)]


def test_reasoning_that_the_reply_leaves_out_shades_nothing():
    thinking = [("<think>", 0.9), ("Yes", 0.1), ("</think>", 0.9)]
    assert shaded("Yes.", *thinking, ("Yes", 0.9), (".", 0.6)) == [(".", 1)]


def test_tokens_that_split_a_character_do_not_shift_the_rest():
    tokens = [("A", 0.9), ("\\xf0\\x9f", 0.1), ("\\x8c\\xb8", 0.1), (" iris", 0.3)]
    assert shaded("A\U0001f338 iris", *tokens) == [("iris", 2)]


@pytest.mark.parametrize("logprob", [None, -9999.0, -3.4e38, 0.7])
def test_an_unusable_logprob_is_not_shown_as_doubt(logprob):
    assert [piece.level for piece in shade("Yes", [Token(logprob, "Yes")])] == [0]


@given(
    st.text("ab \n", max_size=12),
    st.lists(st.builds(Token, st.floats(-5, 0), st.none() | st.text("ab ", max_size=3))),
)
def test_the_pieces_spell_the_reply_whatever_the_tokens(reply, tokens):
    assert "".join(piece.text for piece in shade(reply, tokens)) == reply


@given(st.floats(0, 1e9))
def test_an_axis_holds_its_range_with_a_few_ticks(high):
    drawn = axis("", 0, high, str)
    assert drawn.low == 0
    assert drawn.high >= high - 1e-6 * drawn.high
    assert 2 <= len(drawn.ticks) <= 7


def test_a_share_is_never_rounded_to_none_or_to_all():
    shares = (0, 0.0004, 0.004, 0.5, 0.996, 0.9996, 1)
    assert [percent(s) for s in shares] == ["0%", "<0.1%", "0.4%", "50%", "99.6%", ">99.9%", "100%"]
