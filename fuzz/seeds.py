"""Valid inputs, from which the fuzzer starts."""

import gzip
import json
import random
import re
from pathlib import Path

import cramjam
import lz4.frame
import zstandard

from tests.support.captures import CAPTURES
from tests.support.otlp import reshuffle
from tests.support.records import iris_record

_DOCS = Path(__file__).parents[1] / "docs"
_CALL = {"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"q": 1}'}}
_RESULTS = [
    '{"label": "a", "probabilities": {"a": 0.6, "b": 0.4}}',
    '{"classes": ["a", "b"], "logits": [[1.5, -2]]}',
    '{"prediction": "yes", "confidence": "87%"}',
    '[{"label": "POSITIVE", "score": 0.9}, {"label": "NEGATIVE", "score": 0.1}]',
    '[{"id": "d1", "text": "x", "score": 0.81}, {"id": "d2", "text": "y", "score": 0.79}]',
    '{"ids": [["d1", "d2"]], "documents": [["x", "y"]], "distances": [[0.2, 1.3]]}',
    '{"mean": 3.5, "std": 0.4}',
    '{"prediction": 12, "lower": 10, "upper": 15}',
    '{"content": [{"type": "text", "text": "{\\"probabilities\\": [0.2, 0.8]}"}]}',
    "{'label': np.str_('a'), 'proba': array([[0.25, 0.75]], dtype=float32), 'ok': True}",
    "[(Document(page_content='x', metadata={'id': 1}), 0.5), (Document(page_content='y'), -3)]",
    "tensor([0.1, 0.9], grad_fn=<SoftmaxBackward0>)",
    "versicolor (probability: 0.62), virginica: 38%",
]
RECORDS = [
    iris_record(
        time="2026-12-25T10:00:00+01:00",
        trace_id="A" * 32,
        token_logprobs=[-0.4, None, -0.1],
        samples=[{"text": "<think>So?</think> 4.5 cm", "token_logprobs": [-0.4]}, '{"a": 1}', "No"],
        votes=["classify_iris", {"name": "search", "arguments": {"q": 1}}, None],
    ),
    iris_record(
        "a2",
        tools=None,
        messages=[
            {"role": "user", "content": [{"type": "text", "text": "Which?"}]},
            {"role": "assistant", "tool_calls": [_CALL]},
            {"role": "tool", "tool_call_id": "c", "content": _RESULTS[4]},
        ],
        tool_definitions=[{"type": "function", "function": {"name": "search", "parameters": {}}}],
    ),
    *(
        iris_record(f"r{number}", tools=[{"name": "tool", "result": json.loads(result)}])
        for number, result in enumerate(_RESULTS[:9])
    ),
]
LABELS = [
    {"answer_id": "a1", "correct": True, "reviewer": "r", "comment": "c", "true_label": "t"},
    {"trace_id": "a" * 32, "span_id": "b" * 16, "correct": None},
    {"name": "correctness", "value": 1, "traceId": "a" * 32, "comment": "c"},
]


def _captures(encoding):
    """Each capture's spans in one request, so that a change meets a whole trace."""
    rng = random.Random(0)
    return [body.data for each in CAPTURES for body in reshuffle(each.bodies, rng, 1, encoding)]


def _encoded(values):
    return [json.dumps(value).encode() for value in values]


def _files():
    lines = b"\n".join(_encoded(RECORDS[2:4]))
    pretty = json.dumps(RECORDS[2:4], indent=1)
    bodies = (body.data for each in CAPTURES for body in each.bodies if body.encoding != "json")
    batch = min(bodies, key=len)
    return [
        *(lines, gzip.compress(lines, 0), zstandard.compress(lines)),
        *(pretty.encode(), pretty.encode("utf-16")),
        *(batch, (len(batch).to_bytes(4) + batch) * 2),
    ]


def _sheets():
    texts = [
        'answer_id,correct,comment\na1,yes,"two\nlines"\n17.0,0,x, y\n',
        'sep=;\r\nLabels\r\nTrace ID;Correct? (y/n);Reviewer\r\n="0012";WAHR;\'=r\r\n',
        "a1\tcorrect\n1.2E+15\t\u2717\n",
    ]
    return [text.encode(encoding) for text in texts for encoding in ("utf-8-sig", "utf-16")]


def _compressed():
    plain = _encoded(RECORDS)[0]
    block = bytes(cramjam.snappy.compress_raw(plain))
    xerial = b"\x82SNAPPY\x00" + bytes(8) + len(block).to_bytes(4) + block
    packed = [gzip.compress(plain), zstandard.compress(plain), lz4.frame.compress(plain), block]
    return [*(bytes([number]) + data for number, data in enumerate(packed)), b"\x03" + xerial]


def _settings():
    manual = "".join(page.read_text() for page in sorted(_DOCS.glob("*.md")))
    return [example.encode() for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]


SEEDS = {
    "otlp_protobuf": lambda: _captures("protobuf"),
    "otlp_json": lambda: _captures("json"),
    "record": lambda: _encoded(RECORDS),
    "tool_result": lambda: [result.encode() for result in _RESULTS],
    "file": _files,
    "feedback": lambda: _encoded([*LABELS, LABELS]),
    "sheet": _sheets,
    "compressed": _compressed,
    "settings": _settings,
}
