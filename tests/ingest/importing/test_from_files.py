"""Importing files: what is stored, what is said, and what a second run does."""

import csv
import gzip
import json
import random
import re
import sys
from datetime import datetime

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from sidecar.domain.errors import InvalidInputError
from sidecar.ingest.files.spool import Spool
from sidecar.ingest.importing.storing import Importer
from sidecar.store import outbox, retention
from sidecar.traces.rows import read_row
from tests.support.canary import places, retain
from tests.support.captures import Capture, agent_capture, assert_matches
from tests.support.databases import on_sqlite
from tests.support.otlp import Trace, as_json, classifier_trace, text
from tests.support.platforms import (
    ago,
    langfuse_rows,
    langfuse_rows_of_other_library,
    phoenix_rows,
    refund_rows,
    run_import,
    score_row,
)
from tests.support.records import iris_record
from tests.support.replayable import replayable_record
from tests.support.running import all_rows
from tests.support.sending import send_bodies, stored, sweep

BACKEND = '[[backends]]\nkind = "openai"\nmodels = ["*"]\nbase_url = "{}"\n'


@pytest.fixture
def load(database_url, tmp_path):
    """Imports rows as JSON lines, or else the paths that are given."""

    def load(rows, *arguments):
        if isinstance(rows, list):
            content, rows = "".join(json.dumps(row) + "\n" for row in rows), tmp_path / "rows.jsonl"
            rows.write_text(content)
        return run_import(rows, "--database", database_url, *arguments)

    return load


def exported(row):
    """As Langfuse's export to blob storage has it."""

    def cell(key, value):
        if key.endswith("Time"):
            return f"{datetime.fromisoformat(value):%Y-%m-%d %H:%M:%S.%f}"
        return json.dumps(value) if isinstance(value, dict) else value or ""

    cells = {re.sub("([A-Z])", r"_\1", key).lower(): cell(key, row[key]) for key in row}
    return cells | {"provided_model_name": cells.pop("model")}


def save(rows, path):
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"data": rows, "meta": {}}, indent=1))
    else:
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "wt", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(
                file, list(rows[0]), delimiter=";" if "excel" in path.name else ","
            )
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.mark.slow
def test_history_keeps_its_times_and_a_second_run_changes_nothing(load, context, api):
    long = Trace()
    long.turn("First?", "One.")
    long.turn("Second?", "Two.")
    rootless = Trace()
    rootless.chat([text("user", "Hello?")], "Hi.")
    spans = [*long.spans, long.root(), *rootless.spans, *classifier_trace().spans]
    random.Random(1).shuffle(spans)
    rows = [
        *(json.loads(as_json([span])) for span in spans),
        iris_record("a1", time="2020-05-01T10:00:00Z"),
        *refund_rows("t1", ago(days=200)),
        score_row("t1", "correct", False, ago(days=199)),
    ]

    status, said = load(rows)
    before = all_rows(context)
    again = load(rows)

    assert (status, "6 answers from 2020-05-01" in said, "6 new" in said) == (0, True, True), said
    assert "ignored_failure" in said
    assert "Calibration will pass over 1 label" in said
    assert (again[0], "0 new" in again[1], all_rows(context)) == (0, True, before)
    assert before["staged_traces"] == before["imports"] == []
    retain(context, days=1)
    kept = {answer["id"]: answer for answer in stored(api)}
    assert (len(kept), kept["a1"]["time"]) == (6, "2020-05-01T10:00:00Z")
    assert all(answer["answer"] for answer in kept.values())


@pytest.mark.slow
@on_sqlite
def test_even_recent_history_is_not_notified_resampled_or_written_back(
    load, make_context, api, model_server, tmp_path
):
    context = make_context()
    with context.transaction() as tx:
        for channel in ("webhook", "langfuse"):
            outbox.serve(tx.connection, channel, tx.now)
    config = tmp_path / "sidecar.toml"
    config.write_text('[resample]\nwhen = "always"\n' + BACKEND.format(model_server.url))
    rootless = refund_rows("t1", ago(minutes=1))[1:]
    rows = [replayable_record(), *rootless, *refund_rows("t2", ago(hours=3))]

    assert load(rows, "--config", config)[0] == 0
    sweep(context, hours=1)

    tables = all_rows(context)
    assert [tables[name] for name in ("outbox", "late_notices", "jobs")] == [[], [], []]
    assert sum(answer["flagged"] for answer in stored(api) if answer["trace_id"]) == 2
    assert "imported" in api.get("/v1/answers/a1").json()["unavailable"]["semantic_entropy"]
    assert load(rows, "--write-back")[0] == 0
    assert {"langfuse" in row for row in all_rows(context)["outbox"]} == {True}


