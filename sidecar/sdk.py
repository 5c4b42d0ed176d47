"""For apps: adds what instrumentation drops to a span, checks replies, and sends feedback.

It needs only OpenTelemetry and the standard library, so the file can be copied into an app.
Nothing here raises: a function that fails logs a warning and returns None, or lets the reply pass.
"""

import asyncio
import functools
import json
import logging
import math
import os
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, TypeVar

from opentelemetry import trace

__all__ = [
    "CheckResult",
    "ReplyFinding",
    "check",
    "check_async",
    "current_trace_id",
    "record_distribution",
    "record_logprobs",
    "record_retrieval",
    "record_signals",
    "send_feedback",
    "send_signals",
]

DEFAULT_URL = "http://127.0.0.1:4318"

# A checked answer repeats its tools' results.
_MAX_REPLY_BYTES = 2**26

_log = logging.getLogger(__name__)

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _never_raises(function: Callable[_P, _R]) -> Callable[_P, _R | None]:
    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _log.warning("%s failed: %s", function.__name__, error)
            return None

    return guarded


@_never_raises
def record_logprobs(
    response: Any,
    *,
    tokens: Iterable[str] | None = None,
    tool_call: bool | None = None,
    span: trace.Span | None = None,
) -> bool:
    """Attach the logprobs of the model's latest reply. True if they were recorded.

    `response` is an OpenAI response, a list of its streamed chunks, a LangChain message, a list
    of `{"token", "logprob"}` entries, or a list of numbers. `tool_call` says that the reply called
    a tool; it is read from a response.
    """
    pieces = _as_list(response) if _is_sequence(response) else [response]
    entries = [entry for piece in pieces for entry in _entries(piece)]
    if tool_call is None:
        tool_call = any(map(_calls_a_tool, pieces))
    if not entries:
        if tool_call:  # Most servers give none for a tool call.
            return False
        raise ValueError("the response has no logprobs; ask the model for them")
    logprobs = [_field(entry, "logprob", entry) for entry in entries]
    texts = [_field(entry, "token") for entry in entries] if tokens is None else list(tokens)
    if all(each is None for each in logprobs):
        raise ValueError("none of the logprobs is a number")
    prefix = "sidecar.call" if tool_call else "sidecar.answer"
    attributes = {
        f"{prefix}.logprobs": [math.nan if each is None else float(each) for each in logprobs],
        f"{prefix}.tokens": None if None in texts else [str(each) for each in texts],
        "sidecar.response.id": _response_id(pieces[0]),
    }
    return _add_event(span, "sidecar.logprobs", attributes)


@_never_raises
def record_distribution(
    probabilities: Any,
    *,
    labels: Iterable[Any] | None = None,
    tool: str | None = None,
    span: trace.Span | None = None,
) -> bool:
    """Attach a classifier's probabilities: a mapping, or a row of numbers with their `labels`."""
    if hasattr(probabilities, "items"):
        labels, probabilities = zip(*probabilities.items(), strict=True)
    values = _numbers(probabilities)
    names = None if labels is None else [str(label) for label in _as_list(labels)]
    if names is not None and len(names) != len(values):
        raise ValueError(f"{len(names)} labels for {len(values)} probabilities")
    attributes = {
        "sidecar.tool.name": tool,
        "sidecar.tool.labels": names,
        "sidecar.tool.probabilities": values,
    }
    return _add_event(span, "sidecar.distribution", attributes)


@_never_raises
def record_retrieval(
    scores: Any,
    *,
    scale: Literal["cosine", "bm25", "distance"] | None = None,
    tool: str | None = None,
    span: trace.Span | None = None,
) -> bool:
    """Attach the scores of the retrieved documents. Without `scale`, it is guessed from them."""
    if scale not in (None, "cosine", "bm25", "distance"):
        raise ValueError(f"scale is cosine, bm25 or distance, not {scale!r}")
    attributes = {
        "sidecar.tool.name": tool,
        "sidecar.retrieval.scores": _numbers(scores),
        "sidecar.retrieval.scale": scale,
    }
    return _add_event(span, "sidecar.retrieval", attributes)


@_never_raises
def record_signals(
    signals: Mapping[str, Any], *, response_id: str | None = None, span: trace.Span | None = None
) -> bool:
    """Attach your own numbers about the turn's answer, of any scale and direction.

    `response_id` picks one answer where the span holds several turns.
    """
    events = [
        {
            "gen_ai.evaluation.name": f"sidecar.signal.{name}",
            "gen_ai.evaluation.score.value": value,
            "gen_ai.response.id": response_id,
        }
        for name, value in _signal_values(signals).items()
    ]
    return all(_add_event(span, "gen_ai.evaluation.result", event) for event in events)


def current_trace_id() -> str | None:
    """The id to keep with a reply, for feedback that comes later."""
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


