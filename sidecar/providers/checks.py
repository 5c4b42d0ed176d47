"""Tries the configured models, for `sidecar doctor`."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from sidecar.config.resample import BackendSettings, ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Message
from sidecar.domain.errors import SettingsError, SidecarError
from sidecar.providers.backends import Backends, configured_models, require_usable, uses_nli
from sidecar.providers.model import EntailmentPair, Prompt

_PROBE = Prompt(ChatRequest((Message("user", "Name any colour."),)), n=3, max_tokens=8)


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str


def check_backends(settings: Settings) -> list[Check]:
    """Loads each local model, and draws three short replies from every model."""
    backends = Backends(settings)
    tries: dict[str, Callable[[], str]] = {
        place: partial(_try_model, backends, model)
        for place, model in configured_models(settings).items()
    }
    if settings.backends and uses_nli(settings):
        tries["resample.nli_model"] = partial(_try_nli, backends)
    return [_check(name, attempt) for name, attempt in tries.items()]


def _check(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, attempt())
    except SidecarError as error:
        return Check(name, False, str(error))


def _try_model(backends: Backends, settings: ModelSettings) -> str:
    require_usable(settings)
    name = settings.model or _name_to_try(settings)
    if not name:
        return "not tried, since only a trace would name its model; set `model` to try it"
    [reply] = backends.model(settings, name).generate([_PROBE])
    if reply.problem:
        raise SettingsError(reply.problem)
    found = [f"{name} gives samples"]
    if not any(completion.tokens for completion in reply.completions):
        found.append("it gives no logprobs, so predictive entropy needs the app's own")
    return "; ".join(filter(None, [*found, reply.note]))


def _name_to_try(settings: ModelSettings) -> str | None:
    patterns = settings.models if isinstance(settings, BackendSettings) else ()
    names = (pattern.removesuffix("*") for pattern in patterns)
    return next(
        (name for name in names if name[-1:].isalnum() and not set(name) & set("*?[")), None
    )


def _try_nli(backends: Backends) -> str:
    judge = backends.nli()
    judge.entails([EntailmentPair("The sky is blue.", "The sky has a colour.")])
    return f"{judge.name} compares meanings"
