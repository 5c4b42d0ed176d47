"""The models that run in this process. Each is loaded once, and threads take turns on it."""

import threading
from collections.abc import Callable, Mapping, Sequence

from sidecar.providers.model import (
    ClosedQuestion,
    EntailmentModel,
    EntailmentPair,
    Model,
    Prompt,
    Reply,
    ReplyProbabilities,
)


class LoadedModels:
    """`loaded` holds models, by name, that this process has already paid to load."""

    def __init__(self, loaded: Mapping[str, Model] | None = None) -> None:
        self._loaded = loaded or {}
        self._models: dict[tuple[str, str], Model] = {}
        self._judge: EntailmentModel | None = None
        self._loading = threading.Lock()

    def model(self, name: str, device: str, load: Callable[[str, str], Model]) -> Model:
        with self._loading:
            if (name, device) not in self._models:
                model = self._loaded.get(name) or load(name, device)
                self._models[name, device] = _SharedModel(model)
            return self._models[name, device]

    def judge(self, load: Callable[[], EntailmentModel]) -> EntailmentModel:
        with self._loading:
            self._judge = self._judge or _SharedJudge(load())
            return self._judge


class _SharedModel:
    def __init__(self, model: Model) -> None:
        self.name, self._model, self._turn = model.name, model, threading.Lock()

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        with self._turn:
            return self._model.generate(prompts)

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        with self._turn:
            return self._model.weigh(questions)


class _SharedJudge:
    def __init__(self, judge: EntailmentModel) -> None:
        self.name, self._judge, self._turn = judge.name, judge, threading.Lock()

    def entails(self, claims: Sequence[EntailmentPair]) -> list[bool]:
        with self._turn:
            return self._judge.entails(claims)
