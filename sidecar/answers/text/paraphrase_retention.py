"""Keeps cached paraphrases no longer than the text of the answers that asked their question."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sidecar.answers.context import Transaction
from sidecar.domain.turn import Turn
from sidecar.redaction.redactor import Redactor
from sidecar.store import paraphrases, texts
from sidecar.store.database import lock
from sidecar.uncertainty.paraphrases import question_key


def keep_variants(tx: Transaction, variants: Mapping[str, Sequence[str]]) -> None:
    """Only for answers whose jobs still run: one may have been erased while its model wrote."""
    privacy = tx.settings.privacy
    if not privacy.store_text:
        return
    lock(tx.connection, "duty", ["paraphrases"])
    asked = set(map(question_key, paraphrases.leased_questions(tx.connection)))
    kept = {
        key: Redactor(privacy.patterns).value(list(each))
        for key, each in variants.items()
        if paraphrases.question_of(key) in asked
    }
    paraphrases.save(tx.connection, kept, tx.now)


def forget_variants(tx: Transaction, turns: Iterable[Turn]) -> None:
    """The caller erases these turns' text in the same transaction."""
    _forget(tx, (turn.question for turn in turns if turn.question))


def forget_variants_of(tx: Transaction, answer_ids: Collection[str]) -> None:
    """The same for stored answers, whose questions are read only if anything is cached."""
    lock(tx.connection, "duty", ["paraphrases"])
    if paraphrases.has_any(tx.connection):
        _forget(tx, texts.questions(tx.connection, answer_ids))


def _forget(tx: Transaction, questions: Iterable[str]) -> None:
    if keys := set(map(question_key, questions)):
        lock(tx.connection, "duty", ["paraphrases"])
        paraphrases.forget_questions(tx.connection, keys)
