from functools import lru_cache

import jsonschema_rs
import msgspec

from sidecar.domain.chat import ToolDefinition
from sidecar.domain.findings import StoredFinding
from sidecar.redaction.patterns import MARK
from sidecar.signals.conversation import RunCall, as_text
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured
from sidecar.signals.words import quoted

_MAX_SCHEMA_BYTES = 50_000


def measure(run: Run) -> Measurement:
    """A tool with no definition is passed over: a sub-agent or the app may have called it."""
    offered = {each.name: each for each in run.definitions if each.parameters}
    if not offered and any(not call.use.retriever for call in run.calls):
        return unmeasured("no_definitions")
    # After a hand-over, an earlier agent may have had another tool of the same name.
    for each in run.turn.call_request.tools if run.turn.call_request else ():
        if offered.get(each.name, each).parameters != each.parameters:
            del offered[each.name]
    checked = (_check(call, offered[call.name]) for call in run.calls if call.name in offered)
    return counted(filter(None, checked))


def _check(call: RunCall, definition: ToolDefinition) -> StoredFinding | None:
    arguments = call.use.arguments
    validator = _validator(msgspec.json.encode(definition.parameters))
    # A tool span may hold a lone argument bare, so other text is no proof of broken JSON.
    is_broken = isinstance(arguments, str) and arguments.lstrip().startswith("{")
    if validator is None or not (isinstance(arguments, dict) or is_broken):
        return None
    try:
        errors = list(validator.iter_errors(arguments))
    except ValueError:  # A value that JSON Schema cannot hold, such as a huge number.
        return None
    for error in errors:
        if not (isinstance(error.instance, str) and MARK in error.instance):
            return call.finding("invalid_argument", as_text(error.instance), quoted(error.message))
    return None


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator | None:
    """Schemas come from traces, so nothing is fetched, and patterns match in linear time."""
    if len(schema) > _MAX_SCHEMA_BYTES:
        return None
    try:
        return jsonschema_rs.validator_for(
            msgspec.json.decode(schema),
            validate_formats=False,
            offline=True,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


SIGNAL = Signal(
    name="invalid_arguments",
    title="Invalid arguments",
    description="Calls whose arguments break the JSON Schema of their tool.",
    stage="call",
    unit="count",
    needs=(),
    measure=measure,
    weight=0.3,
    findings={
        "invalid_argument": FindingKind(
            "Invalid argument", "The arguments break the schema of {tool}: {detail}.", "strong"
        )
    },
    reasons={"no_definitions": "the tools' definitions were not recorded: trace or send them"},
)
