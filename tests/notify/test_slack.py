import re
from collections import Counter
from datetime import UTC, datetime

from hypothesis import example, given
from hypothesis import strategies as st

from sidecar.domain.findings import Finding
from sidecar.domain.notice import Notice
from sidecar.notify import slack

LINK = "<https://review.example/answers/a1|Review it>"
markup = st.lists(
    st.sampled_from(["<!channel>", "<@U1>", "<http://x|y>", "&amp;", "`", "*", "\n", "@here"])
    | st.text(max_size=3),
    min_size=1,
).map("".join)


def notice(**fields):
    plain = {
        "id": "a1",
        "trace_id": None,
        "time": datetime(2026, 1, 1, tzinfo=UTC),
        "service": "clinic",
        "model": None,
        "flag_reasons": ("risk",),
        "stage_in_doubt": None,
        "scores": {},
        "p_correct": 0.314,
        "url": "https://review.example/answers/a1",
    }
    return Notice(**plain | fields)


def finding(**fields):
    plain = {"code": "loop", "signal": None, "step": 0, "turns_ago": 0, "tool": None, "quote": None}
    return Finding(**plain | {"message": "It loops."} | fields)


def outside_code(text):
    return re.sub(r"`[^`\n]+`", "``", text)


@given(markup.filter(bool))
@example(" ")
def test_traced_text_stays_inside_its_code_span_with_no_markup(text):
    def message(value):
        texts = dict.fromkeys(("service", "model", "question", "answer", "session_id"), value)
        found = finding(**dict.fromkeys(("code", "tool", "quote", "message"), value))
        return slack.describe(notice(**texts, tags={value: value}, findings=(found,)))

    assert outside_code(message(text)) == outside_code(message("plain"))
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", message(text).removesuffix(LINK))


def test_a_learned_flag_gives_the_chance_of_being_correct():
    assert "Flagged by `risk`. Chance that it is correct: 31%." in slack.describe(notice())


def test_a_summary_of_many_services_stays_short_and_adds_up():
    counts = Counter({f"<app{n}>": n for n in range(1, 101)})
    text = slack.summarise(counts, "https://review.example/")
    assert text.startswith("*5050 more")
    assert "• 100 from `&lt;app100&gt;`" in text
    listed = [int(count) for count in re.findall(r"• (\d+)", text)]
    assert (len(listed), sum(listed)) == (11, 5050)


def test_many_findings_are_cut_short_and_those_of_other_turns_are_marked():
    findings = (finding(step=None, turns_ago=-1), finding(turns_ago=2), *[finding()] * 6)
    lines = slack.describe(notice(findings=findings, stage_in_doubt="user")).splitlines()
    assert lines[2:4] == [
        "• `loop` (the next turn): `It loops.`",
        "• `loop` (step 0, an earlier turn): `It loops.`",
    ]
    assert lines[7:] == ["• and 3 more", LINK]