@on_sqlite
@pytest.mark.parametrize("name", ["a.parquet", "excel.csv", "a.csv.gz", "a.json"])
def test_langfuses_exports_give_the_answers_of_its_spans(name, load, api, tmp_path):
    captures = [Capture(f"langfuse/{story}") for story in ("classifier", "rag")]
    rows = [row for capture in captures for row in langfuse_rows(capture)]
    folder = tmp_path / "export/observations_v2"
    folder.mkdir(parents=True)
    save(rows if name == "a.json" else list(map(exported, rows)), folder / name)

    status, said = load(folder.parent)

    assert (status, "Services: clinic" in said) == (0, True), said
    assert_matches(stored(api), [each for capture in captures for each in capture.expected])


@on_sqlite
def test_phoenixs_spans_and_annotations_are_read(load, api):
    capture = Capture("openinference-langchain/classifier")
    rows = phoenix_rows(capture)
    note = {"name": "Correctness", "annotator_kind": "HUMAN", "result": {"label": "incorrect"}}
    notes = [note | {"span_id": each} for each in (rows[0]["context"]["span_id"], "unknown")]

    status, said = load([*notes, *rows], "--service", "clinic")

    assert_matches(stored(api), capture.expected)
    assert [(a["label"], a["service"]) for a in stored(api) if a["label"] is not None] == [
        (False, "clinic")
    ]
    assert (status, "of unknown: it names no trace or span" in said) == (1, True)


@pytest.mark.slow
@on_sqlite
def test_scores_are_taken_by_name_and_never_our_own(load, api):
    time = ago(days=1)
    scores = [
        score_row("t1", "thumbs", False, time, "API"),
        score_row("t1", "toxic", True, time),
        score_row("t1", "judge", 0.25, time, "EVAL"),
        score_row("t2", "correct", True, time, "EVAL"),
        score_row("t2", "thumbs", 0.7, time, "API"),
        score_row("gone", "thumbs", True, time, "API"),
        score_row("t2", "sidecar.flagged", True, time, "API"),
        score_row("t2", "sidecar.doubt", 0.9, time, "API"),
    ]
    rows = [*scores, *refund_rows("t1", time), *refund_rows("t2", time)]

    _, said = load(rows)
    assert "People's scores that were left out: toxic (1)" in said
    assert "left out: thumbs (3), judge (1), correct (1)." in said
    assert [answer["label"] for answer in stored(api)] == [None, None]

    ours = ["--label", "sidecar.flagged", "--signal", "sidecar.doubt"]
    status, said = load(rows, "--label", "thumbs", "--signal", "judge", *ours)

    found = {answer["trace_id"]: answer for answer in stored(api)}
    assert (found["t1"]["label"], found["t1"]["signals"]["judge"]) == (False, 0.25)
    assert (found["t2"]["label"], "sidecar.doubt" in found["t2"]["signals"]) == (None, False)
    assert (status, "needs the value 0 or 1" in said) == (1, True)
    assert "1 score found no answer" in said


@on_sqlite
def test_an_unreadable_row_is_named_and_the_rest_is_stored(load, api, tmp_path):
    rows = [exported(row) for n in range(3) for row in refund_rows(f"t{n}", ago(days=1))]
    rows[0]["start_time"], rows[3]["trace_id"] = "yesterday", ""
    path = save(rows, tmp_path / "a.csv")
    path.write_bytes(path.read_bytes() + b"cut,short\n")
    (tmp_path / "b.parquet").write_bytes(b"PAR1 and no more")

    status, said = load(path, tmp_path / "b.parquet", tmp_path / "absent.json")

    assert (status, len(stored(api)), "5 inputs refused" in said) == (1, 3, True), said
    assert "a.csv, line 2: 'yesterday' is not a time" in said
    assert "line 5: the row needs an id and a trace id" in said
    assert "line 11: it has 2 cells" in said
    assert "b.parquet: cannot read it as Parquet" in said


