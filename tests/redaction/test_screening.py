import random
from collections import defaultdict

import msgspec
import pytest

from sidecar.answers.text.redacting import redact_parts
from sidecar.config.privacy import PrivacySettings
from sidecar.redaction.redactor import Redactor
from sidecar.redaction.screening import Screen
from sidecar.traces import read_payload
from tests.support.captures import CAPTURES
from tests.support.otlp import Trace, as_protobuf, text

KEY = "sk-proj-4fT9xQ2LmZ8vB1nK7cR5"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "planted"),
    [({}, KEY.encode()), ({"redact": "email"}, b"ada@example.org")],
)
def test_it_passes_just_the_spans_that_a_redactor_leaves_alone(settings, planted):
    """Each span is also tried with the text between two of its words."""
    patterns, rng, counts = PrivacySettings(**settings).patterns, random.Random(0), defaultdict(int)
    screen = Screen(patterns, planted)
    for capture in CAPTURES:
        for body in capture.bodies:
            for part in filter(lambda p: p.relevant, read_payload(body.data, body.signal).parts):
                for each in (part, with_text(part, planted, rng), part):
                    untouched = Redactor(patterns).whole(each) == each
                    assert screen.passes(each) == untouched
                    counts[untouched] += 1
    assert min(counts.values()) > 100


def with_text(part, planted, rng):
    pieces = msgspec.json.encode(part).split(b" ")
    if len(pieces) > 1:
        pieces.insert(rng.randrange(1, len(pieces)), planted)
    return msgspec.json.decode(b" ".join(pieces), type=type(part))


def test_what_is_clean_under_one_setting_is_searched_again_under_another():
    trace = Trace()
    trace.chat([text("user", "Write to ada@example.org")], "Done.")
    body = as_protobuf(trace.spans)

    def matches(**settings):
        return redact_parts(read_payload(body).parts, PrivacySettings(**settings)).matches

    assert [matches(), matches(redact="email"), matches(redact_patterns={"n": "ada"})] == [0, 1, 1]
