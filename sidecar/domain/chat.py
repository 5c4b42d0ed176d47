"""A model call, in one shape for every provider and tracing library."""

from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]
ToolChoice = Literal["none", "required"]

# How the messages begin that frameworks send in the user's role: results, and prompts to go on.
NOT_THE_USER = (
    *("Observation:", "<tool_response>"),
    *("<turn_budget>", "[[ ## turn_budget ## ]]"),  # DSPy
    *("For context: below is a transcript", "For context:\n["),  # Google ADK
    "Now proceed and carry out this plan.",  # smolagents
)


class ToolCall(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: Any = None
    id: str | None = None


class Message(Struct, frozen=True, omit_defaults=True):
    """A tool's result is a message of role `tool`, holding the text that the model saw."""

    role: Role
    content: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    failed: bool = False  # The trace marks this result as an error.


class ToolDefinition(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool = False  # The provider makes the arguments follow the schema.
    read_only: bool | None = None  # What its MCP annotations say, if anything.


class ChatRequest(Struct, frozen=True, omit_defaults=True):
    """Every tool message follows the assistant message that holds its call, with a matching id."""

    messages: tuple[Message, ...]
    tools: tuple[ToolDefinition, ...] = ()
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    response_format: dict[str, Any] | None = None
    schema_unknown: bool = False  # The trace says JSON, and not whether a schema was set.
    tool_choice: ToolChoice | None = None  # None leaves it to the model.
    allowed_tools: tuple[str, ...] = ()  # The only ones that may be called, if any are named.
    reasoning_effort: str | None = None

    @property
    def forced_tool(self) -> str | None:
        is_forced = self.tool_choice == "required" and len(self.allowed_tools) == 1
        return self.allowed_tools[0] if is_forced else None


class Token(Struct, frozen=True, array_like=True, gc=False):
    """`logprob` is as reported, sentinels included; None stands for NaN, infinity or null."""

    logprob: float | None
    text: str | None = None
