"""The OTLP captures of real instrumentation libraries, and what must be recovered from them."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "fixtures" / "traces"


@dataclass(frozen=True)
class Body:
    """One OTLP/HTTP request body."""

    signal: str  # "traces" or "logs"
    encoding: str  # "protobuf" or "json"
    data: bytes

    @property
    def route(self):
        return f"/v1/{self.signal}"

    @property
    def headers(self):
        kind = "json" if self.encoding == "json" else "x-protobuf"
        return {"Content-Type": f"application/{kind}"}


@dataclass(frozen=True)
class Capture:
    name: str  # library/scenario
    root: Path = ROOT

    def __str__(self):
        return self.name

    @property
    def files(self):
        """Traces, then logs, each in arrival order."""
        folder = self.root / self.name
        return sorted(folder.glob("traces-*")) + sorted(folder.glob("logs-*"))

    @property
    def bodies(self):
        encodings = {".pb": "protobuf", ".json": "json"}
        return [
            Body(path.name.split("-")[0], encodings[path.suffix], path.read_bytes())
            for path in self.files
        ]

    @property
    def expected(self):
        """The expected answers, oldest first."""
        return self.about["answers"]

    @property
    def about(self):
        return json.loads((self.root / self.name / "expected.json").read_text())

    @property
    def model_requests(self):
        return json.loads((ROOT / self.name / "model-requests.json").read_text())


CAPTURES = [
    Capture(path.parent.relative_to(ROOT).as_posix())
    for path in sorted(ROOT.glob("*/*/expected.json"))
]


def agent_capture(name):
    """One of an agent library. Its `expected` is what the app did, and not only what was traced."""
    return Capture(name, ROOT.with_name("agents"))


AGENT_CAPTURES = [
    agent_capture(path.parent.name) for path in sorted(ROOT.parent.glob("agents/*/expected.json"))
]


def assert_matches(answers, expected):
    """Check answers, as the API returns them and in any order, against `Capture.expected`."""
    assert sorted(a["trace_id"] for a in answers) == sorted(e["trace_id"] for e in expected)
    by_trace = {answer["trace_id"]: answer for answer in answers}
    for wanted in expected:
        _assert_answer(by_trace[wanted["trace_id"]], wanted)


def _assert_answer(answer, wanted):
    where = f"trace {wanted['trace_id']}"
    for key in ("question", "answer", "model", "request_model"):
        assert answer[key] == wanted[key], f"{where}: {key} is {answer[key]!r}"
    for key in ("question", "answer"):
        assert wanted[key] is not None or answer["gaps"][key], f"{where}: no reason for no {key}"
    logprobs = wanted["token_logprobs"] if wanted["has_logprobs"] else None
    assert answer["token_logprobs"] == logprobs, f"{where}: logprobs {answer['token_logprobs']}"

    # The captures list retrievers apart from tools, and a retriever's result is a list.
    retrievers = [tool for tool in answer["tools"] if isinstance(tool["result"], list)]
    scores = [tool["scores"] for tool in retrievers if tool.get("scores")]
    wanted_scores = (
        [pytest.approx(wanted["retrieval_scores"])] if wanted["retrieval_scores"] else []
    )
    assert scores == wanted_scores, f"{where}: retrieval scores {scores}"

    tools = [tool for tool in answer["tools"] if tool not in retrievers]
    assert len(tools) == len(wanted["tools"]), f"{where}: tools {tools}"
    for tool, wanted_tool in zip(tools, wanted["tools"], strict=True):
        for key in ("name", "arguments", "result"):
            assert tool[key] == wanted_tool[key], f"{where}: tool {key} is {tool[key]!r}"
        if wanted_tool["error"] is None:
            assert tool["error"] is None, f"{where}: tool error {tool['error']!r}"
        else:
            assert wanted_tool["error"] in tool["error"], f"{where}: error {tool['error']!r}"
