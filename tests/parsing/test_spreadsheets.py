import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.parsing.json_values import clean_text
from sidecar.parsing.spreadsheets import may_be_saved_as, spellings
from sidecar.review.label_files.rows import id_in, key_of


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("007", "8"),
        ("0.5", "0.51"),
        ("12345678901234567", "1.23458E+16"),
        ("2026-03-01", "2026-01-03"),
        ("2026-03-01", "3/2/2026"),
        ("setosa", "Setosa"),
        ("\u65e5\u672c", "\u4e2d\u56fd"),
        ("x", ""),
    ],
)
def test_an_edit_is_not_taken_for_what_saving_does(text, cell):
    assert not may_be_saved_as(text, cell)


@pytest.mark.slow
@given(st.from_regex(r"[1-9][0-9]{0,8}(\.[0-9]?[1-9])?", fullmatch=True))
def test_every_spelling_of_a_number_has_its_value(cell):
    assert all(float(each) == float(cell) for each in spellings(cell))
    assert all(may_be_saved_as(each, cell) for each in spellings(cell))


@given(st.text(min_size=1).map(clean_text), st.text("0123456789.,-+eE/ "))
def test_a_key_gives_back_any_id_and_any_cell_can_be_compared(answer_id, cell):
    assert id_in(str(key_of(answer_id, [])), answer_id) == answer_id
    assert may_be_saved_as(cell, cell)
    assert may_be_saved_as("0", cell) in (True, False)
