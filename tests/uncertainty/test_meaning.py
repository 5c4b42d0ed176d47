import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.chat import ChatRequest
from sidecar.domain.evidence import Evidence, Sample
from sidecar.domain.turn import ToolUse
from sidecar.uncertainty import assess, group_meanings, known_labels, label_in, needs_judge
from tests.support.assessing import IRIS, assessed, assessed_record, turn

LABELS = (*IRIS, "spam", "not spam", "card_lost")
SAME = [
    ("Paris", " paris. "),
    ("**Paris**", "The answer is Paris!"),
    ("It\u2019s Paris", "It is Paris"),
    ("caf\u00e9", "cafe\u0301"),
    ("$1,200.50", "$1200.5"),
    ("0.5", ".50"),
    ("30日です。", "\uff13\uff10日です。"),
    ("\u0663\u0660 يوما", "30 يوما"),
    ("\u0967\u0968.\u096b%", "12.5\uff05"),
    ("1.200,50 Euro", "1,200.50 Euro"),
    ("1.200.000", "1,200,000"),
    ("1\u202f200 euros", "1200 euros"),
    ("CHF 1'200", "CHF 1200"),
    ("\u20b91,20,000", "\u20b9120,000"),
    ("At 09:00.", "At 9:00."),
    ('{"days": "\uff13\uff10"}', '{"days": 30}'),
    ("12 percent", "12%"),
    ("Yes", "Yes, it is."),
    ("No.", "No, it isn't."),
    ("True", "yes"),
    ("setosa", "It is Iris setosa."),
    ("It is most likely versicolor.", "Versicolor, with 58% confidence."),
    ("It isn't setosa", "Not a setosa."),
    ("card lost", "The intent is card_lost."),
    ("This is not spam.", "Not spam"),
    ("pay(id=1, to='Al')", 'pay( to = "Al",id=1.0 )'),
    ('{"a": 1, "b": [2, 3]}', "```json\n{'b':[2,3],'a':1.0}\n```"),
    ('{"route": "/a", "reason": "It fits."}', '{"route": "/a", "reason": "No other does."}'),
    ("<think>Maybe Lyon?</think>Paris", "Paris"),
]
DIFFERENT = [
    ("$120", "$210"),
    ("The total that you owe is $120.", "You owe $210 in all."),
    ("It takes 3 days to arrive.", "Delivery needs 5 days."),
    ("yes", "no"),
    ("Yes, it is open.", "No, it is closed."),
    ("5", "-5"),
    ("1.5", "15"),
    ("Es kostet 1.200 Euro.", "Es kostet 1.300 Euro."),
    ("Es kostet 1.200 Euro.", "Es kostet 120 Euro."),
    ("30日です。", "\uff16\uff10日です。"),
    ("At 2:00 pm.", "At 3:00 pm."),
    ("1 hour 30 minutes", "1 hour 45 minutes"),
    ("2026-01-02", "2026-02-01"),
    ("Agent 007", "Agent 7"),
    ("setosa", "not setosa"),
    ("setosa", "It cannot be setosa."),
    ("spam", "not spam"),
    ("It is setosa.", "This one is virginica."),
    ("The shop is open.", "The shop isn't open."),
    ("A", "B."),
    ("pay(id=1)", "pay(id=2)"),
    ('{"ok": true}', '{"ok": 1}'),
    ('{"a": 1}', '{"a": 1, "b": 2}'),
    ("Paris", ""),
]
FOR_A_JUDGE = [
    ("NYC", "New York"),
    ("1 km", "1,000 m"),
    ("14 \u00b0C", "57 \u00b0F"),
    ("$1.2 million", "$1,200,000"),
    ("5%", "5"),
    ("1,5", "15"),
    ("Es kostet 1.200 Euro.", "Es kostet 1200 Euro."),
    ("Es kostet 1.200 Euro.", "Es kostet 1,200 Euro."),
    ("Cela fait 1 200 euros.", "Cela fait 1200 euros."),
    ('{"price": "1.200"}', '{"price": 1200}'),
    ("It leaves at 14:00.", "It leaves at 2:00 pm."),
    ("On 2026-03-04.", "On 04/03/2026."),
    ("It takes 90 minutes.", "It takes 1 hour and 30 minutes."),
    ("12000円です。", "1万2000円です。"),
    ("\U0001f44d", "\U0001f44e"),
    ("C++", "C"),
    ("x > y", "x < y"),
    ("Yes, it is Paris.", "Yes, it is Lyon."),
    ("No flights were cancelled.", "No."),
    ("setosa", "It is unlikely to be setosa."),
    ("setosa", "Either setosa or virginica."),
    ("setosa", "I am not sure that it is setosa."),
    ("setosa", "Is it setosa?"),
    ("not setosa", "virginica"),
    ("It is setosa, and Oslo is sunny.", "It is setosa, and Oslo is wet."),
    ("[1, 2]", "[2, 1]"),
    ('{"answer": "It is in the north."}', '{"answer": "You find it up north."}'),
    ("\u0915\u093e\u092e", "\u0915\u092e"),
]


