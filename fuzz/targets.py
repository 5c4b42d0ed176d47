"""What is fuzzed. A target may refuse its input with a `SidecarError`; all else is a finding."""

import json
import tempfile
import tomllib
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from sidecar.answers.presenting import present
from sidecar.answers.scoring import Scorer
from sidecar.config.load import settings_from
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.evidence import Evidence
from sidecar.domain.feedback import Feedback
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.ingest.evaluations import read_any_feedback, read_evaluations
from sidecar.ingest.files.gathering import gather
from sidecar.ingest.files.reading import RefusedInput, read_files
from sidecar.parsing.body_limits import inflate
from sidecar.parsing.json_values import clean, clean_text, parse_json
from sidecar.parsing.records import batch_of, read_record
from sidecar.review.conversations import Surroundings
from sidecar.review.label_files.csv_rows import read_sheet
from sidecar.traces import assemble, read_payload
from sidecar.web.pages.conversation.answer_view import view_of

CODECS = ("gzip", "zstd", "lz4", "snappy")
LIMIT = 2**20

_NOW = datetime(2030, 1, 1, tzinfo=UTC)
_SETTINGS = settings_from({})
_SCORER = Scorer(_SETTINGS)
_EVALUATIONS = ("correctness",)


def payload(data):
    """An OTLP request or records, all the way to the answers that would be stored."""
    read = read_payload(data)
    _assert_storable(read.parts, list[ParsedSpan])
    traces = defaultdict(dict)
    for part in read.parts:
        traces[part.trace_id][part.id] = part
    for parts in traces.values():
        for turn in assemble(list(parts.values())):
            _assert_sound(_SCORER.score(turn, Evidence(), _NOW))
    for record in read.records:
        _assert_sound(_SCORER.score_record(record, _NOW))
    read_evaluations(read.evaluations, _EVALUATIONS, _NOW)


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
                if not isinstance(found, RefusedInput):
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
    _assert_storable(scored, StoredAnswer)
    answer = present(scored)
    for name, score in msgspec.structs.asdict(answer.scores).items():
        assert answer.unavailable.get(name) if score is None else 0 <= score < float("inf"), name
    view_of(scored, Surroundings(), (), _SETTINGS.flag.thresholds)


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
