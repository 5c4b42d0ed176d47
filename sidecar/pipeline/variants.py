"""Keeps cached paraphrases no longer than the text of the answers that asked their question."""

from collections.abc import Iterable, Mapping, Sequence

from sidecar.domain.redaction import Redactor
from sidecar.domain.turn import Turn
from sidecar.pipeline.context import Work
from sidecar.sampling.paraphrasing import question_key
from sidecar.store import paraphrases
from sidecar.store.database import lock


def keep_variants(work: Work, variants: Mapping[str, Sequence[str]]) -> None:
    """Only for answers whose jobs still run: one may have been erased while its model wrote."""
    privacy = work.settings.privacy
    if not privacy.store_text:
        return
    lock(work.connection, "duty", ["paraphrases"])
    asked = set(map(question_key, paraphrases.questions_in_hand(work.connection)))
    kept = {
        key: Redactor(privacy.patterns).value(list(each))
        for key, each in variants.items()
        if paraphrases.question_of(key) in asked
    }
    paraphrases.save(work.connection, kept, work.now)


def forget_variants(work: Work, turns: Iterable[Turn]) -> None:
    """The caller erases these turns' text in the same transaction."""
    if keys := {question_key(turn.question) for turn in turns if turn.question}:
        lock(work.connection, "duty", ["paraphrases"])
        paraphrases.forget_questions(work.connection, keys)
