"""Files of labels, our own exports among them, sent by `sidecar feedback --file`."""

import csv
import io
import json

import pytest
from typer.testing import CliRunner

from sidecar.cli.client import Client
from sidecar.cli.main import app
from sidecar.domain.errors import InvalidInputError
from tests.support.doubt import store, sure
from tests.support.running import all_rows, client_of

NEW_COLUMNS = (
    "doubt",
    "finding_codes",
    "tags",
    "signals",
    "step",
    "turns_ago",
    "category",
    "export_key",
)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
both_releases = pytest.mark.parametrize("released", [False, True], ids=["keyed", "released"])


@pytest.fixture
def send(api, monkeypatch):
    monkeypatch.setattr(Client, "post", lambda _, path, json: api.post(path, json=json).json())

    def run(content, *options):
        content = as_csv(content) if isinstance(content, list) else content
        arguments = ["feedback", "--file", "-", *options]
        return CliRunner().invoke(app, arguments, content, catch_exceptions=False)

    return run


def say(api, answer_id, correct, reviewer=None, **words):
    body = {"answer_id": answer_id, "correct": correct, "reviewer": reviewer, **words}
    assert api.post("/v1/feedback", json=body).json()["status"] == "applied"


def exported(api, released=False):
    """By id. `released` leaves out the columns that version 0.1.0 did not write."""
    text = api.get("/v1/export?format=csv").content.decode("utf-8-sig")
    rows = csv.DictReader(io.StringIO(text, newline=""))
    dropped = NEW_COLUMNS if released else ()
    return {row["answer_id"]: {k: v for k, v in row.items() if k not in dropped} for row in rows}


def as_csv(rows):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def cells(api, answer_id="two"):
    row = exported(api)[answer_id]
    return row["correct"], row["true_label"], row["remarks"]


def label(api, answer_id):
    return api.get(f"/v1/answers/{answer_id}").json()["label"]


@pytest.fixture
def labelled(api, context):
    store(context, *map(sure, ("one", "two", "unnamed")))
    say(api, "one", True, "ann", comment="=Fine,\r\n\u65e5\u672c ")
    say(api, "two", False, "ann", comment="Wrong", true_label="virginica")
    say(api, "two", False, "bob", comment="Agreed")
    say(api, "unnamed", False, comment="2026-03-01", true_label="007")


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("form", ["csv", "jsonl", "released"])
def test_an_untouched_export_changes_nothing(api, context, labelled, send, form):
    if form == "released":
        content = list(exported(api, released=True).values())
    else:
        content = api.get(f"/v1/export?format={form}").content
    say(api, "one", False, "cy", comment="A later correction")
    before = all_rows(context)

    result = send(content, "--reviewer", "dee", "--comment", "From the sheet")

    assert (result.exit_code, result.stdout) == (
        0,
        "0 applied, 0 pending, 0 rejected, 3 unchanged\n",
    )
    assert all_rows(context) == before


@pytest.mark.slow
@on_sqlite
@both_releases
def test_what_a_spreadsheet_does_to_untouched_cells_is_no_edit(api, labelled, send, released):
    rows = exported(api, released)
    rows["unnamed"] |= {"correct": "FALSE", "true_label": "7", "remarks": "3/1/2026"}
    result = send(as_csv(list(rows.values())).encode("cp1252", "replace"))
    assert result.stdout.endswith("0 rejected, 3 unchanged\n")


@on_sqlite
@both_releases
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"correct": "yes"}, ("true", "virginica", "Wrong\nAgreed")),
        ({"true_label": ""}, ("false", "", "Wrong\nAgreed")),
        ({"true_label": "setosa", "remarks": "See the key"}, ("false", "setosa", "See the key")),
        ({"remarks": ""}, ("false", "virginica", "")),
        ({"comment": "Checked"}, ("false", "virginica", "Wrong\nAgreed\nChecked")),
    ],
    ids=str,
)
@pytest.mark.slow
def test_an_edit_holds_against_two_reviewers_and_counts_once(
    api, context, labelled, send, released, edit, expected
):
    rows = [exported(api, released)["two"] | edit]

    assert send(rows).stdout == "1 applied, 0 pending, 0 rejected\n"

    assert cells(api) == expected
    answer = api.get("/v1/answers/two").json()
    assert (answer["label"], answer["true_label"]) == (expected[0] == "true", expected[1] or None)
    history = api.get("/v1/feedback?answer_id=two").json()
    assert [each["comment"] for each in history[:2]] == ["Wrong", "Agreed"]
    before = all_rows(context)
    assert send(rows).stdout.endswith("1 unchanged\n")
    assert all_rows(context) == before


