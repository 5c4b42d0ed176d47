"""A stand-in for Langfuse on loopback, and captures as the rows that a platform would hold.

`make test-platforms` holds the stand-in and these rows against Langfuse's own client.
"""

import base64
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.domain.errors import SidecarError
from sidecar.traces.conventions import PREFIXES
from sidecar.traces.otlp import protobuf
from sidecar.traces.otlp.items import Span

KEYS = {"public_key": "pk-lf-1", "secret_key": "sk-lf-s3cret"}
OBSERVATIONS, SCORES = "/api/public/v2/observations", "/api/public/v3/scores"
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
FALSE_SUCCESS = "Your refund of $40 was sent."


def run_import(*arguments, **options):
    """The exit status, and all that it said."""
    result = CliRunner().invoke(app, ["import", *map(str, arguments)], **options)
    if isinstance(result.exception, SidecarError):
        return 1, f"{result.output}error: {result.exception}"
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return result.exit_code, result.output


def ago(**span):
    return datetime.now(UTC) - timedelta(**span)


def spans_of(capture):
    bodies = (protobuf.decode(body.data, PREFIXES, logs_first=False) for body in capture.bodies)
    return [item for items in bodies for item in items if isinstance(item, Span)]


def _time(nanoseconds):
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat()


def langfuse_rows(capture):
    def row(span):
        def get(key):
            return span.attributes.get(f"langfuse.observation.{key}")

        return {
            "id": span.link.id,
            "traceId": span.link.trace_id,
            "projectId": "p1",
            "parentObservationId": span.link.parent_id,
            "type": get("type").upper(),
            "name": span.name,
            "startTime": _time(span.link.start),
            "endTime": _time(span.link.end),
            "input": get("input"),
            "output": get("output"),
            "model": get("model.name"),
            "level": get("level") or "DEFAULT",
            "statusMessage": get("status_message"),
            "modelParameters": json.loads(get("model.parameters") or "null"),
            "usageDetails": {"input": 10, "output": 5},
            "environment": "default",
            "metadata": {"resourceAttributes": {"service.name": "clinic"}},
        }

    return list(map(row, spans_of(capture)))


def langfuse_rows_of_other_library(capture, flat=False):
    """Langfuse takes a span's text as its input and output, and keeps the rest as metadata."""
    taken = ("input.value", "output.value", "mlflow.spanInputs", "mlflow.spanOutputs")
    dropped = (*taken, "llm.input_messages", "llm.output_messages")

    def row(span):
        get = span.attributes.get
        given, output = get(taken[0]) or get(taken[2]), get(taken[1]) or get(taken[3])
        events = [each for each in span.events if each.name.startswith("gen_ai.")]
        said = [{"role": each.name.split(".")[1], **each.attributes} for each in events]
        if said and said[-1]["role"] == "choice":
            given, output = json.dumps(said[:-1]), json.dumps(span.events[-1].attributes)
        attributes = {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in span.attributes.items()
            if not key.startswith(dropped)
        }
        metadata = {
            "attributes": attributes,
            "resourceAttributes": {"service.name": "clinic"},
            "scope": {"name": span.library},
        }
        if flat:
            metadata = {f"{a}.{b}": v for a, fields in metadata.items() for b, v in fields.items()}
        is_call = get("openinference.span.kind") == "LLM" or get("gen_ai.operation.name") == "chat"
        return {
            "id": span.link.id,
            "traceId": span.link.trace_id,
            "parentObservationId": span.link.parent_id,
            "type": "GENERATION" if is_call else "SPAN",
            "name": span.name,
            "startTime": _time(span.link.start),
            "endTime": _time(span.link.end),
            "input": given,
            "output": output,
            "level": "DEFAULT" if span.status_error is None else "ERROR",
            "statusMessage": span.status_error,
            "metadata": metadata,
        }

    return list(map(row, spans_of(capture)))


def phoenix_rows(capture):
    return [
        {
            "name": span.name,
            "context": {"trace_id": span.link.trace_id, "span_id": span.link.id},
            "parent_id": span.link.parent_id,
            "span_kind": span.attributes.pop("openinference.span.kind", "UNKNOWN"),
            "start_time": _time(span.link.start),
            "end_time": _time(span.link.end),
            "status_code": "OK" if span.status_error is None else "ERROR",
            "status_message": span.status_error or "",
            "attributes": span.attributes,
            "events": [],
        }
        for span in spans_of(capture)
    ]


