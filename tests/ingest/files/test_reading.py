import gzip
import json

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.ingest.files import RefusedInput, gather, read_files
from sidecar.parsing import json_stream
from tests.support.otlp import as_json, as_protobuf, classifier_trace

ANSWERS = ["Caf\u00e9 {one}", 'Two "]', "Three\nlines"]
RECORDS = [{"question": "Q?", "answer": answer, "tools": [{"name": "t"}]} for answer in ANSWERS]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
TEXT = "\n".join(LINES) + "\n"
PRETTY = [json.dumps(record, indent=2) for record in RECORDS]
TRACES = [classifier_trace(answer=answer).spans for answer in ANSWERS]
zstd = zstandard.compress


def framed(batches):
    return b"".join(len(batch).to_bytes(4, "big") + batch for batch in batches)


@pytest.fixture(params=[7, json_stream.CHUNK], ids=["tiny window", "whole"])
def read(request, tmp_path, monkeypatch):
    """The answers in a file, and its refusals."""
    monkeypatch.setattr(json_stream, "CHUNK", request.param)
    monkeypatch.chdir(tmp_path)

    def read(data, **options):
        path = tmp_path / "f"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        found = list(gather(read_files([path.relative_to(tmp_path)], **options)))
        answers = [each[0].answer for each in found if not isinstance(each, RefusedInput)]
        return sorted(answers), [str(each) for each in found if isinstance(each, RefusedInput)]

    return read


