"""A strict OpenAI-compatible server on loopback, whose replies and faults a test scripts.

It runs no model. tests/providers/server/test_real_server.py tries a real one.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

_FIELDS = {
    *("model", "messages", "tools", "response_format", "stop", "n", "seed", "temperature"),
    *("top_p", "logprobs", "top_logprobs", "max_tokens", "max_completion_tokens", "top_k"),
    *("min_p", "tool_choice", "reasoning_effort"),
}
_NAME = re.compile(r"[\w-]{1,64}")
OPENINGS = (
    *("Please", "Kindly", "Now", "Quickly", "Well", "So", "Hello", "Hi", "Hey", "Listen", "Again"),
    *("Okay", "Today", "Also", "Right", "Look", "Friend", "Colleague", "Assistant", "Next"),
)


@dataclass
class Says:
    """One choice. `top` gives, for each token, the logprobs of its alternatives."""

    text: str | None = None
    calls: list[tuple[str, dict]] = field(default_factory=list)
    logprob: float = -0.5
    top: list[tuple[str, dict[str, float]]] | None = None
    finish: str = "stop"


class HttpError(Exception):
    """Raise it from a script to answer with an error."""

    def __init__(self, status, message="", headers=None, **fields):
        self.status, self.headers = status, headers or {}
        self.body = {"error": {"message": message, **fields}}


def last_text(body):
    return body["messages"][-1]["content"]


def purpose(body):
    """What the sidecar wants of a request: list, single, judge, weigh, review, vote or sample."""
    system = body["messages"][0]["content"] or ""
    kinds = {"Paraphrase the": "list", "Reword the": "single", "You check entailment": "judge"}
    for start, kind in kinds.items():
        if system.startswith(start):
            return kind
    if "top_logprobs" in body:
        return "weigh"
    if system.startswith("You review"):
        return "review"
    return "vote" if body.get("temperature") == 0 else "sample"


def paraphrases_of(body):
    question = last_text(body).removeprefix("Message: ")
    return "\n".join(f"{n}. {word}, {question}" for n, word in enumerate(OPENINGS, 1))


def texts_judged(body):
    return re.search(r"Text A: (.*)\n\nText B: (.*)\n\n", last_text(body), re.DOTALL).groups()


def in_turn(*replies):
    """A script that gives these replies, round and round."""
    cycle = itertools.cycle(replies)
    return lambda body: next(cycle)


class LoopbackServer:
    """Gives each POST to `answer(path, headers, body)`."""

    def __init__(self):
        self.closing = threading.Event()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.address = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def hang(self, body=None):
        self.closing.wait()

    def close(self):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()


class ModelServer(LoopbackServer):
    """`scripts` maps each purpose to a function from the request's body to a text or a `Says`."""

    def __init__(self):
        self.scripts = {
            "list": paraphrases_of,
            "single": in_turn(""),
            "judge": in_turn("Yes"),
            "weigh": in_turn("Hard to say."),
            "review": in_turn('{"p_wrong": 0.1}'),
            "vote": in_turn("Hello."),
            "sample": in_turn("Hello."),
        }
        self.before = lambda body: None  # May raise `HttpError`, or block.
        self.ignored = set()  # Fields that have no effect.
        self.response_id = None  # The same for every response, when set.
        self.raw = None  # Sent in place of any completion, when set.
        self.requests, self.headers, self.violations = [], [], []
        self.tokens = self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        super().__init__()
        self.url = f"{self.address}/v1"

    def backend(self, **settings):
        return {"kind": "openai", "base_url": self.url} | settings

    def asked(self, kind):
        return [body for body in self.requests if purpose(body) == kind]

    def refuse(self, name, message=None, status=400):
        earlier = self.before

        def before(body):
            earlier(body)
            if name in body:
                raise HttpError(status, message or f"Unsupported parameter: '{name}'.")

        self.before = before

    def answer(self, path, headers, body):
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if path != "/v1/chat/completions":
                raise HttpError(404, "no such route")
            if violation := violation_in(body):
                self.violations.append(violation)
                raise HttpError(400, violation)
            self.before(body)
            with self._lock:
                return self.raw or json.dumps(self._completion(body)).encode()
        finally:
            with self._lock:
                self.in_flight -= 1

    def _completion(self, sent):
        body = {name: value for name, value in sent.items() if name not in self.ignored}
        said = [self.scripts[purpose(sent)](sent) for _ in range(body.get("n", 1))]
        said = [Says(each) if isinstance(each, str) else each for each in said]
        prompt = len(json.dumps([body["messages"], body.get("tools")])) // 4
        written = sum(len((each.text or "").split()) + 10 * len(each.calls) for each in said)
        self.tokens += prompt + written
        return {
            "id": self.response_id or f"chatcmpl-{self.tokens}",
            "choices": [_choice(each, body.get("logprobs")) for each in said],
            "usage": {"prompt_tokens": prompt, "completion_tokens": written},
        }


def violation_in(body):
    """What a strict server would refuse, or None."""
    if unknown := body.keys() - _FIELDS:
        return f"unknown fields {unknown}"
    if "top_logprobs" in body and not body.get("logprobs"):
        return "top_logprobs needs logprobs"
    if body.get("temperature") == 0 and body.get("n", 1) > 1:
        return "greedy requests give one choice"
    if body.get("tools") == [] or not body.get("model") or not body.get("messages"):
        return "an empty model, messages or tools"
    for tool in body.get("tools", ()):
        function = tool["function"]
        if not _NAME.fullmatch(function["name"]) or function["parameters"]["type"] != "object":
            return f"a malformed tool: {tool}"
    return _violation_in_messages(body["messages"])


def _violation_in_messages(messages):
    unanswered = set()
    for message in messages:
        calls = message.get("tool_calls", ())
        if not isinstance(message["content"], str) and not calls:
            return "content must be text"
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                return "a tool message answers no call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return "a call has no result"
        for call in calls:
            if not (call["id"] and isinstance(call["function"]["arguments"], str)):
                return f"a malformed call: {call}"
            unanswered.add(call["id"])
    return "a call has no result" if unanswered else None


def _choice(says, with_logprobs):
    message = {"role": "assistant", "content": says.text}
    if says.calls:
        message["tool_calls"] = [
            {"id": "c", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
            for n, a in says.calls
        ]
    positions = [
        {"token": token, "logprob": says.logprob, "top_logprobs": []}
        for token in re.findall(r"\s*\S+", says.text or "")
    ]
    if says.top:
        positions = [
            {
                "token": token,
                "logprob": top[token],
                "top_logprobs": [{"token": t, "logprob": p} for t, p in top.items()],
            }
            for token, top in says.top
        ]
    logprobs = {"content": positions} if with_logprobs else None
    return {"message": message, "finish_reason": says.finish, "logprobs": logprobs}


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that has timed out is gone before its reply."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, headers, data = 200, {}, self.server.owner.answer(self.path, self.headers, body)
        except HttpError as error:
            status, headers, data = error.status, error.headers, json.dumps(error.body).encode()
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (own | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def model_server():
    server = ModelServer()
    yield server
    server.close()
    assert not server.violations
