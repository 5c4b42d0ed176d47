"""Marks, Markdown and JSON in the texts of a conversation."""

import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.chat import Token
from sidecar.web.pages.conversation.json_text import laid_out
from sidecar.web.pages.conversation.passages import Passage
from tests.support.pages import marks

PIECES = [*"*_`#>|-[]()!\\&;~ \n\n<", "a", "bc", "1. ", "```", "](x)", "<b>", "&amp;", "|-|\n"]
OWN_TAGS = {"p", "br", "em", "strong", "s", "code", "pre", "small", "span", "mark", "h4", "hr"}
OWN_TAGS |= {"ul", "ol", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td"}


def marked(text, quote, style="plain"):
    passage = Passage(text, style)
    passage.mark(quote)
    return str(passage.html)


def text_in(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def test_a_quote_is_marked_where_it_stands_by_itself():
    assert '40.5 or <mark class="quoted">40</mark>.' in marked("1400 or 40.5 or 40.", "40")
    assert marks(marked("a40b", "40")) == ["40"]
    assert marks(marked("text", "(absent") + marked("text", " ")) == []


def test_a_quote_is_found_in_json_that_is_laid_out_anew():
    assert marks(marked('{\n  "a": 1\n}', '{"a":1}')) == ['{\n  "a": 1\n}']
    assert marks(marked(r'["say \"hi\"\nnow"]', 'say "hi" now')) == [r"say \"hi\"\nnow"]


def test_markdown_is_rendered_and_a_mark_may_cross_it():
    reply = "# Done\n\n3. It **was sent** today\n\n| a | b |\n|--:|---|\n| 1 | `x` |"
    page = marked(reply, "It **was sent**", "markdown")
    assert marks(page) == ["It ", "was sent"]
    for part in ("<h4>Done</h4>", '<li value="3">', "<td>1</td>", "<code>x</code>"):
        assert part in page


@pytest.mark.parametrize(
    "written",
    [
        "![logo](https://shop.test/a.png)",
        "[pay](https://shop.test/pay) or <https://shop.test>",
        "* <img src=https://shop.test/a.png>",
        "[pay](javascript:shop.test)",
    ],
)
def test_an_address_is_shown_and_nothing_loads_or_can_be_clicked(written):
    page = str(Passage(written, "markdown").html)
    assert not re.search("<a|<img", page)
    assert "shop.test" in text_in(page)


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.text("abc *", max_size=4))
def test_markdown_hides_no_letter_and_adds_no_foreign_tag(text, quote):
    page = marked(text, quote, "markdown")
    assert re.findall("[a-z]", text_in(page)) == re.findall("[a-z]", text)
    assert set(re.findall(r"<(\w+)", page)) <= OWN_TAGS


@given(st.text("ab .\\n", max_size=30), st.lists(st.text("ab .\\", max_size=4), max_size=3))
def test_marks_and_shades_never_change_the_text(text, quotes):
    passage = Passage(text, tokens=[Token(-2.0, word) for word in text.split()])
    for quote in quotes:
        assert passage.mark(quote) or not quote.strip() or quote not in text or "\\" in quote
    assert text_in(passage.html) == text.rstrip()


WORDS = st.text('ab"\\, ', max_size=60)
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.slow
@given(st.lists(VALUES, max_size=3))
def test_json_that_is_laid_out_is_still_the_same_json(value):
    assert json.loads(laid_out(value)) == value
