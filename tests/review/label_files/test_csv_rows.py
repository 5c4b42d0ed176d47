import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Feedback
from sidecar.review.label_files.csv_rows import read_sheet

CLEAN = 'answer_id,correct,comment\na1,yes,"Tr\u00e8s bien, merci"\na2,no,\n'
LABELS = [Feedback(True, "a1", comment="Tr\u00e8s bien, merci"), Feedback(False, "a2")]


def rows(text):
    return list(read_sheet(text.encode() if isinstance(text, str) else text))


def separated(separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


FORMS = {
    **{f"separated by {each!r}": separated(each) for each in ",;\t|: "},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "sep line": "sep=^\n" + separated("^"),
    "cr": CLEAN.replace("\n", "\r"),
    "title rows": "Labels; id; correct\n,,\nWeek 3,,\n\n" + CLEAN,
    "title with a quote": '"Labels\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace("a1,yes,", " a1\u00a0, yes , ").replace('merci"', 'merci" '),
    "header spellings": CLEAN.replace(
        "answer_id,correct,comment", "Answer ID,Correct? (y/n),Notes"
    ),
    "two files joined": CLEAN.replace("a2", "\ufeffanswer_id,correct,comment\na2"),
    "unquoted last comment": CLEAN.replace('"', ""),
    "text formula": CLEAN.replace("a1", '="a1"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sheet_as_people_save_it_reads_like_a_clean_one(form):
    assert [row.feedback for row in rows(FORMS[form])] == LABELS


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("TRUE", "FALSE"),
        ("1", "0"),
        ("1.0", "0,00"),
        ("1E+00", "\uff10"),
        ("Y", "n"),
        ("WAHR", "FAUX"),
        ("Correct", "incorrect"),
        ("\u2714\ufe0f", "\u274c"),
    ],
)
def test_verdicts_have_many_spellings(yes, no):
    assert [row.feedback.correct for row in rows(f"id;label\na;{yes}\nb;{no}")] == [True, False]


def test_a_numeric_id_that_became_a_float_is_whole_again():
    found = rows("id,correct\n1001.0,1\n0012,1\n1.5,1")
    assert [row.feedback.id for row in found] == ["1001", "0012", "1.5"]


def test_two_columns_need_no_header():
    assert [row.feedback for row in rows("a1\tyes\na2\t0\n")] == [
        Feedback(True, id="a1"),
        Feedback(False, id="a2"),
    ]


def test_an_export_comes_back_with_its_guards_removed_and_its_blank_labels_skipped():
    first, second = rows(
        "answer_id,trace_id,question,label,correct,true_label\n"
        "'-a1,t1,\"Two\nlines\",x,false,'\uff1db\n"
        "a2,t2,Q,x,,\n"
    )
    assert first.feedback == Feedback(False, "-a1", true_label="\uff1db")
    assert (second.line, second.feedback, second.problem) == (4, None, None)


def test_a_row_without_a_usable_answer_id_falls_back_on_its_other_ids():
    found = rows("answer_id,trace_id,correct\n,t1,1\n1.2E+15,t2,1\n12e45,t3,1")
    assert [row.feedback.trace_id or row.feedback.answer_id for row in found] == [
        "t1",
        "t2",
        "12e45",
    ]


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ("a9,maybe", "'maybe' is not"),
        ("a9,2", "'2' is not"),
        (",yes", "no id"),
        ("1.23457E+15,yes", "import that column as text"),
        ('"a9,yes', "never closed"),
        ("a9,yes,no", "more cells"),
        ("a9;yes", "one cell"),
        ("x" * 300 + ",yes", "200"),
    ],
    ids=lambda value: value[:20],
)
def test_a_row_that_cannot_be_used_is_named_and_the_rest_count(bad, problem):
    first, unusable, last = rows(f"Title\nid,correct\na1,yes\n\n{bad}\na2,no\n")
    assert (first.feedback.id, last.feedback.id) == ("a1", "a2")
    assert unusable.line == 5
    assert problem in unusable.problem


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no header"),
        (b"id,wrong\na1,yes\n", "no header"),
        (b"a1,yes,no\n", "no header"),
        (b"PK\x03\x04...", "save it as CSV"),
    ],
)
def test_a_file_that_is_no_sheet_of_labels_is_refused(data, message):
    with pytest.raises(InvalidInputError, match=message):
        rows(data)


COMMENTS = st.text('ab,;\t|" \n', min_size=1).map(lambda text: f"x{text}x")


@pytest.mark.slow
@given(st.lists(st.tuples(st.booleans(), COMMENTS), min_size=1), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(labels, separator):
    out = io.StringIO()
    table = [(f"a{n}", comment, correct) for n, (correct, comment) in enumerate(labels)]
    csv.writer(out, delimiter=separator).writerows([("id", "comment", "correct"), *table])
    found = [row.feedback for row in rows(out.getvalue())]
    assert [(each.id, each.comment, each.correct) for each in found] == table
