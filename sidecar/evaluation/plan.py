"""The tasks by name, and the settings of the sidecars that an evaluation runs side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sidecar.config.load import settings_from
from sidecar.config.resample import BackendSettings
from sidecar.config.settings import Settings
from sidecar.demo.recording import MODEL as CHAT_MODEL
from sidecar.domain.errors import SettingsError
from sidecar.evaluation.tasks import boolq, intents, iris, pima
from sidecar.evaluation.tasks.task import QuestionSet, Split, TaskResources

_SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_T5_MODEL = "google/flan-t5-base"
POLICIES = ("never", "needed", "always")

_NO_ENSEMBLE = {"when": "always", "paraphrases": 0}
_ANSWER_ONLY = _NO_ENSEMBLE | {"marginal": "never"}
# What each sidecar changes in [resample].
ARMS: dict[str, dict[str, Any]] = {
    **{policy: {"when": policy} for policy in POLICIES},
    "sampled": _ANSWER_ONLY | {"closed_mass": 1.0},  # Samples alone, as in the paper.
    "marginal": _NO_ENSEMBLE | {"marginal": "always"},  # Also where it is no default.
    # These two only tell which of the tokens of "always" each score spent.
    "answer": _ANSWER_ONLY,
    "no_ensemble": _NO_ENSEMBLE,
}
# Every answer must be measured, however slow the model is.
_UNLIMITED = {"tokens_per_hour": 10**12, "deadline": "30d", "max_age": "30d", "max_queue": 10**6}
# The user's database, brokers and webhooks are left out.
_KEPT_SECTIONS = {"resample", "flag", "tools"}


@dataclass(frozen=True)
class Task:
    name: str
    prepare: Callable[[TaskResources, Split], QuestionSet]
    model: str
    questions: int
    # Only where the call is the decision. Elsewhere the ensemble would cost most and add least.
    votes: bool = False
    paraphraser: str = _SMALL_CHAT_MODEL  # For the default model, which cannot reword.
    embeds: bool = False


TASKS = {
    task.name: task
    for task in (
        Task("iris", iris.prepare, CHAT_MODEL, 150),
        Task("iris4", partial(iris.prepare, petals=True), _SMALL_CHAT_MODEL, 150),
        Task("pima", pima.prepare, _SMALL_CHAT_MODEL, 300),
        Task("boolq", boolq.prepare, _T5_MODEL, 300, embeds=True),
        Task("intents", intents.prepare, _T5_MODEL, 179, votes=True),
    )
}


@dataclass(frozen=True, kw_only=True)
class Options:
    output: Path
    data: Path | None = None
    split: Split = "report"
    count: int | None = None
    seed: int = 0
    model: str | None = None
    device: str | None = None


def task_settings(task: Task, given: Settings, options: Options) -> dict[str, Any]:
    """The values that all of a task's sidecars share. Its one backend names its model."""
    values = given.model_dump(include=_KEPT_SECTIONS, exclude_unset=True)
    backend = _backend(task, given, options)
    defaults: dict[str, Any] = {} if task.votes else {"paraphrases": 0}
    if task.votes and not given.backends and backend["model"] == task.model:
        defaults["paraphraser"] = backend | {"model": task.paraphraser}
    resample = defaults | values.get("resample", {}) | _UNLIMITED | {"step_votes": 0}
    return values | {"backends": [backend], "resample": resample, "judge": {"enabled": False}}


def arm_settings(shared: dict[str, Any], arm: str, **others: Any) -> Settings:
    return settings_from(shared | {"resample": shared["resample"] | ARMS[arm]} | others)


def _backend(task: Task, given: Settings, options: Options) -> dict[str, Any]:
    backend: dict[str, Any] = {"kind": "transformers", "model": task.model}
    if given.backends:
        chosen = _choose(given.backends, options.model)
        backend = chosen.model_dump(exclude_unset=True, exclude={"models"})
        backend["model"] = chosen.model or _only_name(chosen)
    backend |= {"model": options.model} if options.model else {}
    backend |= {"device": options.device} if options.device else {}
    if not backend["model"]:
        raise SettingsError("the backend names no model to evaluate; give --model")
    return backend


def _choose(backends: tuple[BackendSettings, ...], model: str | None) -> BackendSettings:
    if model is None:
        return backends[0]
    named = [each for each in backends if each.model == model]
    matching = named or [each for each in backends if each.serves(model)]
    if not matching:
        raise SettingsError(f"no backend matches the model {model!r}; add it to one's `models`")
    return matching[0]


def _only_name(backend: BackendSettings) -> str | None:
    first, *others = backend.models
    return None if others or set(first) & set("*?[") else first
