"""The Pima diabetes records: the model calls a logistic regression, and words its result."""

import csv
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sidecar.demo.agent import Conversation, example
from sidecar.demo.classifier import FOLDS, OutOfFold, numeric_tool
from sidecar.domain.chat import Message, ToolCall
from sidecar.domain.errors import InvalidInputError
from sidecar.evaluation.data import DataFile
from sidecar.evaluation.tasks.task import (
    Question,
    QuestionSet,
    Split,
    TaskResources,
    classifier_checks,
    split_of,
)

SOURCE = DataFile(
    ("pima-indians-diabetes.csv", "pima-indians-diabetes.data.csv", "diabetes.csv"),
    (
        "https://raw.githubusercontent.com/jbrownlee/Datasets/"
        "d20fcb6402ae34e653d4513b00f39257bb37ed7f/pima-indians-diabetes.csv",
    ),
    "6bfe5d0f379d17a0e0819b996407e3c09bf80febd4287f2ed212190dfff154af",
)
LABELS = ("negative", "positive")

_COLUMNS = ("pregnancies", "glucose", "pressure", "skin", "insulin", "bmi", "pedigree", "age")
_TOOL = numeric_tool("screen_diabetes", "Screens a patient for diabetes.", _COLUMNS)
_INSTRUCTIONS = "You screen for diabetes. Call the tool, then give its label in one short sentence."
_ANSWER = "The result is {label}."
_EXAMPLES = (  # Invented.
    (5, 171, 78, 33, 190, 37.4, 0.712, 47),
    (1, 92, 64, 0, 0, 24.9, 0.205, 23),
    (3, 131, 70, 27, 115, 31, 0.36, 34),
    (7, 146, 82, 0, 0, 33.8, 0.451, 41),
)
_MAX_TOKENS = 128


def prepare(resources: TaskResources, split: Split) -> QuestionSet:
    table = read_table(*resources.data.read(SOURCE))
    rows, outcomes = table[:, :-1], table[:, -1].astype(int)
    steps = FunctionTransformer(_unknown_as_nan), SimpleImputer(strategy="median"), StandardScaler()
    classifier = OutOfFold(make_pipeline(*steps, LogisticRegression()), rows, outcomes, LABELS)
    examples = _examples(classifier)
    questions = []
    for row, outcome, fold in zip(rows.tolist(), outcomes, classifier.folds, strict=True):
        arguments, truth = _arguments(row), LABELS[outcome]
        if split_of(key := _question(arguments)) == split:
            begin = partial(_conversation, key, examples, classifier, fold)
            check = partial(classifier_checks, arguments, truth)
            questions.append(Question(key, truth, begin, check))
    return QuestionSet(LABELS, questions)


def read_table(path: Path, text: str) -> np.ndarray:
    """Nine numbers a row, the last 0 or 1. Rows of words, such as a header, are passed over."""
    lines = text.splitlines()
    separator = max(";\t|,", key=lambda mark: sum(line.count(mark) >= 8 for line in lines))
    try:
        table = np.array(list(_rows(lines, separator))).reshape(-1, len(_COLUMNS) + 1)
    except (ValueError, csv.Error) as error:
        raise InvalidInputError(f"{path}: {error}") from None
    if min((table[:, -1] == outcome).sum() for outcome in (0, 1)) < FOLDS:
        raise InvalidInputError(
            f"{path} needs at least {FOLDS} rows of each outcome, as {', '.join(_COLUMNS)}, outcome"
        )
    return table


def _rows(lines: list[str], separator: str) -> Iterator[list[float]]:
    for number, cells in enumerate(csv.reader(lines, delimiter=separator), 1):
        values = [_number(cell) for cell in cells if cell.strip()]
        row = [value for value in values if value is not None]
        if len(row) <= 1:
            continue
        if not (len(values) == len(row) == len(_COLUMNS) + 1 and row[-1] in (0, 1)):
            raise ValueError(
                f"line {number} is not {len(_COLUMNS)} numbers and then an outcome of 0 or 1; "
                "write 0 for a value that is not known"
            )
        yield row


def _number(cell: str) -> float | None:
    """No measurement reaches 1,000, so a comma is a decimal one."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _unknown_as_nan(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """From glucose to BMI, the data set writes 0 for a value that was not measured."""
    values = np.array(rows, dtype=float)
    values[:, 1:6][values[:, 1:6] == 0] = np.nan
    return values


def _arguments(row: Sequence[float]) -> dict[str, float]:
    return {
        name: int(value) if value == int(value) else value
        for name, value in zip(_COLUMNS, row, strict=True)
    }


def _question(arguments: dict[str, float]) -> str:
    listed = ", ".join(f"{name} {value}" for name, value in arguments.items())
    return f"Does she have diabetes? Her record: {listed}."


def _screen(classifier: OutOfFold, fold: int, call: ToolCall) -> dict[str, Any]:
    if call.name != _TOOL.name:
        raise ValueError(f"there is no tool named {call.name}")
    try:
        return classifier.classify([float(call.arguments[name]) for name in _COLUMNS], fold)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"wrong arguments for {call.name}") from None


def _examples(classifier: OutOfFold) -> list[Message]:
    messages = [Message("system", _INSTRUCTIONS)]
    for number, row in enumerate(_EXAMPLES):
        call = ToolCall(_TOOL.name, _arguments(row), f"example_{number}")
        messages += example(_question(call.arguments), call, _screen(classifier, 0, call), _ANSWER)
    return messages


def _conversation(
    question: str, examples: list[Message], classifier: OutOfFold, fold: int
) -> Conversation:
    messages = [*examples, Message("user", question)]
    return Conversation(
        question, messages, _MAX_TOKENS, (_TOOL,), partial(_screen, classifier, fold)
    )
