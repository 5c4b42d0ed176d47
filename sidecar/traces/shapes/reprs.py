"""Python reprs, which some instrumentors record in place of JSON."""

import re
from typing import Any

from sidecar.parsing.literals import MAX_LITERAL_LENGTH, parse_value
from sidecar.traces.shapes.values import mapping

# One that never closes counts too, or each of its escaped quotes would start another search.
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
# A string, or outside one a member of an enum or an object that has no literal form.
_PIECE = re.compile(rf"({_STRING})|<[\w.]+: ('\w*')>|<(?:[^<>]|<\w+>){{1,300}}>")
_OPENING = re.compile(
    r"""["\[\s]{0,3}(?:[A-Z]\w{1,60}\((?:\s|\\n){0,9}\w{1,60}=|<[\w. <>]{1,200} at 0x"""
    r"|\w{1,40}=(?:'[^']{0,2000}'|None|\[\]) \w{1,40}=)"
)


def is_repr(text: str) -> bool:
    """Whether text opens like an object's repr, such as `Response(message=` or `<Foo at 0x`."""
    return _OPENING.match(text) is not None


def fields_of_repr(value: Any) -> dict[str, Any]:
    """The fields of the repr of a dataclass or a dictionary. Empty for anything else."""
    if not isinstance(value, str) or len(value) > MAX_LITERAL_LENGTH:
        return {}
    if not (is_repr(value) or value.startswith("{'")):
        return {}
    return mapping(parse_value(_PIECE.sub(lambda found: found[1] or found[2] or "None", value)))
