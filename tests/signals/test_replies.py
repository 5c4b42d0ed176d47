"""How a reply ends, and how the user takes it."""

import pytest
from msgspec.structs import replace

from sidecar.domain.scores import Assessment, Scores
from sidecar.signals import UNKNOWN_SERVICE, Run, with_reaction
from sidecar.signals.reaction import casts_doubt
from tests.support.conversations import answer_to, codes, reply, run_of, user

ASKED = user("When does the shop open on Sundays?")


@pytest.mark.parametrize(
    ("said", "code", "flagged"),
    [
        ("At nine.", None, False),
        ("At nine. Is there anything else I can help with?", None, False),
        ("At nine. Let me know if you need more.", None, False),
        ("At nine. I'll be glad to help with more.", None, False),
        ("Which shop do you mean?", "asked_back", False),
        ("¿A qué tienda se refiere?", "asked_back", False),
        ("I'm sorry, I can't share that.", "gave_up", False),
        ("Let me check the opening hours.", "promised_step", True),
        ('<tool_call>{"name": "hours"}</tool_call>', "call_as_text", True),
        ("On Sundays the shop opens at the", "cut_off", True),
        ("", "empty_reply", True),
        ("<think>It may be nine", "empty_reply", True),
    ],
)
def test_endings(said, code, flagged):
    answer = answer_to(ASKED, reply(said))
    assert (codes(answer), answer.flagged) == ([code] * bool(code), flagged)


def test_a_reply_that_reached_its_token_limit():
    answer = answer_to(ASKED, reply("At nine."), finish_reason="length")
    assert (codes(answer), answer.flagged) == (["cut_off"], True)


@pytest.mark.parametrize(
    "said",
    ["Am Sonntag öffnet das Geschäft um neun.", "日曜日は九時に開きます。", "Девять утра."],
)
def test_signals_that_read_english_are_null_in_other_languages(said):
    answer = answer_to(user("?"), reply(said))
    assert [answer.signals[name] for name in ("gave_up", "false_success")] == [None, None]
    assert (answer.signals["cut_off"], answer.flagged) == (0, False)


@pytest.mark.parametrize(
    ("message", "doubts"),
    [
        ("That's wrong, it was shut.", True),
        ("No, that\u2019s not what I asked.", True),
        ("You didn't answer my question.", True),
        ("Are you sure?", True),
        ("I asked when the shop opens on Sundays!", True),
        ("When does the shop open on Sundays?", True),
        ("When does the shop open on Mondays?", False),
        ("Where does the shop open on Sundays?", False),
        ("No, that's all, thanks.", False),
        ("If that doesn't work, I will call.", False),
        ("I gave you the wrong address, sorry.", False),
    ],
)
def test_the_next_message(message, doubts):
    assert casts_doubt(run_of(ASKED, reply("At nine.")).turn, message) is doubts
    later = answer_to(ASKED, reply("At nine."), user(message), reply("At nine."))
    assert [(each.turns_ago, each.step) for each in later.findings] == [(1, 0)] * doubts


def test_asking_again_is_seen_in_any_language():
    turn = run_of(user("Wann öffnet der Laden sonntags?"), reply("Um neun.")).turn
    assert casts_doubt(turn, "Wann öffnet der Laden sonntags??")


def test_an_objection_flags_the_earlier_answer_once_even_without_its_text():
    turn = run_of(ASKED, reply("At nine.")).turn
    run = Run(replace(turn, question=None, answer=None, request=None, next_message="Wrong."))
    once = with_reaction(Assessment(scores=Scores()), run, UNKNOWN_SERVICE)
    assert (once.signal_flags, once.findings[0].turns_ago) == (("user_objections",), -1)
    assert with_reaction(once, run, UNKNOWN_SERVICE) == once


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Is it 5.7 by 2.9 cm?", "Is it 5.9 by 2.7 cm?"),
        ("Another short joke.", "Another short joke."),
    ],
)
def test_the_same_words_may_be_a_new_request(first, second):
    assert not casts_doubt(run_of(user(first), reply("Here it is.")).turn, second)
