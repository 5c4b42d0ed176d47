import json

import pytest

from sidecar.domain.chat import ChatRequest
from sidecar.evidence.replay import first_call
from sidecar.providers.server.api import ApiRequest
from sidecar.providers.server.openai_chat import request_body
from tests.support.captures import CAPTURES
from tests.support.model_server import violation_in
from tests.support.turns import turns_in


def value_of(text):
    try:
        value = json.loads(text)
    except ValueError:
        return text
    # pydantic-ai traces a tool's error without the wrapper that it sends.
    return value["error"] if isinstance(value, dict) and value.keys() == {"error"} else value


def text_of(content):
    if isinstance(content, list):
        return "".join(part["text"] for part in content)
    return content or ""


def outline(body):
    """The messages, without ids or spacing: no library keeps all of those."""
    return [
        (
            message["role"].replace("developer", "system"),
            value_of(text_of(message.get("content"))),
            [
                (call["function"]["name"], value_of(call["function"]["arguments"]))
                for call in message.get("tool_calls") or ()
            ],
        )
        for message in body["messages"]
    ]


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_what_is_sent_again_is_valid_and_is_what_the_app_sent(capture):
    sent = [each["body"] for each in capture.model_requests if "/chat/completions" in each["path"]]
    turns = turns_in(capture.bodies)
    assert turns
    for turn in turns:
        assert turn.request or turn.gaps["request"]
        for request in (turn.request, first_call(turn)):
            if isinstance(request, ChatRequest):
                body = request_body(ApiRequest(request, 1))
                assert violation_in(body | {"model": "m"}) is None
                assert not sent or outline(body) in map(outline, sent)
