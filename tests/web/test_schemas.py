import json
import re
from pathlib import Path

import jsonschema
import pytest

from sidecar.web.schemas import PUBLISHED, published_schema
from tests.support.records import iris_record

SCHEMAS = Path(__file__).parents[2] / "schemas"


def validator(name):
    schema = json.loads((SCHEMAS / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_committed_schema_is_what_make_generate_writes(name):
    assert (SCHEMAS / f"{name}.schema.json").read_text() == published_schema(name)


def test_real_documents_fit_their_schemas_and_wrong_ones_do_not(api):
    record = iris_record(samples=["Versicolor.", {"text": "Virginica."}], votes=["a", "b"])
    answer = api.post("/v1/answers", json=record).json()

    validator("record").validate(record)
    validator("answer").validate(answer)
    validator("feedback").validate({"trace_id": "t", "correct": True})
    validator("record").validate({"messages": [{"role": "assistant", "content": "Hi."}]})
    assert not validator("record").is_valid({"question": "?"})
    assert not validator("answer").is_valid(answer | {"status": "done"})
    assert not validator("feedback").is_valid({"correct": True})


def test_the_openapi_document_has_every_route_and_no_dangling_reference(api):
    reply = api.get("/openapi.json")
    document = reply.json()

    routes = {
        "traces",
        "logs",
        "answers",
        "answers/{answer_id}",
        "score",
        "feedback",
        "calibration",
    }
    assert {f"/v1/{route}" for route in routes} <= set(document["paths"])
    referred = set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text))
    assert {"Record", "Answer"} <= referred <= set(document["components"]["schemas"])


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/v1/answers", "GET, POST"),
        ("/v1/feedback", "GET, POST"),
        ("/v1/score", "POST"),
        ("/static/any.css", "GET, HEAD"),
    ],
)
def test_a_wrong_method_is_told_every_method_of_the_path(api, path, allowed):
    reply = api.put(path)
    assert (reply.status_code, reply.headers["Allow"]) == (405, allowed)
