import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.chat import Token
from sidecar.redaction.patterns import BUILT_IN
from sidecar.redaction.redactor import Redactor

ADDRESS = "ada@example.org"


def redacted(value):
    return Redactor(list(BUILT_IN.values())).value(value)


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        *(("email", each) for each in (ADDRESS, "zoë.o+x@mail.example.co.uk")),
        *(("phone", each) for each in ("+44 20 7946 0958", "(202) 555-0143", "202.555.0143")),
        *(("card", each) for each in ("4111 1111 1111 1111", "378282246310005")),
        *(("iban", each) for each in ("DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432")),
        ("ssn", "078-05-1120"),
        *(("ip", each) for each in ("192.0.2.7", "2001:db8::8a2e:7334")),
        *(("secret", each) for each in ("sk-" + "a1" * 12, "Bearer " + "x" * 20)),
    ],
)
def test_each_pattern_finds_its_kind(name, secret):
    for around in ("{}", "It is {}.", "({})", "号码{}号码", "until 2027 {} or so"):
        assert redacted(around.format(secret)) == around.format(f"[redacted {name}]")


@pytest.mark.parametrize(
    "text",
    [
        "p = 0.4111111111111111, or 4.111111111111111e-05",
        "2026-12-25 12:30:45, order 4111111111111112",
        "items[1::2] of version 1.2.3, for the risk-assessment-and-review-board",
        '{"score":   0.378282246310005}',
    ],
)
def test_what_only_looks_like_a_match_is_left_as_it_is(text):
    assert redacted(text) == text


def test_unlike_values_stay_unlike_so_that_classes_and_samples_stay_apart():
    shares = {ADDRESS: 0.6, "bob@example.org": 0.4}

    assert redacted([shares, ADDRESS]) == [
        {"[redacted email]": 0.6, "[redacted email 2]": 0.4},
        "[redacted email]",
    ]


def test_json_in_a_text_is_searched_behind_its_escapes_and_still_parses():
    text = '{"to": "ada\\u0040example.org", "card": 4111111111111111, "tel": "a\\n202-555-0143"}'

    assert json.loads(redacted(text)) == {
        "to": "[redacted email]",
        "card": "[redacted card]",
        "tel": "a\n[redacted phone]",
    }


@given(st.sets(st.integers(1, 27)))
def test_tokens_spell_the_redacted_text_and_keep_their_logprobs(cuts):
    text = f"Mail {ADDRESS} at once"
    edges = [0, *sorted(cuts), len(text)]
    tokens = [Token(-n, text[a:b]) for n, (a, b) in enumerate(pairwise(edges))]

    after = redacted(tokens)

    assert "".join(token.text for token in after) == "Mail [redacted email] at once"
    assert [token.logprob for token in after] == [token.logprob for token in tokens]


@given(st.lists(st.sampled_from([ADDRESS, "192.0.2.7", "0.5", "202-555-0143", " ", '"', "[", "]"])))
def test_redacting_twice_changes_nothing_more(pieces):
    once = redacted(" ".join(pieces))

    assert redacted(once) == once
    assert not any(secret in once for secret in (ADDRESS, "192.0.2.7", "555"))
