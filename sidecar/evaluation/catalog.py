"""The tasks by name, each with the small model and the size that it is reported with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sidecar.demo.recording import MODEL as CHAT_MODEL
from sidecar.evaluation.tasks import boolq, intents, iris, pima
from sidecar.evaluation.tasks.task import QuestionSet, Split, TaskResources

_SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_T5_MODEL = "google/flan-t5-base"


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