@on_sqlite
def test_parquet_names_its_extra(load, tmp_path, monkeypatch):
    path = save(refund_rows("t1", ago(days=1)), tmp_path / "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "llm-uncertainty-sidecar[parquet]" in load(path)[1]


@on_sqlite
def test_a_run_that_was_stopped_skips_what_it_stored(load, api, tmp_path, monkeypatch):
    monkeypatch.setattr("sidecar.ingest.importing.ordering.TRACES_AT_ONCE", 2)
    rows = [row for n in range(5) for row in refund_rows(f"t{n}", ago(days=n + 1))]
    path, store, batches = save(rows, tmp_path / "a.json"), Importer.store, []

    def stopping(importer, batch):
        batches.append(sorted({part.trace_id for part in batch.parts}))
        if len(batches) == 2:
            raise KeyboardInterrupt
        store(importer, batch)

    monkeypatch.setattr(Importer, "store", stopping)
    assert "run the same command again" in load(path)[1]
    status, said = load(path)

    assert batches == [["t3", "t4"], ["t1", "t2"], ["t1", "t2"], ["t0"], []]
    assert (status, "resuming after 2 of 5" in said, "5 answers" in said) == (0, True, True)


@on_sqlite
def test_the_services_privacy_settings_apply(load, serve, database_url, context, tmp_path):
    privacy = {"redact": ["email"], "redact_patterns": {"ticket": r"T-\d+"}}
    serve(database=database_url, privacy=privacy).__exit__()
    rows = refund_rows("t1", ago(days=1), "Ask ann@example.com about T-4711.", userId="u1")
    config = tmp_path / "sidecar.toml"
    config.write_text("[privacy.redact_patterns]\nticket = 'T-\\d+'")

    assert "pass its --config" in load(rows)[1]
    status, said = load(rows, "--config", config)

    assert (status, "1 new" in said) == (0, True)
    assert places(context, "ann@example.com", "T-4711") == set()
    assert places(context, "Refund order 7")


@on_sqlite
def test_it_says_when_retention_has_already_passed_the_history(load, context):
    with context.transaction() as tx:
        retention.raise_mark(tx.connection, "deleted", ago(days=90))
    _, said = load([*refund_rows("old", ago(days=100)), *refund_rows("new", ago(days=10))])
    assert "Stored without text: 1 answer" in said


@pytest.mark.slow
@on_sqlite
def test_an_older_export_gives_its_user_and_an_erased_user_stays_erased(load, api):
    trace = {"id": "t1", "timestamp": "", "bookmarked": False, "user_id": "u1", "session_id": "s1"}
    rows = [*refund_rows("t1", ago(days=1)), trace]
    load(rows)
    assert [answer["session_id"] for answer in stored(api)] == ["s1"]

    api.post("/v1/erasures", json={"user_ids": ["u1"]}).raise_for_status()

    assert ("No answers found" in load(rows)[1], stored(api)) == (True, [])


@on_sqlite
@pytest.mark.parametrize("name", ["strands", "strands-structured", "haystack-native-content-off"])
def test_a_platforms_copy_leaves_what_came_live_as_it_is(name, load, api, context):
    capture = agent_capture(name)
    send_bodies(api, capture.bodies)
    sweep(context, hours=1)
    live = stored(api)

    assert load(phoenix_rows(capture), "--service", "another")[0] == 0

    assert stored(api) == live != []


@pytest.mark.slow
@on_sqlite
def test_a_later_import_completes_a_trace_and_adds_its_session(load, api):
    root, ask, reply = refund_rows("t1", ago(days=1))
    load([ask])
    assert [answer["status"] for answer in stored(api)] == ["incomplete"]

    load([ask, reply])
    load([ask, reply, root | {"sessionId": "s1"}])

    assert [(a["flagged"], a["status"], a["session_id"]) for a in stored(api)] == [
        (True, "scored", "s1")
    ]


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("flat", [False, True])
def test_other_libraries_spans_in_langfuse_are_read_under_their_conventions(flat, load, api):
    captures = list(map(agent_capture, ("crewai", "dspy", "mlflow", "smolagents-code", "strands")))

    load([row for each in captures for row in langfuse_rows_of_other_library(each, flat)])

    def gist(answer):
        tools = [
            (tool["name"], bool(tool.get("error") or tool.get("failed")))
            for tool in answer["tools"]
        ]
        return answer["question"], answer["answer"], tools

    expected = [answer for each in captures for answer in each.expected]
    assert sorted(map(gist, stored(api))) == sorted(map(gist, expected))
    assert {answer["service"] for answer in stored(api)} == {"clinic"}


@pytest.mark.slow
@on_sqlite
def test_one_trace_of_langfuse_is_read_with_all_that_it_holds(load, api):
    time = ago(days=1)
    first, second = ({"id": key, "timestamp": "", "sessionId": f"of-{key}"} for key in ("t1", "t2"))
    scores = [score_row("t1", "correct", False, time)]
    from_api = first | {"observations": refund_rows("t1", time), "scores": scores}
    downloaded = {"trace": second, "observations": refund_rows("t2", time)}

    assert load([from_api, downloaded])[0] == 0

    assert {a["session_id"]: a["label"] for a in stored(api)} == {"of-t1": False, "of-t2": None}


@pytest.mark.slow
@on_sqlite
def test_input_of_little_use_is_explained(load, tmp_path):
    trace = {"id": "t0", "timestamp": "", "bookmarked": False, "input": "Hi", "output": "Hello."}
    frame = tmp_path / "spans.csv"
    frame.write_text("context.span_id,name,span_kind,attributes.metadata\n1,a,LLM,\"{'a': 1}\"\n")
    dumped = refund_rows("t1", ago(days=1), "Response(message=Message(role='assistant'), id='1')")

    assert "without their observations" in load([trace])[1]
    assert "save the data frame with to_parquet" in load(frame)[1]
    assert "Answers that look like a Python repr or a raw response: 1." in load(dumped)[1]
    _, said = load([iris_record(f"a{n}", grade=1) for n in range(30)])
    assert (said.count("unknown field `grade`"), "30 inputs refused" in said) == (10, True)


@pytest.mark.slow
@on_sqlite
def test_a_record_waits_redacted_and_is_stored_as_if_it_were_posted(load, api, monkeypatch):
    written, put = [], Spool.put
    monkeypatch.setattr(Spool, "put", lambda *given: written.append(given[1]) or put(*given))
    record = {"question": "My password is hunter2x9.", "answer": "Noted.", "votes": ["a", "b"]}

    assert load([record])[0] == 0
    [imported] = stored(api)

    assert ("Noted." in repr(written), "hunter2x9" in repr(written)) == (True, False)
    assert api.post("/v1/answers", json=record).json()["id"] == imported["id"]
    assert (stored(api), imported["scores"]["ensemble_certainty"]) == ([imported], 0.5)


@on_sqlite
def test_a_service_that_redacts_takes_out_credentials_that_an_import_kept(load, context, tmp_path):
    config = tmp_path / "sidecar.toml"
    config.write_text("[privacy]\nredact_credentials = false")
    load([{"question": "My password is hunter2x9.", "answer": "Noted."}], "--config", config)
    assert places(context, "hunter2x9")

    retain(context, hours=1)

    assert places(context, "hunter2x9") == set()


@pytest.mark.slow
def test_a_new_database_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, said = run_import("-", input=json.dumps(iris_record()))
    assert (status, "1 new" in said, (tmp_path / "sidecar.db").exists()) == (0, True, True)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("kind"), inner),
    max_leaves=4,
)
ROWS = [
    refund_rows("t1", ago(days=1), metadata={}, isRootObservation=False)[2],
    score_row("t1", "correct", True, ago(days=1)),
    phoenix_rows(Capture("openinference-openai/classifier"))[0],
    {"name": "n", "annotator_kind": "LLM", "result": {"score": 1}, "updated_at": 1},
]


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from([(row, key) for row in ROWS for key in row]), JSON)
def test_a_row_with_any_value_in_any_cell_is_read_or_refused(place, value):
    row, key = place
    try:
        payload = read_row(row | {key: value})
    except InvalidInputError:
        return
    assert all(part.trace_id and part.id and part.end >= part.start for part in payload.parts)
    assert all(isinstance(score.name, str) for score in payload.scores)
