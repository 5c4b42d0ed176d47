"""Turns the text that a tool returned back into the value that it stands for."""

import ast
import json
import re
import warnings
from typing import Any

import msgspec

from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import clean, parse_json

# Python's parser is slow and recursive, so longer reprs stay text.
MAX_LITERAL_LENGTH = 100_000
_MAX_LAYERS = 6
_NOT_A_LITERAL = (
    SyntaxError,
    ValueError,
    TypeError,
    RecursionError,
    MemoryError,
    SystemError,  # Python 3.11's parser raises it when two threads meet in it.
    InvalidInputError,
)

# The parser warns of odd escapes, in the name of the file that it is told it reads.
_SOURCE = "<tool result>"
warnings.filterwarnings("ignore", module=_SOURCE)

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?(?:[eE][+-]?\d{1,2})?")
_CONSTANTS = {"true": True, "false": False, "True": True, "False": False}
_NAMES = {"true": True, "false": False, "null": None, "nan": None, "inf": None}
_STRING = re.compile("""('[^']*'|"[^"]*")""")
_NEXT_LINE = re.compile(r"[ \t\r]*\n\s*")
_JOINED = re.compile(r"[}\]][ \t\r]*\n\s*[{\[]")
_next_json = json.JSONDecoder().raw_decode
_CALL = re.compile(r"[A-Za-z_][\w.]*\(")
_GRADIENT = re.compile(r",\s+grad_fn=<\w+>\)")  # In the repr of a tensor, and not Python.
_MCP_KEYS = frozenset(
    {"content", "isError", "is_error", "structuredContent", "structured_content", "meta", "_meta"}
)
_FAILURE_FLAGS = ("isError", "is_error")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
# Calls whose repr wraps one plain value, such as `np.float32(0.5)` or `array([0.2, 0.8])`.
_TRANSPARENT = re.compile(r"array|tensor|Decimal|OrderedDict|Counter|(?:float|u?int|str|bool)\d*_?")


def parse_value(value: Any) -> Any:
    """Undo JSON, Python reprs and MCP text blocks, in layers. Anything else is returned as it is.

    Only the outside is undone: call it again on a nested string to look into that.
    """
    return parse_result(value)[0]


def parse_result(value: Any) -> tuple[Any, bool]:
    """`parse_value`, and whether any layer marks the result as an error, as MCP's does."""
    failed = False
    for _ in range(_MAX_LAYERS):
        if isinstance(value, str):
            inner = _parse_text(value)
        else:
            failed = failed or _marks_failure(value)
            inner = _unwrap_blocks(value)
        if inner is value:
            break
        value = inner
    return value, failed


def _marks_failure(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "jsonrpc" in value and value.get("error"):
        return True
    # Without content beside it, the flag may be data, as in the result of a search of logs.
    is_result = "content" in value or value.keys() <= {*_MCP_KEYS, "error", "message", "result"}
    return is_result and any(value.get(flag) is True for flag in _FAILURE_FLAGS)


def _parse_text(text: str) -> Any:
    stripped = text.strip()
    if stripped.startswith(("{", "[", '"')):
        try:
            return parse_json(stripped)
        except InvalidInputError:
            return _parse_joined(stripped) or _parse_repr(stripped, text)
    if stripped.endswith(")") and (stripped.startswith("(") or _CALL.match(stripped)):
        return _parse_repr(stripped, text)
    if _NUMBER.fullmatch(stripped):
        return parse_json(stripped)
    return _CONSTANTS.get(stripped, text)


def _parse_joined(source: str) -> list[Any] | None:
    """JSON values that each begin on a new line, as when the blocks of a result are joined."""
    if not _JOINED.search(source):
        return None
    values, position = [], 0
    try:
        while True:
            value, position = _next_json(source, position)
            values.append(clean(value))
            if not (gap := _NEXT_LINE.match(source, position)):
                return values if position == len(source) else None
            position = gap.end()
    except _NOT_A_LITERAL:
        return None


def _parse_repr(source: str, fallback: str) -> Any:
    if len(source) > MAX_LITERAL_LENGTH:
        return fallback
    source = _GRADIENT.sub(")", source)
    try:
        return clean(_plain_literal(source) or _evaluate(ast.parse(source, _SOURCE, "eval").body))
    except _NOT_A_LITERAL:
        return fallback


def _plain_literal(source: str) -> Any:
    """Most reprs become JSON with other quotes and constants, which parses ten times faster."""
    if "\\" in source or "\0" in source:
        return None
    pieces = _STRING.split(source)
    outside = "\0".join(pieces[::2])
    for constant, spelling in (("None", "null"), ("True", "true"), ("False", "false")):
        outside = outside.replace(constant, spelling)
    pieces[::2] = outside.split("\0")
    pieces[1::2] = [string[1:-1].replace('"', '\\"') for string in pieces[1::2]]
    try:
        return msgspec.json.decode('"'.join(pieces))
    except msgspec.DecodeError:
        return None


def _evaluate(node: ast.expr | None) -> Any:
    """Like `ast.literal_eval`, with the reprs of arrays and dataclasses. Nothing is run."""
    match node:
        case ast.Constant(value=int() as number) if number.bit_length() > 64:
            raise ValueError("too large a number")
        case ast.Constant(value=str() | int() | float() | None as constant):
            return constant
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_evaluate(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_evaluate(key): _evaluate(item) for key, item in zip(keys, values, strict=True)}
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            number = _evaluate(operand)
            return None if number is None else -number
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.Call():
            return _evaluate_call(node)
    raise ValueError("not a literal")


def _evaluate_call(call: ast.Call) -> Any:
    name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
    if len(call.args) == 1 and _TRANSPARENT.fullmatch(name):
        return _evaluate(call.args[0])
    if call.keywords and not call.args and name[:1].isupper():
        return {keyword.arg: _evaluate(keyword.value) for keyword in call.keywords}
    raise ValueError("not a literal")


def _unwrap_blocks(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {"jsonrpc", "id", "result"}:
            return value["result"]
        if isinstance(value.get("content"), list) and value.keys() <= _MCP_KEYS:
            structured = value.get("structuredContent") or value.get("structured_content")
            if structured:
                return structured
            inner = _unwrap_blocks(value["content"])
            return value if inner is value["content"] else inner
        return value["text"] if _is_text_block(value) else value
    if isinstance(value, list) and value and all(map(_is_text_block, value)):
        return _join_blocks([block["text"] for block in value])
    return value


def _is_text_block(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.get("type") in _TEXT_BLOCKS
        and isinstance(value.get("text"), str)
        and "score" not in value
    )


def _join_blocks(texts: list[str]) -> Any:
    """MCP servers send a list as one block for each item."""
    if len(texts) == 1:
        return texts[0]
    values = [_parse_text(text) for text in texts]
    return "\n".join(texts) if all(isinstance(item, str) for item in values) else values
