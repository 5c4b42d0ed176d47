"""A check holds back a flagged reply, and never holds up the app."""

import asyncio
import runpy
import socket
import threading
import uuid
from functools import partial

import httpx
import pytest
from openai.types.chat import ChatCompletionMessage

from examples.gated_agent import CALL, CONVERSATION, FALSE_SUCCESS, HAND_OVER, HONEST
from sidecar import sdk
from tests.support.manual import ROOT

WRONG = [*CONVERSATION, {"role": "assistant", "content": FALSE_SUCCESS}]


@pytest.fixture(params=["plain", "async"])
def check(request):
    if request.param == "plain":
        return sdk.check
    return lambda *given, **options: asyncio.run(sdk.check_async(*given, **options))


def test_a_wrong_reply_is_held_back_a_right_one_passes_and_neither_is_stored(check, serve):
    url = serve().url
    objects = [
        CONVERSATION[0],
        ChatCompletionMessage(role="assistant", tool_calls=[CALL]),
        CONVERSATION[2],
        ChatCompletionMessage(role="assistant", content=FALSE_SUCCESS),
    ]

    wrong = check(objects, url=url, timeout=30, session_id=uuid.uuid4(), user_id=7, model=None)
    right = check([*CONVERSATION, {"role": "assistant", "content": HONEST}], url=url, timeout=30)

    assert (bool(wrong), wrong.flagged, wrong.error) == (False, True, None)
    assert ("unsupported_value", "$40") in [(each.code, each.quote) for each in wrong.findings]
    assert (bool(right), right.flagged, right.doubt < wrong.doubt) == (True, False, True)
    assert httpx.get(f"{url}/v1/answers").json()["answers"] == []


def test_a_refusal_lets_the_reply_pass_and_names_the_cause(serve, monkeypatch, caplog):
    check = partial(sdk.check, url=serve(token="right").url, timeout=30)
    assert "401" in check(WRONG).error

    monkeypatch.setenv("SIDECAR_TOKEN", "right")
    results = [check(CONVERSATION), check(WRONG, sevrice="shop"), check(None)]

    assert [(bool(each), each.flagged) for each in results] == [(True, None)] * 3
    assert "there is no reply" in results[0].error
    assert "sevrice" in results[1].error
    assert caplog.text.count("passes unchecked") == 4
    assert not check(WRONG)


def test_a_reply_passes_when_the_sidecar_is_down(check):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = check(WRONG, url=f"http://127.0.0.1:{closed.getsockname()[1]}", timeout=30)

    assert (bool(result), "refused" in result.error) == (True, True)


def test_the_timeout_bounds_the_whole_call_and_not_each_read(check):
    done = threading.Event()

    def trickle(server):
        with server.accept()[0] as connection:
            while not done.wait(0.01):
                connection.send(b"H")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, args=(server,), daemon=True).start()
        result = check(WRONG, url=f"http://127.0.0.1:{server.getsockname()[1]}", timeout=0.2)
        done.set()

    assert (bool(result), result.error) == (True, "no verdict within 0.2 s")


def test_the_example_retries_and_then_hands_over(serve, monkeypatch, capsys):
    monkeypatch.setattr(sdk, "check", partial(sdk.check, url=serve().url, timeout=30))

    runpy.run_path(ROOT / "examples/gated_agent.py", run_name="__main__")

    lines = capsys.readouterr().out.splitlines()
    assert [line[8:] for line in lines if "sent: " in line] == [HONEST, HAND_OVER]
    assert sum("held back" in line for line in lines) == 3
