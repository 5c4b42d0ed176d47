import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.parsing.json_values import clean_text, parse_json

any_text = st.text(st.characters(exclude_categories=()))
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner) | st.dictionaries(any_text, inner),
    max_leaves=10,
)


@pytest.mark.slow
@given(any_json)
def test_whatever_python_writes_as_json_is_read_into_something_storable(value):
    parsed = parse_json(json.dumps(value).encode())

    written = json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
    assert parse_json(written) == parsed
    assert "\x00" not in repr(parsed).replace("\\\\", "").encode().decode("unicode_escape")


def test_inline_media_becomes_a_placeholder():
    uri = "data:image/png;base64," + "A" * 6_000_000
    assert clean_text(f"Look: {uri} there") == f"Look: [image/png, {len(uri)} characters] there"


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(TooLargeError, match="nested"):
        parse_json("[" * depth + "]" * depth)


@pytest.mark.parametrize("data", [b"", b"{", b"\xff\xfe\x00", b'{"a": "\xff"}'])
def test_what_is_not_json_is_refused(data):
    with pytest.raises(InvalidInputError, match="not valid JSON"):
        parse_json(data)
