"""Signs that a turn was not read as its app meant it, each with the cause and the fix."""

import re
from typing import NamedTuple

from sidecar.domain.turn import Turn
from sidecar.traces.assembly.conversation import UNNAMED_TOOL
from sidecar.traces.conventions import library_name
from sidecar.traces.shapes.reprs import is_repr

_NO_TOOL_NAME = "have a tool with no name"

# What an agent writes for its framework to run. Code that is shown to a user is in a fence.
_SCRIPT = re.compile(
    r"\A\s*(?:Thought:|<code>|<tool_call>|<function=|\[\[ ## \w+ ## \]\])"
    r"|^[ \t]{0,20}(?:final_answer\(|Action Input:)",
    re.M,
)
_RESPONSE = re.compile(r"""\s*\{["'](?:id|role|choices|generations|messages?)["']: ?""")
_MESSAGE = re.compile(r"""["']role["']: ?["'](?:assistant|model)["']""")
_WRAPPER = re.compile(r"tool|execute_tool|.*\.(?:__call__|a?call)")
_LOOKED_AT = 4000
_ON_THE_AGENT = (
    "give the agent's root span the question and the answer as text, in gen_ai.input.messages "
    "and gen_ai.output.messages or in input.value and output.value"
)


class Misreading(NamedTuple):
    symptom: str  # Follows a number of answers.
    cause: str

    @property
    def is_of_text(self) -> bool:
        return self.symptom != _NO_TOOL_NAME


def misreadings_of(turn: Turn) -> list[Misreading]:
    """None for a record, which says what its sender meant."""
    if turn.is_record or not turn.part_ids:
        return []
    library, found = library_name(turn.library), []
    answer = (turn.answer or "")[:_LOOKED_AT]
    if _is_dump(answer) or is_repr(turn.question or ""):
        cause = (
            f"{library} recorded an object in place of its text: instrument the model's client "
            f"too, or {_ON_THE_AGENT}"
        )
        found.append(Misreading("look like a Python repr or a raw response", cause))
    elif _SCRIPT.search(answer.partition("```")[0]):
        cause = f"{library} traced what the agent wrote for its framework, not what came of it: "
        found.append(Misreading("look like an agent's code or markup", cause + _ON_THE_AGENT))
    names = {use.name for use in turn.tools if not use.retriever}
    if UNNAMED_TOOL in names:
        cause = (
            f"{library} recorded a tool's result without its call: wrap each turn in one parent "
            "span, so that its model calls share a trace"
        )
        found.append(Misreading(_NO_TOOL_NAME, cause))
    elif any(map(_WRAPPER.fullmatch, names)):
        cause = (
            f"{library} names a tool's span after a wrapper: use the framework's OpenInference "
            "instrumentor, or set gen_ai.tool.name on those spans"
        )
        found.append(Misreading(_NO_TOOL_NAME, cause))
    return found


def _is_dump(answer: str) -> bool:
    return is_repr(answer) or bool(_RESPONSE.match(answer) and _MESSAGE.search(answer))
