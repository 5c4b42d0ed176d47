"""Finds credentials: by their own form, and by the name that they are given under."""

from collections.abc import Iterator

from sidecar.redaction.credentials.assigned import NAME_ENDS, assigned_values
from sidecar.redaction.credentials.forms import formed_values


def credentials_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends. They may overlap, and are in no order."""
    folded = _folded(text)
    yield from formed_values(text, folded)
    yield from assigned_values(text, folded)


def may_hold_credentials(text: str) -> bool:
    """Quick, and true of the JSON of any value that holds one, at whatever depth."""
    folded = _folded(text)
    return any(end.search(folded) for end in NAME_ENDS) or any(formed_values(text, folded))


def _folded(text: str) -> bytes:
    """In lower case with one byte for each character, so that positions stay the same."""
    return text.encode("ascii", "replace").lower()