FORMS = {
    "lines": TEXT,
    "no final newline": TEXT.rstrip(),
    "crlf and blank lines": "\r\n\r\n" + "\r\n \r\n".join(LINES),
    "cr": "\r".join(LINES),
    "joined": "".join(LINES),
    "pretty": "\n" + "\n".join(PRETTY),
    "array": json.dumps(RECORDS),
    "pretty array": json.dumps(RECORDS, indent="\t"),
    "arrays on lines": f"[{LINES[0]}]\n[]\n[{LINES[1]},{LINES[2]},]",
    "a mark on each joined file": "".join(f"\ufeff{line}\n" for line in LINES),
    **{name: TEXT.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "gzip": gzip.compress(TEXT.encode("utf-8-sig")),
    "appended gzip": b"".join(gzip.compress(f"{line}\n".encode()) for line in LINES),
    "zstd": zstd(TEXT.encode()),
    "otlp lines": b"\n".join(map(as_json, TRACES)),
    "otlp array": b"[" + b",".join(map(as_json, TRACES)) + b"]",
    "otlp and records": as_json(TRACES[0]) + f"\n{LINES[1]}\n{LINES[2]}".encode(),
    "joined protobuf": b"".join(map(as_protobuf, TRACES)),
    "gzip protobuf": gzip.compress(b"".join(map(as_protobuf, TRACES))),
    "collector proto": framed(map(as_protobuf, TRACES)),
    "collector proto zstd": framed(zstd(as_protobuf(spans)) for spans in TRACES),
    "collector json zstd": framed(zstd(as_json(spans)) for spans in TRACES),
    "collector proto in a zst file": zstd(framed(map(as_protobuf, TRACES))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answers(read, form):
    assert read(FORMS[form]) == (sorted(ANSWERS), [])


@pytest.mark.parametrize(
    "empty", [b"", b"\n\n", b"\xef\xbb\xbf", b"[]", b"{}", gzip.compress(b"", mtime=0)]
)
def test_an_empty_file_has_no_answers_and_no_faults(read, empty):
    assert read(empty) == ([], [])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("oops", "not a JSON object"),
        ("[INFO] starting", "not a JSON object"),
        ("42", "not a JSON object"),
        ("}", "not a JSON object"),
        ('{"question": "cut he', "not valid JSON"),
        ('{"question":', "cut short"),
        ('{"tools": [', "cut short"),
        ("{", "cut short"),
        ('[{"question": ', "cut short"),
        ("{'question': 'Q'}", "column 2"),
        ('{"question": "Q"}', "answer"),
        ('{"a": ' + "[" * 5000, "nested"),
        ('{"a": ' + "9" * 5000 + "}", "digits"),
        ("\x00\x00\x00", "not a JSON object"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_line_is_named_and_the_rest_is_read(read, bad, reason):
    answers, [refusal] = read("\n".join([LINES[0], "", bad, LINES[1], LINES[2]]))
    assert answers == sorted(ANSWERS)
    assert refusal.startswith("f, line 3: ")
    assert reason in refusal


def test_each_of_several_bad_lines_in_a_row_is_named(read):
    _, refusals = read('{"a"\n"text"\n}\n{"b"\nno\n' + TEXT)
    assert [refusal.partition(":")[0] for refusal in refusals] == [
        f"f, line {number}" for number in range(1, 6)
    ]


@pytest.mark.parametrize("text", ["\n".join(PRETTY), json.dumps(RECORDS, indent=2)])
def test_a_fault_in_pretty_json_costs_one_object_and_names_its_line(read, text):
    line = text[: text.index('"Two')].count("\n") + 1
    answers, [refusal] = read(text.replace('"Two', "Two"))
    assert answers == sorted([ANSWERS[0], ANSWERS[2]])
    assert refusal.startswith(f"f, line {line}: not valid JSON")


def test_a_bad_item_of_a_one_line_array_is_named_by_its_position(read):
    answers, [refusal] = read(f'[{LINES[0]}, {{"question": 1}}, {LINES[1]}]')
    assert len(answers) == 2
    assert refusal.startswith("f, line 1, item 2: ")


def test_broken_json_in_a_one_line_array_says_what_is_skipped(read):
    answers, [refusal] = read(f'[{LINES[0]}, {{"a": oops}}, {LINES[1]}]\n{LINES[2]}')
    assert answers == sorted([ANSWERS[0], ANSWERS[2]])
    assert refusal.endswith("the rest of its line is skipped")


def test_a_line_in_a_legacy_encoding_is_named_and_not_garbled(read):
    answers, [refusal] = read(TEXT.encode("cp1252"))
    assert answers == sorted(ANSWERS[1:])
    assert refusal == "f, line 1: it is not UTF-8: save the file as UTF-8"


@pytest.mark.parametrize(
    "data",
    [
        FORMS["array"][:-1].encode(),
        FORMS["appended gzip"][:-12],
        zstd(LINES[0].encode()) + zstd(LINES[1].encode())[:-4],
        FORMS["joined protobuf"][:-9],
        FORMS["collector proto zstd"][:-9],
    ],
    ids=["array", "gzip", "zstd", "protobuf", "collector"],
)
def test_a_file_that_is_cut_short_gives_what_it_has_and_says_so(read, data):
    answers, refusals = read(data)
    assert ANSWERS[0] in answers
    assert "cut short" in refusals[-1]


def test_a_damaged_batch_is_named_and_the_next_is_read(read):
    batches = [as_protobuf(TRACES[0]), b"\n\x03\x12\xff\xff", as_protobuf(TRACES[2])]
    answers, [refusal] = read(framed(batches))
    assert len(answers) == 2
    assert refusal.startswith("f, batch 2: ")


def test_an_object_past_the_limit_is_refused_and_the_next_is_read(read):
    huge = json.dumps({"question": "Q", "answer": "x" * 600_000})
    answers, [refusal] = read(f"{huge}\n{TEXT}", limit=1000)
    assert answers == sorted(ANSWERS)
    assert "max_body_bytes" in refusal


@pytest.mark.parametrize("data", [b"PK\x03\x04abc", b"\x7fELF\x00\x00\x01" * 99, b"a,b\n" * 99])
def test_a_file_of_another_kind_is_one_refusal(read, data):
    answers, [refusal] = read(data)
    assert answers == []
    assert "not OTLP or records" in refusal


def test_a_file_that_cannot_be_opened_is_named(tmp_path):
    refusals = read_files([tmp_path / "absent", tmp_path])
    assert [refusal.reason for refusal in refusals] == [
        "cannot read it: No such file or directory",
        "cannot read it: Is a directory",
    ]


def test_a_long_file_yields_records_before_it_is_read_to_its_end(tmp_path):
    path = tmp_path / "long.json"
    path.write_text(json.dumps(RECORDS * 10_000))
    sizes = []
    next(read_files([path], sizes.append))
    assert sum(sizes) < path.stat().st_size / 4


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.integers(1, len(LINES[1]) - 1))
def test_a_line_cut_anywhere_never_harms_its_neighbours(read, cut):
    answers, refusals = read("\n".join([LINES[0], LINES[1][:cut], LINES[2]]))
    assert answers == sorted([ANSWERS[0], ANSWERS[2]])
    assert [refusal.partition(":")[0] for refusal in refusals] == ["f, line 2"]
