"""Langfuse's observations, scores and traces. Its API and its exports spell keys differently."""

import json
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.domain.ids import digest
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.traces.otlp.items import Item, Span, bare, resource_of
from sidecar.traces.rows.cells import link_of, nanoseconds, number_of, trace_id_of
from sidecar.traces.rows.langfuse_spans import restored, section
from sidecar.traces.shapes.values import first, mapping, name, structure, text

TRACE_ROW = digest("trace")  # In place of a span id.

_PREFIX = "langfuse.observation."
_LIBRARY = "langfuse-sdk"
# The attribute that each column was made from.
_ATTRIBUTES = {
    "input": f"{_PREFIX}input",
    "output": f"{_PREFIX}output",
    "level": f"{_PREFIX}level",
    "statusmessage": f"{_PREFIX}status_message",
    "model": f"{_PREFIX}model.name",
    "providedmodelname": f"{_PREFIX}model.name",
    "modelparameters": f"{_PREFIX}model.parameters",
    "usagedetails": f"{_PREFIX}usage_details",
    "promptname": f"{_PREFIX}prompt.name",
    "promptversion": f"{_PREFIX}prompt.version",
    "sessionid": "session.id",
    "userid": "user.id",
    "release": "langfuse.release",
    "version": "langfuse.version",
    "environment": "langfuse.environment",
}
# `API` says nothing: scripts and users' thumbs both come that way.
EVALUATORS = {"ANNOTATION": "human", "EVAL": "llm_judge"}
_WORDED = ("CATEGORICAL", "TEXT", "CORRECTION")


def reader_of(row: dict[str, Any]) -> Callable[[dict[str, Any]], Item | Evaluation | None] | None:
    keys = set(map(_plain, row))
    if keys >= {"type", "starttime"}:
        return _observation
    if keys >= {"name", "source", "datatype"}:
        return _score
    return _trace if keys >= {"id", "timestamp", "bookmarked"} else None


def _plain(key: Any) -> str:
    return str(key).replace("_", "").replace(" ", "").lower()


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    return {_plain(key): value for key, value in row.items() if value not in (None, "")}


def _observation(row: dict[str, Any]) -> Span | None:
    cells = _cells(row)
    get, kind = cells.get, str(cells.get("type")).lower()
    # Langfuse traces its own judges and experiments, in environments of its own.
    if str(get("environment")).startswith("langfuse-"):
        return None
    if kind == "generation" and "endtime" not in cells and "output" not in cells:
        return None  # It is under way.
    link = link_of(*map(get, ("traceid", "id", "parentobservationid", "starttime", "endtime")))
    if get("isrootobservation") in (True, "true"):
        link = replace(link, root=True)
    metadata = mapping(structure(get("metadata")))
    attributes = _attributes(cells)
    for key, value in metadata.items():
        attributes[f"{_PREFIX}metadata.{key}"] = attributes[f"metadata.{key}"] = value
    resource, called = resource_of(section(metadata, "resourceAttributes")), str(get("name", ""))
    given, output = attributes.get(f"{_PREFIX}input"), attributes.get(f"{_PREFIX}output")
    own = section(metadata, "attributes")
    if found := own and restored(own, given, output, kind == "generation"):
        scope = str(section(metadata, "scope").get("name", ""))
        error = str(get("statusmessage", "")) if get("level") == "ERROR" else None
        return Span(link, resource, scope, called, attributes | found[0], found[1], error)
    return Span(link, resource, _LIBRARY, called, attributes | {f"{_PREFIX}type": kind}, [])


def _attributes(cells: dict[str, Any]) -> dict[str, Any]:
    if cells.get("environment") == "default":
        del cells["environment"]
    return {
        _ATTRIBUTES[key]: value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False, default=str)
        for key, value in cells.items()
        if key in _ATTRIBUTES
    }


def _trace(row: dict[str, Any]) -> ParsedSpan:
    """In older exports, only a trace's row has its session and its user."""
    cells = _cells(row)
    link = link_of(cells.get("id"), TRACE_ROW, None, None, None)
    return bare(replace(link, root=False, log_index=0), _attributes(cells), resource_of({}))


def _score(row: dict[str, Any]) -> Evaluation:
    cells = _cells(row)
    get, subject = cells.get, mapping(cells.get("subject"))
    about = {subject.get("kind"): subject.get("id")}
    if not (called := name(get("name"))):
        raise InvalidInputError("the score has no name")
    # A category's number is its place in a list.
    worded = get("datatype") in _WORDED
    return Evaluation(
        name=called,
        value=None if worded else number_of(get("value")),
        label=name(first(cells, "stringvalue", "value")) if worded else None,
        explanation=text(get("comment")),
        trace_id=trace_id_of(get("traceid") or subject.get("traceId") or about.get("trace")),
        span_id=name(get("observationid") or about.get("observation")),
        session_id=name(get("sessionid") or about.get("session")),
        time_ns=nanoseconds(first(cells, "updatedat", "timestamp")),
        evaluator=EVALUATORS.get(str(get("source"))),
        author=name(get("authoruserid")),
    )
