"""What is fuzzed. A target may refuse its input with a `SidecarError`; all else is a finding."""

import json
import tempfile
import tomllib
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from sidecar.answers.presenting import present
from sidecar.config.load import settings_from
from sidecar.domain.answer import Scored
from sidecar.domain.bulk import inflate
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.evidence import Evidence
from sidecar.domain.feedback import Feedback
from sidecar.domain.part import Part
from sidecar.domain.record import batch_of, read_record
from sidecar.domain.values import clean, clean_text, parse_json
from sidecar.pipeline.evaluations import read_any_feedback, statements_of
from sidecar.pipeline.files.gathering import gather
from sidecar.pipeline.files.reading import read_files
from sidecar.pipeline.files.refusal import Refusal
from sidecar.pipeline.label_sheet import read_sheet
from sidecar.pipeline.scoring import Scorer
from sidecar.traces import assemble, read_payload
from sidecar.web.pages.answer_view import view_of

CODECS = ("gzip", "zstd", "lz4", "snappy")
LIMIT = 2**20

_NOW = datetime(2030, 1, 1, tzinfo=UTC)
_SETTINGS = settings_from({})
_SCORER = Scorer(_SETTINGS)
_EVALUATIONS = ("correctness",)


def payload(data):
    """An OTLP request or records, all the way to the answers that would be stored."""
    read = read_payload(data)
    _assert_storable(read.parts, list[Part])
    traces = defaultdict(dict)
    for part in read.parts:
        traces[part.trace_id][part.id] = part
    for parts in traces.values():
        for turn in assemble(list(parts.values())):
            _assert_sound(_SCORER.score(turn, Evidence(), _NOW))
    for record in read.records:
        _assert_sound(_SCORER.score_record(record, _NOW))
    statements_of(read.evaluations, _EVALUATIONS, _NOW)


def tool_result(data):
    """The text that a tool returned: JSON, a Python repr, MCP blocks or prose."""
    tool = {"name": "tool", "result": clean_text(data.decode(errors="replace"))}
    record = read_record({"question": "Which?", "answer": "That one.", "tools": [tool]})
    _assert_sound(_SCORER.score_record(record, _NOW))


def file(data):
    """What `sidecar score` reads. It reports refusals, and never raises one."""
    with tempfile.NamedTemporaryFile() as saved:
        Path(saved.name).write_bytes(data)
        try:
            for found in gather(read_files([Path(saved.name)], limit=LIMIT)):
                if not isinstance(found, Refusal):
                    _assert_sound(_SCORER.score(*found, _NOW))
        except InvalidInputError as error:
            raise AssertionError("one bad item ended the file") from error


def feedback(data):
    for item in batch_of(parse_json(data)):
        _assert_storable(read_any_feedback(item, _EVALUATIONS), Feedback)


def sheet(data):
    for row in read_sheet(data):
        assert not (row.feedback and row.problem)
        _assert_storable(row.feedback, Feedback | None)


def compressed(data):
    """The first byte chooses the codec."""
    codec = CODECS[sum(data[:1]) % len(CODECS)]
    assert sum(map(len, inflate(data[1:], codec, LIMIT, "it"))) <= LIMIT


def settings(data):
    try:
        values = tomllib.loads(data.decode())
    except (ValueError, RecursionError):
        return  # Python's parser, not ours.
    settings_from(values)


def _assert_sound(scored):
    _assert_storable(scored, Scored)
    answer = present(scored)
    for name, score in msgspec.structs.asdict(answer.scores).items():
        assert answer.unavailable.get(name) if score is None else 0 <= score < float("inf"), name
    view_of(scored, _SETTINGS.flag.thresholds)


def _assert_storable(value, kind):
    """It can be read back, and holds no NUL or lone surrogate, which PostgreSQL refuses."""
    encoded = msgspec.json.encode(value)
    assert msgspec.json.encode(msgspec.json.decode(encoded, type=kind)) == encoded
    if b"\\u" in encoded:
        plain = json.loads(encoded)
        assert clean(plain, depth=-10) == plain


TARGETS = {
    "otlp_protobuf": payload,
    "otlp_json": payload,
    "record": payload,
    "tool_result": tool_result,
    "file": file,
    "feedback": feedback,
    "sheet": sheet,
    "compressed": compressed,
    "settings": settings,
}