@pytest.mark.slow
def test_an_overruled_reviewer_can_say_the_same_again(api, labelled, send):
    send([exported(api)["two"] | {"correct": "true"}], "--reviewer", "cy")
    say(api, "two", False, "bob", comment="Agreed")
    assert (label(api, "two"), exported(api)["two"]["labelled_by"]) == (False, "cy, bob")


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"correct": ""}, "is empty"),
        ({"labelled_by": "cy"}, "--reviewer"),
        ({"answer_id": "one", "correct": "true"}, "exported for the answer 'two'"),
        ({"export_key": "k:two:2"}, "changed or cut"),
        ({"correct": "true", "reviewer": "automated:script"}, "only a person"),
    ],
    ids=str,
)
def test_an_edit_that_cannot_hold_is_refused(api, context, labelled, send, edit, cause):
    rows, before = [exported(api)["two"] | edit], all_rows(context)
    result = send(rows)
    assert (result.exit_code, cause in result.stderr) == (1, True)
    assert all_rows(context) == before


@pytest.mark.slow
@on_sqlite
@both_releases
@pytest.mark.parametrize("reviewer", ["ann", "cy"])
def test_an_edit_does_not_undo_feedback_that_its_editor_never_saw(
    api, labelled, send, released, reviewer
):
    rows = [exported(api, released)["one"] | {"remarks": "Edited"}]
    say(api, "one", False, reviewer)
    result = send(rows)
    assert (result.exit_code, "again" in result.stderr, label(api, "one")) == (1, True, False)


@pytest.mark.slow
@on_sqlite
def test_a_released_export_does_not_make_an_evaluation_a_persons_word(api, labelled, send):
    say(api, "one", False, "evaluation:correctness")
    result = send([exported(api, released=True)["one"] | {"correct": "false"}])
    assert (result.exit_code, label(api, "one")) == (1, True)


@pytest.mark.slow
@on_sqlite
def test_remarks_are_refused_where_no_text_is_stored(make_context, api, labelled, monkeypatch):
    rows = as_csv([exported(api)["two"] | {"remarks": "Edited"}])
    bare = client_of(make_context(privacy={"store_text": False}))
    monkeypatch.setattr(Client, "post", lambda _, path, json: bare.post(path, json=json).json())
    result = CliRunner().invoke(app, ["feedback", "--file", "-"], rows)
    assert (result.exit_code, "cannot be stored" in result.stderr) == (1, True)


@pytest.mark.slow
@on_sqlite
def test_rows_added_to_an_export_and_plain_rows_are_votes(api, context, labelled, send):
    store(context, sure("new"))
    rows = [exported(api)["one"], {"answer_id": "new", "correct": "no", "remarks": "Added"}]
    assert send(rows).stdout == "1 applied, 0 pending, 0 rejected, 1 unchanged\n"
    assert cells(api, "new") == ("false", "", "Added")

    result = send("answer_id,correct,remarks\ntwo,yes,Mine\n")
    assert result.stdout == "0 applied, 0 pending, 0 rejected, 1 outvoted\n"
    assert cells(api) == ("false", "virginica", "Wrong\nAgreed\nMine")