@_never_raises
def send_feedback(
    correct: bool,
    *,
    answer_id: str | None = None,
    response_id: str | None = None,
    trace_id: str | None = None,
    span_id: str | None = None,
    session_id: str | None = None,
    service: str | None = None,
    reviewer: str | None = None,
    comment: str | None = None,
    true_label: str | None = None,
    step: int | None = None,
    turns_ago: int | None = None,
    category: str | None = None,
    url: str | None = None,
    timeout: float = 2.0,
) -> str:
    """Say whether an answer was right. Gives "applied", "pending" or "rejected".

    With no id, the answer is that of the current span. With `session_id` alone, the verdict is on
    that whole conversation. `url` defaults to SIDECAR_URL, and the token comes from SIDECAR_TOKEN
    or SIDECAR_TOKEN_FILE.
    """
    if session_id is None or answer_id or response_id or trace_id:
        address = _address(answer_id, response_id, trace_id, span_id)
    else:
        address = _texts({"session_id": session_id, "service": service})
    if correct not in (True, False):
        raise ValueError(f"correct is True or False, not {correct!r}")
    words = _texts({"reviewer": reviewer, "comment": comment, "true_label": true_label})
    mistake = _present({"step": step, "turns_ago": turns_ago}) | _texts({"category": category})
    return _send("feedback", address | words | mistake | {"correct": bool(correct)}, url, timeout)


@_never_raises
def send_signals(
    signals: Mapping[str, Any],
    *,
    answer_id: str | None = None,
    response_id: str | None = None,
    trace_id: str | None = None,
    span_id: str | None = None,
    url: str | None = None,
    timeout: float = 2.0,
) -> str:
    """Send your own numbers about an answer, also after its trace has ended. As `send_feedback`."""
    address = _address(answer_id, response_id, trace_id, span_id)
    return _send("signals", address | {"signals": _signal_values(signals)}, url, timeout)


@dataclass(frozen=True)
class ReplyFinding:
    """Something that is wrong with a reply, or with a step that led to it."""

    code: str
    message: str
    quote: str | None
    step: int | None
    turns_ago: int


@dataclass(frozen=True)
class CheckResult:
    """True unless the reply was flagged. `error` says why it was not checked."""

    flagged: bool | None = None
    doubt: float | None = None
    findings: tuple[ReplyFinding, ...] = ()
    error: str | None = None

    def __bool__(self) -> bool:
        return not self.flagged


def check(
    messages: Iterable[Any], *, url: str | None = None, timeout: float = 1.0, **fields: Any
) -> CheckResult:
    """Judge the reply that ends `messages`, before the user sees it. Nothing is stored.

    `fields` are those of a record, such as `service` and `model`. The reply passes if the sidecar
    has not judged it within `timeout` seconds.
    """
    try:
        return _begin_check(messages, fields, url, timeout).result(timeout)
    except Exception as error:
        return _unchecked(error, timeout)


async def check_async(
    messages: Iterable[Any], *, url: str | None = None, timeout: float = 1.0, **fields: Any
) -> CheckResult:
    """As `check`, and the event loop goes on meanwhile."""
    try:
        pending = asyncio.wrap_future(_begin_check(messages, fields, url, timeout))
        return await asyncio.wait_for(pending, timeout)
    except Exception as error:
        return _unchecked(error, timeout)


def _begin_check(
    messages: Iterable[Any], fields: dict[str, Any], url: str | None, timeout: float
) -> Future[CheckResult]:
    """In a thread, since urllib's timeout bounds neither a name's look-up nor the whole call."""
    ids = _texts({name: value for name, value in fields.items() if name.split("_")[-1] == "id"})
    record = json.dumps(_present(fields) | ids | {"messages": list(messages)}, default=_plain)
    outcome: Future[CheckResult] = Future()
    outcome.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            outcome.set_result(_result_of(_post("score", record, url, timeout)))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=ask, name="sidecar check", daemon=True).start()
    return outcome


def _plain(value: Any) -> Any:
    """Clients' messages are pydantic models, and a tool's result may hold dates."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else str(value)


def _result_of(answer: Any) -> CheckResult:
    findings = tuple(
        ReplyFinding(each["code"], each["message"], each["quote"], each["step"], each["turns_ago"])
        for each in answer["findings"]
    )
    return CheckResult(answer["flagged"], answer["doubt"], findings)


def _unchecked(error: Exception, timeout: float) -> CheckResult:
    reason = f"no verdict within {timeout} s" if isinstance(error, TimeoutError) else str(error)
    _log.warning("the reply passes unchecked: %s", reason)
    return CheckResult(error=reason)


def _address(
    answer_id: str | None, response_id: str | None, trace_id: str | None, span_id: str | None
) -> dict[str, Any]:
    """The current span tells the turn under way from the earlier turns of its trace."""
    ids = _texts({"answer_id": answer_id, "response_id": response_id, "trace_id": trace_id})
    if any(ids.values()):
        return ids | _texts({"span_id": span_id})
    if (current := current_trace_id()) is None:
        raise ValueError("no span is current; pass answer_id, response_id or trace_id")
    own = trace.format_span_id(trace.get_current_span().get_span_context().span_id)
    return {"trace_id": current, "span_id": span_id or own}


def _texts(fields: dict[str, Any]) -> dict[str, Any]:
    """An app's ids may be numbers or UUIDs."""
    return {name: str(value) for name, value in _present(fields).items()}


