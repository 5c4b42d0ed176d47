"""Fisher's irises, put to the example app as it is."""

from functools import partial

from sidecar.demo.iris_app import SPECIES, IrisData, conversation_about
from sidecar.domain.errors import InvalidInputError
from sidecar.evaluation.tasks.task import (
    Question,
    QuestionSet,
    Split,
    TaskResources,
    classifier_checks,
)


def prepare(_resources: TaskResources, split: Split, petals: bool = False) -> QuestionSet:
    if split == "tune":
        raise InvalidInputError("Iris is too small to split, so it has nothing to tune on")
    irises = IrisData(petals)
    questions = [
        Question(
            str(number),
            flower.species,
            partial(conversation_about, flower, irises),
            partial(
                classifier_checks,
                dict(zip(irises.measured, flower.measurements, strict=True)),
                flower.species,
            ),
        )
        for number, flower in enumerate(irises.flowers)
    ]
    return QuestionSet(SPECIES, questions)
