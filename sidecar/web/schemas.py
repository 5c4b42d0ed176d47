"""JSON Schemas and OpenAPI shapes, generated from the types that the code uses.

`python -m sidecar.web.schemas` rewrites the files in `schemas/`.
"""

import json
from pathlib import Path
from typing import Any

import msgspec

from sidecar.domain.answer import Answer
from sidecar.domain.feedback import LABEL_TARGETS, TARGETS, Feedback
from sidecar.domain.record import Record

PUBLISHED = {"record": Record, "answer": Answer, "feedback": Feedback}

_DETAIL = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
REFUSAL = {
    "description": "Why it was refused.",
    "content": {"application/json": {"schema": _DETAIL}},
}

_REFERENCE = "#/components/schemas/{name}"
_declared: list[Any] = []


def returns(shape: Any) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    return {200: {"content": _content(shape)}}


def takes(shape: Any) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own JSON body."""
    return {"requestBody": {"required": True, "content": _content(shape)}}


def components() -> dict[str, Any]:
    """The definitions that `returns` and `takes` have referred to."""
    _, definitions = msgspec.json.schema_components(_declared, ref_template=_REFERENCE)
    return _with_rules(definitions)


def published_schema(name: str) -> str:
    schema = msgspec.json.schema(PUBLISHED[name])
    _with_rules(schema["$defs"])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=2) + "\n"


def _content(shape: Any) -> dict[str, Any]:
    _declared.append(shape)
    [schema], _ = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    return {"application/json": {"schema": schema}}


def _with_rules(definitions: dict[str, Any]) -> dict[str, Any]:
    """Add the rules that a type cannot state."""
    for name in definitions.keys() & {"Feedback", "OwnSignals"}:
        targets = LABEL_TARGETS if name == "Feedback" else TARGETS
        definitions[name]["anyOf"] = [
            {"required": [target], "properties": {target: {"type": "string"}}} for target in targets
        ]
    if "Record" in definitions:
        texts = {name: {"type": "string"} for name in ("question", "answer")}
        definitions["Record"]["anyOf"] = [
            {"required": list(texts), "properties": texts},
            {
                "required": ["messages"],
                "properties": {"messages": {"type": "array", "minItems": 1}},
            },
        ]
    return definitions


if __name__ == "__main__":
    for published in PUBLISHED:
        Path("schemas", f"{published}.schema.json").write_text(published_schema(published))
