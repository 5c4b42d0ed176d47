import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.config.privacy import PrivacySettings
from sidecar.domain.chat import Token
from sidecar.domain.turn import ToolUse, Turn
from sidecar.parsing.literals import parse_value
from sidecar.redaction.redactor import Redactor

HIDDEN = "[redacted secret]"
RANDOM = "q7Zk2mPw9XbT4vRc8LdY3nHs6JfG1aEu5oWi"
# Joined here, so that scanners do not take this file for a leak.
KEYS = [
    *(
        prefix + RANDOM
        for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_")
    ),
    *(prefix + RANDOM for prefix in ("github_pat_", "glpat-", "xoxb-", "AIza", "ya29.", "npm_")),
    "AKIA" + RANDOM[:16].upper(),
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    f"Bearer {RANDOM}",
    "Basic YWRhOmh1bnRlcjIyMg==",
    "Basic dXNlcjpwYXNz",
    f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM}==\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN PRIVATE KEY-----\n{RANDOM}\n{RANDOM}",
]


def redacted(value):
    return Redactor(PrivacySettings().patterns).whole(value)


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_known_by_its_form(key):
    for around in ("{}", "It is {}.", "({})", "密钥{}密钥", "a\\n{}", "/v1/{}?a=1"):
        assert redacted(around.format(key)) == around.format(HIDDEN)


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("GET /\nAuthorization: {}\nHost: a", "Token abc"),
        ("authorization: {}", 'Digest username="ada", response="6629fa"'),
        ("curl -H 'X-Api-Key: {}' a.example", "letmein99"),
        ("curl -s -u ada:{} a.example", "hunter"),
        ("Cookie: {}\nHost: a", "sid=abc; theme=dark"),
        ("postgresql://ada:{}@db.example/shop", "p@ss"),
        ("https:\\/\\/ada:{}@a.example", "hunter"),
        ("git clone https://{}@git.example/a", RANDOM),
        ("https://a.example/?q=1&access_token={}&page=2", "abc"),
        ("https://a.example/?key={}", RANDOM),
        ("https://a.example/f?X-Amz-Signature={}", RANDOM),
        ("https://hooks.slack.com/services/{}", f"T01/B02/{RANDOM}"),
        ("export DB_PASSWORD={} && run", "hunter"),
        ("Server=db;Pwd={};Port=1", "hunter222"),
        ("login --password {} --verbose", "hunter"),
        ("client = Shop(api_key='{}')", "two words"),
        ("user: ada\npassword: {}\nport: 1", "correcthorse"),
        ("**Password:** {}", "hunter2"),
        ("<login><password>{}</password></login>", "hunter"),
        ("My password is {}, I think.", "hunter2"),
        ('Change my password to "{}".', "swordfish"),
        ("Incorrect API key provided: {}.", "abc123xyz"),
        ("{{'Authorization': '{}', 'stripe_key'", "letmein"),
        ("Use the API key {} for it", "a1b2c3d4e5"),
        ('{{"query": "a", "client_secret": "{}', "it was cu"),
        ('[{{"name": "X-Api-Key", "value": "{}"}}, ', "abc"),
    ],
)
def test_a_value_is_known_by_the_name_before_it(around, secret):
    assert redacted(around.format(secret)) == around.format(HIDDEN)


NAMED = [
    lambda v: {"api_key": v, "city": "Oslo"},
    lambda v: {"user": {"newPassword": v}},
    lambda v: {"headers": {"Authorization": v, "Accept": "*/*"}},
    lambda v: {"headers": {"Set-Cookie": [v]}},
    lambda v: {"headers": [["x-auth-token", v], ["accept", "*/*"]]},
    lambda v: [{"name": "AWS_SECRET_ACCESS_KEY", "value": v}],
    lambda v: {"credentials": {"username": "ada1815x", "code": v}},
    lambda v: {"cookies": [{"name": "sid", "value": v, "domain": "shop1.example"}]},
    lambda v: {"token": v, "max_tokens": 100_000},
    lambda v: {"APIKEY": v},
]


@pytest.mark.slow
@given(st.sampled_from(NAMED), st.from_regex(r"[a-z]{4}[0-9][!#-&(-~]{4,20}", fullmatch=True))
def test_a_named_value_goes_at_any_depth_of_json_and_the_rest_stays(shape, secret):
    before, after = shape(secret), shape(HIDDEN)
    for _ in range(3):
        assert redacted(before) == after
        assert redacted(after) == after
        before, after = ({"body": json.dumps(each)} for each in (before, after))


