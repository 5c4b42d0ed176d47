"""Session ids, user ids and tags, which any span, log record or resource may have."""

from typing import Any

from msgspec import Struct

from sidecar.traces.shapes.values import decode, mapping, name, sequence

# Where frameworks put the metadata that an app gives them, under names that the app chooses.
_METADATA_PREFIXES = (
    "traceloop.association.properties.",
    "ai.telemetry.metadata.",
    "ai.settings.context.",
    "langfuse.trace.metadata.",
    "langsmith.metadata.",
    "metadata.",
)
_METADATA = "metadata"  # OpenInference keeps it as one JSON object.


def _app_keys(*names: str) -> tuple[str, ...]:
    return tuple(prefix + each for each in names for prefix in (*_METADATA_PREFIXES, ""))


# Each list has the preferred key first.
_SESSIONS = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "mlflow.trace.session",
    "gcp.vertex.agent.session_id",
    *_app_keys("session_id", "sessionId", "conversation_id", "conversationId", "chat_id", "chatId"),
    # Alone, these name a thread of the operating system.
    *(prefix + each for each in ("thread_id", "threadId") for prefix in _METADATA_PREFIXES),
    "metadata.langfuse_session_id",
)
_USERS = (
    "user.id",
    "enduser.id",
    "enduser.pseudo.id",
    "langfuse.user.id",
    "mlflow.trace.user",
    "gen_ai.user.id",
    "gen_ai.request.user",
    "llm.user",
    *_app_keys("user_id", "userId"),
    "metadata.langfuse_user_id",
    "metadata.user_api_key_end_user_id",
)
_RELEASES = (
    "langfuse.release",
    *(prefix + "release" for prefix in _METADATA_PREFIXES),
    "service.version",
    "langfuse.version",
    "gen_ai.agent.version",
)
_ENVIRONMENTS = (
    "langfuse.environment",
    *(prefix + "environment" for prefix in _METADATA_PREFIXES),
    "deployment.environment.name",
    "deployment.environment",
)
_PROMPT_NAMES = (
    "gen_ai.prompt.name",
    "langfuse.observation.prompt.name",
    "traceloop.prompt.key",
    "prompt.id",
    *_app_keys("prompt_name", "promptName"),
)
_PROMPT_VERSIONS = (
    "gen_ai.prompt.version",
    "langfuse.observation.prompt.version",
    "traceloop.prompt.version",
    "traceloop.prompt.version_name",
    "traceloop.prompt.version_hash",
    "llm.prompt_template.version",
    *_app_keys("prompt_version", "promptVersion"),
)
_LINKED_PROMPTS = "mlflow.linkedPrompts"
_LISTS = (_SESSIONS, _USERS, _RELEASES, _ENVIRONMENTS, _PROMPT_NAMES, _PROMPT_VERSIONS)
# The list that each key is in, and its place there.
_PLACES = {key: (kind, rank) for kind, keys in enumerate(_LISTS) for rank, key in enumerate(keys)}

KEYS = frozenset({*_PLACES, _METADATA, _LINKED_PROMPTS})


class Identifiers(Struct, frozen=True):
    session_ids: tuple[str, ...] = ()
    user_ids: tuple[str, ...] = ()
    tags: dict[str, str] | None = None


_NONE = Identifiers()


def identifiers_in(attributes: dict[str, Any], resource: Identifiers = _NONE) -> Identifiers:
    """The tags of the attributes, and their ids followed by those of their resource."""
    if KEYS.isdisjoint(attributes):
        return Identifiers(resource.session_ids, resource.user_ids)
    attributes = _unpacked(attributes)
    found: list[list[str]] = [[] for _ in _LISTS]
    for key in sorted(_PLACES.keys() & attributes.keys(), key=_PLACES.__getitem__):
        found[_PLACES[key][0]] += _names(attributes[key])
    sessions, users, releases, environments, prompts, versions = found
    tags = {
        "release": releases[0] if releases else None,
        "prompt": name("@".join(prompts[:1] + versions[:1])),
        "environment": environments[0] if environments else None,
    }
    return Identifiers(
        tuple(dict.fromkeys((*sessions, *resource.session_ids))),
        tuple(dict.fromkeys((*users, *resource.user_ids))),
        {key: value for key, value in tags.items() if value} or None,
    )


def _unpacked(attributes: dict[str, Any]) -> dict[str, Any]:
    """With what JSON attributes hold under keys of its own."""
    more = {}
    if _METADATA in attributes:
        metadata = mapping(decode(attributes[_METADATA])[0])
        more = {f"{_METADATA}.{key}": value for key, value in metadata.items()}
    if _LINKED_PROMPTS in attributes:
        for prompt in map(mapping, sequence(decode(attributes[_LINKED_PROMPTS])[0])[:1]):
            more |= {"prompt_name": prompt.get("name"), "prompt_version": prompt.get("version")}
    return more | attributes if more else attributes


def _names(value: Any) -> list[str]:
    if isinstance(value, float):
        value = str(value)
    # MLflow and Langfuse write some attributes as JSON.
    if isinstance(value, str) and len(value) > 2 and value[0] == value[-1] == '"':
        value = value[1:-1]
    names = map(name, value if isinstance(value, list) else [value])
    return [each for each in names if each and each not in ("None", "null")]