SAVED_AS = {
    "007": "7",
    "1E5": "100000",
    "2e5": "2.00E+05",
    "1.10": "1.1",
    "12345678901234567": "12345678901234500",
    "22345678901234567": "2.23457E+16",
    "3-1": "1-Mar",
    "2026-03-01": "3/1/2026",
}


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize(("form", "applied"), [("keyed", 8), ("released", 3), ("typed", 0)])
def test_a_rewritten_id_never_labels_another_answer(api, context, send, form, applied):
    # Nothing in a typed row tells a date that was rewritten from the id of another answer.
    others = list(SAVED_AS.values())[: -2 if form == "typed" else None]
    store(context, *(sure(key, question=f"What of {key}?") for key in (*SAVED_AS, *others)))
    api.post("/v1/feedback", json=[{"id": key, "correct": True} for key in (*SAVED_AS, *others)])
    rows = {} if form == "typed" else exported(api, form == "released")

    edits = {meant: {"answer_id": saved, "correct": "no"} for meant, saved in SAVED_AS.items()}
    result = send([rows.get(meant, {}) | edit for meant, edit in edits.items()])

    assert result.stdout == f"{applied} applied, 0 pending, {8 - applied} rejected\n"
    wrong = {key for key, row in exported(api).items() if row["correct"] == "false"}
    assert (len(wrong), wrong <= SAVED_AS.keys()) == (applied, True)


@pytest.mark.slow
def test_ids_that_were_kept_as_text_are_taken_as_they_are(api, context, send):
    store(context, sure("007"), sure("7"), sure("8"))
    assert send("id,correct\n007,yes\n7,no\n").exit_code == 0
    assert (label(api, "007"), label(api, "7")) == (True, False)
    assert send("id,correct\n'7,yes\n8,yes\n").exit_code == 0
    assert (label(api, "7"), label(api, "8")) == (True, True)
    assert send('{"id": 7, "correct": false}').exit_code == 1
    assert send('{"id": "7", "correct": false}').exit_code == 0


@pytest.mark.slow
@on_sqlite
def test_a_long_reply_that_holds_a_table_is_only_a_cell(api, context, send):
    table = "x" * 140_000 + "\nid;correct\n" + "other;no\n" * 150
    store(context, sure("long", answer=table), sure("other"))
    say(api, "long", True)
    assert send(api.get("/v1/export?format=csv").content).stdout.endswith("rejected, 1 unchanged\n")
    assert label(api, "other") is None


@on_sqlite
@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("answers_first", [True, False])
@pytest.mark.slow
def test_an_export_gives_another_sidecar_its_labels(
    api, labelled, serve, tmp_path, form, answers_first
):
    path, service = tmp_path / "labels", serve()
    path.write_bytes(api.get(f"/v1/export?format={form}").content)
    arguments = ["feedback", "--file", str(path), "--url", service.url]
    records = list(map(sure, exported(api)))
    if answers_first:
        store(service.context, *records)

    assert [CliRunner().invoke(app, arguments).exit_code for _ in range(2)] == [0, 0]

    store(service.context, *records)
    shown = ("correct", "true_label", "remarks", "labelled_by")
    ours, theirs = (
        {key: [" ".join(row[name].split()) for name in shown] for key, row in exported(of).items()}
        for of in (api, client_of(service.context))
    )
    assert theirs == ours


@pytest.mark.slow
@on_sqlite
def test_edits_of_the_json_lines_export_hold_or_are_refused(api, labelled, send):
    lines = {each["id"]: each for each in map(json.loads, api.get("/v1/export").iter_lines())}
    lines["two"] |= {"label": True, "true_label": None}
    lines["unnamed"]["feedback"][0]["comment"] = "Edited"
    lines["one"]["feedback"][0]["correct"] = False

    result = send("\n".join(map(json.dumps, lines.values())))

    assert result.stdout == "2 applied, 0 pending, 1 rejected\n"
    assert cells(api) == ("true", "", "Wrong\nAgreed")
    assert cells(api, "unnamed") == ("false", "007", "Edited")


LABELS = [{"answer_id": "a1", "correct": False, "true_label": "b"}, {"ID": "a2", "label": "Yes"}]
JSON_FORMS = {
    "lines": "\n".join(map(json.dumps, LABELS)),
    "array": json.dumps(LABELS),
    "indented array": json.dumps(LABELS, indent=2),
    "indented objects": "\r\n".join(json.dumps(each, indent=2) for each in LABELS),
    "utf-16": "\n\n".join(map(json.dumps, LABELS)).encode("utf-16"),
}


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_is_read_in_its_usual_forms(api, context, send, form):
    store(context, sure("a1"), sure("a2"))
    result = send(JSON_FORMS[form])
    assert (result.exit_code, result.stdout) == (0, "2 applied, 0 pending, 0 rejected\n")
    assert (cells(api, "a1"), label(api, "a2")) == (("false", "b", ""), True)