@pytest.mark.parametrize("shape", NAMED)
def test_a_python_repr_still_reads_as_its_value(shape):
    assert parse_value(redacted(repr(shape("hunter222")))) == shape(HIDDEN)


def test_a_result_keeps_its_wrapping_and_its_form():
    failed = {"content": [{"type": "text", "text": f"bad key {KEYS[0]}"}], "isError": True}
    expected = {"content": [{"type": "text", "text": f"bad key {HIDDEN}"}], "isError": True}

    assert json.loads(redacted(json.dumps(failed))) == expected
    assert ast.literal_eval(redacted(repr(failed))) == expected
    assert parse_value(redacted(repr({"password": 123456}))) == {"password": HIDDEN}


@pytest.mark.parametrize(
    "value",
    [
        {
            "max_tokens": 200_000,
            "total_tokens": "123456789",
            "token_count": 12345,
            "tokens": ["a1"],
        },
        {"next_page_token": RANDOM, "NextToken": RANDOM, "idempotency_key": RANDOM, "key": RANDOM},
        {"order_id": RANDOM, "session_id": RANDOM, "public_key": RANDOM, "commit": "9fceb02d" * 5},
        {"token": "USDC", "top": [{"token": "Hello", "logprob": -0.1}], "eos_token": "<|end_1|>"},
        {"probabilities": {"password": 0.7, "billing": 0.3}, "counts": {"reset_password": 15230}},
        {"has_password": True, "password": "", "api_key": None, "secret": "********"},
        {"authorization": "approved", "prior_authorization": "PA-2039177", "cookie": "oat raisin"},
        {"boarding_pass": "BP1234567", "pwd": "/home/ada1/src", "author": "Ada Lovelace 1815"},
        {"properties": {"password": {"type": "string", "description": "At least 8 letters."}}},
        {"required": ["password", "username2x"], "headers": {"Authorization": "Bearer $TOKEN"}},
        "To reset your password: click the link. Your password is case-sensitive.",
        "We sent the password to ada@example.org. Password: incorrect",
        "Forgot your password: https://shop.example/reset?step=2",
        'password = input("Password: ")\nclient = Shop(api_key=api_key, token=os.environ["T"])',
        "def login(password: str, token: Token | None = None): ...",
        "The key is 12345678, the secret is butter, and each token is 4 characters.",
        "See task-2024-review-of-the-board, sk-learn-style-estimators and hf_hub_download_files",
        "A secret 19th-century garden, whose secret is 24-hour care. Authorization: pending",
        "The bearer responsibilities of a basic subscription",
        "https://shop.example:8443/a?mail=ada@example.org&key=price and ssh://git@git.example/a",
        "| Password | Email |\n<label for='password'>Password:</label><input name='password'>",
    ],
)
def test_what_is_no_credential_stays_whole(value):
    for form in (value, json.dumps(value), repr(value)):
        assert redacted(form) == form


def test_a_credential_also_goes_where_the_turn_repeats_it_without_its_name():
    call = ToolUse("login", {"password": "tr0ub4dor"}, "Welcome, tr0ub4dor")
    tokens = tuple(Token(-0.1, text) for text in ("With tr0", "ub4", "dor."))
    turn = Turn(id="a", service="s", question="Try tr0ub4dor", tools=(call,), tokens=tokens)

    after = redacted(turn)

    assert (after.question, after.tools[0].result) == (f"Try {HIDDEN}", f"Welcome, {HIDDEN}")
    assert "".join(token.text for token in after.tokens) == f"With {HIDDEN}."


def test_a_key_that_only_the_tokens_spell_is_found():
    tokens = tuple(Token(-0.1, KEYS[0][n : n + 3]) for n in range(0, len(KEYS[0]), 3))

    after = redacted(Turn(id="a", service="s", tokens=tokens))

    assert "".join(token.text for token in after.tokens) == HIDDEN


def test_layers_of_deeply_nested_json_are_still_redacted():
    value = "password=hunter222"
    for _ in range(6):
        value = '{"a":' * 90 + json.dumps(value) + "}" * 90

    assert "hunter" not in redacted(value)