def refund_rows(trace_id, time, reply=FALSE_SUCCESS, minutes=0, **fields):
    """A root, a call that asks for a refund which fails, and `minutes` later the reply."""
    asked = [{"role": "user", "content": "Refund order 7."}]
    call = {"role": "assistant", "tool_calls": [CALL]}
    failed = {"role": "tool", "tool_call_id": "c1", "content": "Error: timed out"}

    def row(name, start, end, given=None, output=None):
        return {
            "id": f"{trace_id}-{name}",
            "traceId": trace_id,
            "projectId": "p1",
            "parentObservationId": f"{trace_id}-root" if given else None,
            "type": "GENERATION" if given else "SPAN",
            "name": name,
            "model": "gpt-5",
            "startTime": (time + timedelta(seconds=start)).isoformat(),
            "endTime": (time + timedelta(seconds=end)).isoformat(),
            "input": given and json.dumps(given),
            "output": output and json.dumps(output),
        } | fields

    late, said = 60 * minutes, {"role": "assistant", "content": reply}
    return [
        row("root", 0, late + 5),
        row("ask", 1, 2, asked, call),
        row("reply", late + 3, late + 4, [*asked, call, failed], said),
    ]


def score_row(trace_id, name, value, time, source="ANNOTATION", **fields):
    kinds = {bool: "BOOLEAN", str: "CATEGORICAL"}
    return {
        "id": f"{trace_id}-{name}",
        "projectId": "p1",
        "name": name,
        "value": value,
        "dataType": kinds.get(type(value), "NUMERIC"),
        "source": source,
        "environment": "default",
        "subject": {"kind": "trace", "id": trace_id},
        **dict.fromkeys(("timestamp", "createdAt", "updatedAt"), time.isoformat()),
    } | fields


class StandIn(ThreadingHTTPServer):
    """`interrupt(method, path, query, body)` may give a status, body and headers instead."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.interrupt = lambda *_: None
        self.requests = []

    def reply(self, method, path, query, body, headers):
        return 200, b"", {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self.shutdown()
        self.server_close()


class LangfuseStandIn(StandIn):
    """Lists the newest first, in short pages, of which the first is always empty."""

    def __init__(self):
        super().__init__()
        self.settings = KEYS | {"url": self.url}
        self.observations, self.scores = [], []
        self.written = {}  # By id and timestamp, as Langfuse tells scores apart.

    def reply(self, method, path, query, body, headers):
        expected = base64.b64encode(":".join(KEYS.values()).encode()).decode()
        if headers["Authorization"] != f"Basic {expected}":
            return 401, {"message": "Invalid credentials"}, {}
        if path == OBSERVATIONS:
            return self._page(self.observations, "startTime", "StartTime", query)
        if path == SCORES:
            return self._page(self.scores, "timestamp", "Timestamp", query)
        if method == "DELETE":
            self.written = {k: v for k, v in self.written.items() if not path.endswith(k[0])}
            return 202, {}, {}
        if path != "/api/public/scores":
            return 404, {}, {}
        for score in body if isinstance(body, list) else [body]:
            self.written[score["id"], score["timestamp"]] = score
        return 202, {"message": "Accepted"}, {}

    def _page(self, rows, key, bound, query):
        def time(row):
            return datetime.fromisoformat(row[key])

        start, end = (datetime.fromisoformat(query[f"{side}{bound}"]) for side in ("from", "to"))
        rows = sorted((row for row in rows if start <= time(row) < end), key=time, reverse=True)
        page = int(query.get("cursor", 0))
        more = {"cursor": str(page + 1)} if 4 * page < len(rows) else {}
        return 200, {"data": rows[4 * page - 4 : 4 * page], "meta": {"limit": 4} | more}, {}


class _Handler(BaseHTTPRequestHandler):
    def _handle(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        if body and "json" in self.headers["Content-Type"]:
            body = json.loads(body)
        request = self.command, url.path, dict(parse_qsl(url.query)), body
        self.server.requests.append(request)
        server = self.server
        status, content, headers = server.interrupt(*request) or server.reply(
            *request, self.headers
        )
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = _handle  # noqa: N815

    def log_message(self, *_args):
        pass


@pytest.fixture
def langfuse(monkeypatch):
    """With the variables that Langfuse's own client reads."""
    with LangfuseStandIn() as server:
        monkeypatch.setenv("LANGFUSE_BASE_URL", server.url)
        for name, key in KEYS.items():
            monkeypatch.setenv(f"LANGFUSE_{name.upper()}", key)
        yield server