@pytest.mark.slow
@on_sqlite
def test_a_bad_line_is_named_and_the_others_count(api, context, send):
    store(context, sure("a1", trace_id="t1"), sure("a2"))
    say(api, "a2", True)
    lines = [
        "Labels of week 3",
        '{"answer_id": "a1", "correct": tru',
        '{"answer_id": "a1", "corect": true}',
        '{"answer_id": "a1", "correct": true}',
        '{"name": "tone", "value": 0.5, "traceId": "t1"}',
        '{"correct": true}',
        '{"answer_id": "a2", "correct": null}',
    ]
    result = send("\n".join(lines))
    assert (result.exit_code, result.stdout) == (1, "3 applied, 0 pending, 4 rejected\n")
    assert all(f"line {line}: " in result.stderr for line in (1, 2, 3, 6))
    assert (label(api, "a1"), label(api, "a2")) == (True, None)
    assert api.get("/v1/answers/a1").json()["signals"]["tone"] == 0.5


@pytest.mark.parametrize(
    "content", ["[]", "id,correct\n", "id,correct\na1,\n", '{"id": "a1", "label": null}', "[1, 2]"]
)
def test_a_file_that_gives_no_label_is_an_error(content):
    with pytest.raises(InvalidInputError, match=r"no labels|no header"):
        CliRunner().invoke(app, ["feedback", "--file", "-"], content, catch_exceptions=False)


@pytest.mark.slow
@on_sqlite
def test_the_csv_has_doubt_findings_tags_and_signals(api, context):
    failed = [{"name": "refund", "error": "timed out"}]
    store(context, sure("a1", tools=failed, tags={"release": "7"}, signals={"policy": 0.4}))
    say(api, "a1", False)
    row, answer = exported(api)["a1"], api.get("/v1/answers/a1").json()
    assert float(row["doubt"]) == answer["doubt"]
    assert set(row["finding_codes"].split(", ")) == {each["code"] for each in answer["findings"]}
    assert json.loads(row["tags"]) == {"release": "7"}
    assert json.loads(row["signals"])["policy"] == 0.4


def mistake(api, answer_id):
    row = exported(api)[answer_id]
    return row["step"], row["turns_ago"], row["category"]


@pytest.mark.slow
@on_sqlite
def test_a_sheet_gives_steps_categories_and_verdicts_on_conversations(api, context, send):
    store(context, sure("a"), sure("b", session_id="s"), sure("c", session_id="s"))
    sheet = "answer_id,Session ID,correct,step,category\na,s,no,1.0,made_up\n,s,yes,,\na,,no,x,\n"
    result = send(sheet)
    assert result.stdout == "2 applied, 0 pending, 1 rejected\n"
    assert "line 4: its step is 'x', not a whole number" in result.stderr
    assert mistake(api, "a") == ("1", "", "made_up")
    assert (label(api, "b"), label(api, "c")) == (True, True)


@pytest.mark.slow
@on_sqlite
def test_an_exported_step_and_category_can_be_edited(api, context, send):
    store(context, sure("a"))
    say(api, "a", False, "ann", step=3, turns_ago=2, category="made_up")
    row = exported(api)["a"]
    assert "1 unchanged" in send([row]).stdout
    send([row | {"step": "0", "turns_ago": ""}], "--reviewer", "bob")
    assert mistake(api, "a") == ("0", "", "made_up")
    line = json.loads(api.get("/v1/export").text)
    assert "1 unchanged" in send(json.dumps(line)).stdout
    send(json.dumps(line | {"category": "other"}), "--reviewer", "bob")
    assert mistake(api, "a") == ("0", "", "other")


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_step_and_a_category_travel_to_an_answer_with_no_feedback(api, context, send, form):
    store(context, sure("a"))
    say(api, "a", False, "ann", step=3, turns_ago=2, category="made_up")
    file = api.get(f"/v1/export?format={form}").content
    with context.database.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM feedback")
    assert send(file).exit_code == 0
    assert mistake(api, "a") == ("3", "2", "made_up")
