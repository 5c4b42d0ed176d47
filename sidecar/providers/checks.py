"""Tries the configured models, for `sidecar doctor`."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from sidecar.config.resample import BackendSettings, ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import SettingsError, SidecarError, UnavailableError
from sidecar.providers.backends import Backends, configured_models, require_usable, uses_nli
from sidecar.providers.model import EntailmentPair, Model, Prompt, Reply, is_cut_by_thoughts

_PROBE = Prompt(ChatRequest((Message("user", "Name any colour."),)), n=3, max_tokens=8)
# Some models take plain chat, and refuse tools or calls that they did not sign.
_FINISHED_CALL = ChatRequest(
    (
        Message("user", "What is the weather in Paris? Answer in one word."),
        Message("assistant", tool_calls=(ToolCall("get_weather", {"city": "Paris"}, "call00001"),)),
        Message("tool", '{"sky": "sunny"}', tool_call_id="call00001"),
    ),
    tools=(
        ToolDefinition(
            "get_weather",
            "Gives the weather in a city.",
            {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
        ),
    ),
)

NOT_TRIED = "not tried, since no answer names a model for it; give a trace file, or send an answer"


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str


def check_backends(settings: Settings) -> list[Check]:
    """Loads each local model, and draws a few short replies from every model."""
    backends = Backends(settings)
    tries: dict[str, Callable[[], str]] = {
        place: partial(_try_model, backends, model)
        for place, model in configured_models(settings).items()
    }
    if settings.backends and uses_nli(settings):
        tries["resample.nli_model"] = partial(_try_nli, backends)
    return [_check(name, attempt) for name, attempt in tries.items()]


def with_traced_models(settings: Settings, traced: Sequence[str]) -> Settings:
    """Each backend with no `model` gets the first of these that it would be asked for."""
    asked: dict[int, str] = {}
    for name in traced:
        serving = (place for place, each in enumerate(settings.backends) if each.serves(name))
        asked.setdefault(next(serving, -1), name)
    backends = tuple(
        each.model_copy(update={"model": each.model or asked.get(place)})
        for place, each in enumerate(settings.backends)
    )
    return settings.model_copy(update={"backends": backends})


def _check(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, attempt())
    except SidecarError as error:
        return Check(name, False, str(error))


def _try_model(backends: Backends, settings: ModelSettings) -> str:
    require_usable(settings)
    name = settings.model or name_to_try(settings)
    if not name:
        return NOT_TRIED
    model = backends.model(settings, name)
    replies = [_reply(model, _PROBE, "")]
    found = [f"{name} gives samples"]
    if not any(completion.tokens for completion in replies[0].completions):
        found.append("it gives no logprobs, so predictive entropy needs the app's own")
    if settings.is_server and isinstance(settings, BackendSettings):
        vote = Prompt(_FINISHED_CALL, temperature=0, max_tokens=48)
        replies.append(_reply(model, vote, f"{name} gives samples, but not after a tool call: "))
        found.append("it takes a finished tool call")
    return "; ".join(filter(None, dict.fromkeys([*found, *(reply.note for reply in replies)])))


def _reply(model: Model, prompt: Prompt, preface: str) -> Reply:
    try:
        [reply] = model.generate([prompt])
    except UnavailableError as error:
        reply = Reply(problem=str(error))
    if reply.problem:
        raise SettingsError(preface + reply.problem)
    if all(c.filtered or c.refused or c.broken or is_cut_by_thoughts(c) for c in reply.completions):
        raise SettingsError(f"{preface}every reply was filtered, refused or broken off")
    return reply


def name_to_try(settings: ModelSettings) -> str | None:
    patterns = settings.models if isinstance(settings, BackendSettings) else ()
    names = (pattern.removesuffix("*") for pattern in patterns)
    return next(
        (name for name in names if name[-1:].isalnum() and not set(name) & set("*?[")), None
    )


def _try_nli(backends: Backends) -> str:
    judge = backends.nli()
    judge.entails([EntailmentPair("The sky is blue.", "The sky has a colour.")])
    return f"{judge.name} compares meanings"