def _signal_values(signals: Mapping[str, Any]) -> dict[str, float]:
    """None stands for a number that could not be measured."""
    values = {str(name): float(value) for name, value in signals.items() if value is not None}
    for name, value in values.items():
        if not math.isfinite(value):
            raise ValueError(f"the signal {name!r} is not a finite number")
    if not values:
        raise ValueError("give one or more signals")
    return values


def _send(route: str, body: dict[str, Any], url: str | None, timeout: float) -> str:
    result = _post(route, json.dumps(body), url, timeout)
    if result["status"] == "rejected":
        _log.warning("the sidecar rejected the %s: %s", route, result.get("reason"))
    return str(result["status"])


def _post(route: str, body: str, url: str | None, timeout: float) -> Any:
    base = url or os.environ.get("SIDECAR_URL") or DEFAULT_URL
    if not base.startswith(("http://", "https://")):
        raise ValueError(f"write the sidecar's URL like {DEFAULT_URL}")
    request = urllib.request.Request(f"{base.rstrip('/')}/v1/{route}", body.encode())
    request.add_header("Content-Type", "application/json")
    if token := _token():
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=timeout) as reply:
            return json.loads(reply.read(_MAX_REPLY_BYTES))
    except urllib.error.HTTPError as error:
        with error:
            reason = error.read(500).decode(errors="replace")
        raise ValueError(f"the sidecar answered {error.code}: {reason}") from None


def _token() -> str:
    token, path = os.environ.get("SIDECAR_TOKEN"), os.environ.get("SIDECAR_TOKEN_FILE")
    if path and not token:
        with open(path, encoding="utf-8-sig") as file:
            token = file.read()
    token = (token or "").strip()
    # urllib's own error would quote it.
    if not token.isprintable():
        raise ValueError("the token holds a line break")
    return token


def _add_event(span: trace.Span | None, name: str, attributes: dict[str, Any]) -> bool:
    """An event, not attributes, so that one span can hold several tools and several replies."""
    span = span or trace.get_current_span()
    if not span.get_span_context().is_valid:
        raise ValueError("no span is current; wrap the turn in tracer.start_as_current_span(...)")
    if not span.is_recording():  # Not sampled, or already ended.
        return False
    span.add_event(name, _present(attributes))
    return True


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _field(holder: Any, name: str, default: Any = None) -> Any:
    if isinstance(holder, Mapping):
        return holder.get(name, default)
    return getattr(holder, name, default)


def _is_sequence(value: Any) -> bool:
    """Not any iterable: reading a stream here would take it from the app."""
    return isinstance(value, list | tuple) or hasattr(value, "tolist")


def _as_list(values: Any) -> list[Any]:
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _numbers(values: Any) -> list[float]:
    """A list, an array or a tensor; also a batch of one, as `predict_proba` returns."""
    row = _as_list(values)
    if len(row) == 1 and _is_sequence(row[0]):
        row = _as_list(row[0])
    numbers = [float(value) for value in row]
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ValueError("give one or more finite numbers")
    return numbers


def _entries(piece: Any) -> list[Any]:
    """The token entries of a response, a chunk or a message; or the piece, if it is one."""
    if (choices := _field(piece, "choices")) is not None:
        return list(_field(_field(choices[0], "logprobs"), "content") or ()) if choices else []
    if (output := _field(piece, "output")) is not None:
        blocks = [block for item in output for block in _field(item, "content") or ()]
        return [entry for block in blocks for entry in _field(block, "logprobs") or ()]
    if (metadata := _field(piece, "response_metadata")) is not None:
        return list(_field(_field(metadata, "logprobs"), "content") or ())
    return [piece]


def _calls_a_tool(piece: Any) -> bool:
    if choices := _field(piece, "choices"):
        piece = _field(choices[0], "message") or _field(choices[0], "delta")
    items = _field(piece, "output") or ()
    return bool(_field(piece, "tool_calls")) or any(
        _field(item, "type") == "function_call" for item in items
    )


def _response_id(piece: Any) -> str | None:
    # A LangChain message has an id of its own, and the provider's in its metadata.
    metadata = _field(piece, "response_metadata")
    found = _field(piece if metadata is None else metadata, "id")
    return found if found and isinstance(found, str) else None
