"""Numbers replies by meaning. A judge is loaded only when the rules are not enough."""

from collections.abc import Sequence

from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence, Sample
from sidecar.evidence.task import TurnInProgress
from sidecar.providers.backends import Backends
from sidecar.providers.entailment import JudgeError, Sameness, tokens_spent
from sidecar.uncertainty import assess, group_meanings, known_labels


class Grouper:
    def __init__(self, settings: Settings, backends: Backends) -> None:
        self._settings = settings
        self._backends = backends

    def labels(self, case: TurnInProgress) -> tuple[str, ...]:
        return known_labels(case.turn, assess(case.turn, Evidence(), self._settings.tools))

    def number(
        self, case: TurnInProgress, samples: Sequence[Sample], score: str, are_options: bool = False
    ) -> dict[str, int]:
        """The meaning of each text; or nothing, with the reason under `score`.

        The options of a closed set differ, but for spellings that the rules know to be one.
        """
        texts = list(dict.fromkeys(sample.text for sample in samples if not sample.is_call))
        labels = self.labels(case)
        meanings = group_meanings(texts, labels, _all_differ if are_options else None)
        if meanings is None:
            meanings = self._judge(case, texts, labels, score)
        if meanings is None:
            return {}
        numbers = dict(zip(texts, meanings, strict=True))
        # Calls are canonical text, so only equal ones mean the same.
        for sample in samples:
            numbers.setdefault(sample.text, max(numbers.values(), default=-1) + 1)
        return numbers

    def _judge(
        self, case: TurnInProgress, texts: list[str], labels: Sequence[str], score: str
    ) -> list[int] | None:
        if case.sameness is None:
            judge = self._backends.judge(case.turn)
            if isinstance(judge, str):
                case.explain(score, judge)
                return None
            case.sameness = Sameness(judge, case.turn.question)
        judge = case.sameness.judge
        before = tokens_spent(judge)
        try:
            meanings = group_meanings(texts, labels, case.sameness)
            case.update(judge=judge.name)
        except JudgeError as error:
            case.explain(score, str(error))
            meanings = None
        case.spend(tokens_spent(judge) - before)
        return meanings


def _all_differ(pairs: list[tuple[str, str]]) -> list[bool]:
    return [False] * len(pairs)
