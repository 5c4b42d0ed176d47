"""Opens the models that the settings name, each when it is first needed."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from importlib.util import find_spec

from sidecar.config.resample import ModelSettings
from sidecar.config.secret_files import read_secret
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError
from sidecar.domain.turn import Turn
from sidecar.providers.entailment import PromptedJudge
from sidecar.providers.meter import Meter, MeteredModel
from sidecar.providers.model import EntailmentModel, Model
from sidecar.providers.needs import Route, find_route

log = logging.getLogger(__name__)

_INSTALL = "install the extra: pip install 'llm-uncertainty-sidecar[local]'"
# A backend's patterns can let traces name any number of models on its server.
_SERVER_MODELS = 256
_NLI_RETRY_SECONDS = 600


class LoadedModels:
    """Loads each local model once, for all threads. `loaded` holds some already, by name."""

    def __init__(self, loaded: Mapping[str, Model] | None = None) -> None:
        self._loaded = loaded or {}
        self._models: dict[tuple[str, str, str], Model] = {}
        self._judge: EntailmentModel | None = None
        self._loading = threading.Lock()

    def model(
        self, name: str, device: str, load: Callable[[str, str], Model], dtype: str = "auto"
    ) -> Model:
        key = name, device, dtype
        with self._loading:
            if key not in self._models:
                self._models[key] = self._loaded.get(name) or load(name, device)
            return self._models[key]

    def judge(self, load: Callable[[], EntailmentModel]) -> EntailmentModel:
        with self._loading:
            self._judge = self._judge or load()
            return self._judge


class Backends:
    """`loaded` holds local models, by name, that this process has already paid to load.

    One thread uses it at a time. Those of several threads may share a `models`.
    """

    def __init__(
        self,
        settings: Settings,
        meter: Meter | None = None,
        stop: threading.Event | None = None,
        loaded: Mapping[str, Model] | None = None,
        models: LoadedModels | None = None,
    ) -> None:
        self._models = models or LoadedModels(loaded)
        self._settings = settings
        self._meter = meter or Meter()
        self._stop = stop
        self._local: dict[tuple[str, str, str], Model] = {}
        self._served = lru_cache(_SERVER_MODELS)(self._connect)
        self._nli_problem, self._nli_retry_at = "", 0.0

    def model(self, settings: ModelSettings, name: str) -> Model:
        """`name` is what to run when the settings name nothing."""
        name = settings.model or name
        if settings.is_server:
            return self._served(settings, name)
        key = name, settings.device, settings.dtype
        if key not in self._local:
            load = partial(self._load, dtype=settings.dtype)
            model = self._models.model(name, settings.device, load, settings.dtype)
            self._local[key] = MeteredModel(model, self._meter)
        return self._local[key]

    def judge(self, turn: Turn) -> EntailmentModel | str:
        """What compares meanings for this turn, or why nothing does."""
        resample = self._settings.resample
        if resample.judge == "rules":
            return 'rules cannot compare these texts, and [resample] judge is "rules"'
        route = find_route(turn, self._settings.backends)
        if uses_nli(self._settings):
            nli = self._nli_or_problem()
            has_server = isinstance(route, Route) and route.backend.is_server
            if not (isinstance(nli, str) and resample.judge == "auto" and has_server):
                return nli
        if resample.judge_server:
            return PromptedJudge(self.model(resample.judge_server, ""))
        if isinstance(route, str):
            return f"nothing can compare these texts: {route}; or {_INSTALL}"
        return PromptedJudge(self.model(route.backend, route.model))

    def nli(self) -> EntailmentModel:
        return self._models.judge(self._load_nli)

    def _load_nli(self) -> EntailmentModel:
        require_torch("the NLI model")
        from sidecar.providers.local import NliJudge

        resample = self._settings.resample
        return NliJudge(
            resample.nli_model, resample.nli_device, stop=self._stop, dtype=resample.nli_dtype
        )

    def _nli_or_problem(self) -> EntailmentModel | str:
        """A download that fails can take minutes, so it is not tried for every job."""
        if time.monotonic() >= self._nli_retry_at:
            try:
                return self.nli()
            except SettingsError as error:
                log.warning("%s", error)
                self._nli_problem = str(error)
                self._nli_retry_at = time.monotonic() + _NLI_RETRY_SECONDS
        return self._nli_problem

    def _load(self, name: str, device: str, dtype: str) -> Model:
        require_torch('kind = "transformers"')
        from sidecar.providers.local import LocalModel

        return LocalModel(name, device, stop=self._stop, dtype=dtype)

    def _connect(self, settings: ModelSettings, name: str) -> Model:
        from sidecar.providers.server import ServerModel

        return ServerModel(settings, name, api_key(settings), self._meter, self._stop)


def has_torch() -> bool:
    return all(find_spec(package) for package in ("torch", "transformers"))


def uses_nli(settings: Settings) -> bool:
    resample = settings.resample
    return resample.judge == "nli" or (
        resample.judge == "auto" and not resample.judge_server and has_torch()
    )


def api_key(settings: ModelSettings) -> str | None:
    if settings.api_key_file:
        key = read_secret(settings.api_key_file, "api_key_file").strip()
        if not (key.isascii() and key.isprintable()):
            raise SettingsError("the file that api_key_file names holds more than a key")
        return key
    if not settings.api_key_env:
        return None
    key = os.environ.get(settings.api_key_env, "").strip()
    # The setting is not quoted unless it looks like a name: people paste the key itself there.
    named = settings.api_key_env.isidentifier() and settings.api_key_env.isupper()
    variable = settings.api_key_env if named else "that `api_key_env` names"
    if not key:
        raise SettingsError(f"set the environment variable {variable} to the model server's key")
    if not (key.isascii() and key.isprintable()):
        raise SettingsError(f"the environment variable {variable} holds more than a key")
    return key


def configured_models(settings: Settings) -> dict[str, ModelSettings]:
    """By the name of their place in the settings."""
    resample = settings.resample
    models: dict[str, ModelSettings | None] = {
        f"backends[{index}]": backend for index, backend in enumerate(settings.backends)
    }
    models |= {
        "resample.paraphraser": resample.paraphraser,
        "resample.judge_server": resample.judge_server,
        "judge.backend": settings.judge.backend if settings.judge.enabled else None,
    }
    return {place: model for place, model in models.items() if model}


def require_usable(model: ModelSettings) -> None:
    if model.is_server:
        from sidecar.providers.server.registry import open_api

        open_api(model, model.model or "", api_key(model))
        return
    require_torch('kind = "transformers"')
    if model.device not in ("auto", "cpu"):
        from sidecar.providers.local.loading import choose_device

        choose_device(model.device)


def require_torch(user: str) -> None:
    if not has_torch():
        raise SettingsError(f"{user} needs torch and transformers; {_INSTALL}")


def require_installed(settings: Settings) -> None:
    """Fail now, without loading or calling anything, for what would fail every job."""
    for place, model in configured_models(settings).items():
        try:
            require_usable(model)
        except SettingsError as error:
            raise SettingsError(f"{place}: {error}") from None
    if settings.resample.judge == "nli":
        require_torch('[resample] judge = "nli"')