@pytest.mark.parametrize(
    ("pair", "groups"),
    [
        *((pair, [0, 0]) for pair in SAME),
        *((pair, [0, 1]) for pair in DIFFERENT),
        *((pair, None) for pair in FOR_A_JUDGE),
    ],
    ids=ascii,
)
def test_rules_decide_only_what_is_sure_in_either_order(pair, groups):
    assert group_meanings(pair, LABELS, None) == groups
    assert group_meanings(pair[::-1], LABELS, None) == groups


def test_the_judge_gets_one_batch_for_each_meaning_and_no_pair_that_rules_decide():
    cities = {"NYC": 0, "New York": 0, "LA": 1, "Los Angeles": 1}
    batches = []

    def same(pairs):
        batches.append(pairs)
        return [cities[a] == cities[b] for a, b in pairs]

    texts = ["NYC", "LA", "nyc.", "New York", "Los Angeles", "NYC"]
    assert group_meanings(texts, (), same) == [0, 1, 0, 0, 1, 0]
    assert [len(batch) for batch in batches] == [3, 1]


def test_a_lenient_judge_cannot_join_different_amounts():
    texts = ["You owe $120.", "The bill is $210."]
    assert group_meanings(texts, (), lambda pairs: [True] * len(pairs)) == [0, 1]


def test_long_answers_are_compared_whole_whatever_the_question():
    shared = "Here is the detail. " * 300
    result = assessed_record(question="Why? " * 1000, samples=[shared + "$120", shared + "$210"])
    assert result.scores.semantic_entropy == pytest.approx(math.log(2))


@given(st.lists(st.text(max_size=20), min_size=1, max_size=6))
def test_equal_texts_share_a_group_and_groups_are_numbered_in_order(texts):
    groups = group_meanings(texts * 2, IRIS, lambda pairs: [False] * len(pairs))
    assert groups[: len(texts)] == groups[len(texts) :]
    assert list(dict.fromkeys(groups)) == list(range(max(groups) + 1))


@pytest.mark.parametrize("samples", [["Paris"], [""], ["", " "], ["Paris", ""], ["<think>a", "b"]])
def test_fewer_than_two_real_samples_are_a_reason_not_zero(samples):
    result = assessed_record(samples=samples)
    assert result.scores.semantic_entropy is result.scores.sta_s is None
    assert "two samples" in result.unavailable["semantic_entropy"]


def test_an_empty_sample_among_others_is_doubt():
    result = assessed_record(samples=["Paris", "Paris", ""])
    assert result.scores.semantic_entropy == pytest.approx(0.6365141682948128)
    assert "empty" in result.notes["semantic_entropy"]


def test_when_every_sample_failed_the_failure_is_the_reason():
    result = assessed(Evidence(problems={"semantic_entropy": "the server is out of quota"}))
    assert result.unavailable["sta_s"] == "the server is out of quota"


def test_samples_that_need_a_judge_stay_null_until_they_are_grouped():
    ungrouped = Evidence(samples=(Sample("NYC"), Sample("New York")))
    grouped = Evidence(samples=(Sample("NYC", meaning=0), Sample("New York", meaning=0)))
    assert needs_judge(turn(), ungrouped, {})
    assert "judge" in assessed(ungrouped).unavailable["semantic_entropy"]
    assert not needs_judge(turn(), grouped, {})
    assert assessed(grouped).scores.semantic_entropy == 0


def test_exact_outcomes_merge_spellings_and_count_the_missing_mass():
    result = assessed(Evidence(outcomes={"Yes": 0.5, "yes.": 0.2, "No": 0.27}))
    expected = -sum(p * math.log(p) for p in (0.7, 0.27, 0.03))
    assert result.scores.semantic_entropy == pytest.approx(expected)
    assert result.methods["sta_s"] == "exact"


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({"tools": (ToolUse("t", {}, {"probs": {"cat": 0.2, "dog": 0.7}}),)}, ("dog", "cat")),
        ({"tools": (ToolUse("t", {}, {"probs": [0.3, 0.7]}),)}, ()),
        ({"request": ChatRequest((), response_format={"a": {"enum": ["x", "y"]}})}, ("x", "y")),
        ({"answer": "No, it is not."}, ("yes", "no")),
        ({"answer": "No trains run."}, ()),
    ],
)
def test_known_labels_come_from_classifiers_formats_and_yes_or_no(fields, labels):
    served = turn(**fields)
    assert known_labels(served, assess(served, Evidence(), {})) == labels


def test_an_article_is_not_the_label_a():
    assert label_in("It is a B.", ("A", "B")) == "B"
    assert label_in("The answer is A.", ("A", "B")) == "A"
