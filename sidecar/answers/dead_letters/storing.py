"""Keeps input that could not be used."""

from collections.abc import Iterable, Sequence

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.payloads import storable_dead_letter
from sidecar.store import dead_letters
from sidecar.store.dead_letters import DeadLetter

_REASONS_SHOWN = 3


def store_dead_letters(tx: Transaction, letters: Iterable[DeadLetter]) -> None:
    for letter in letters:
        if dead_letters.add(tx.connection, storable_dead_letter(tx, letter), letter.payload):
            tx.changes.dead_letters[letter.topic or ""] += 1


def summarise(reasons: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(reasons))
    more = len(distinct) - _REASONS_SHOWN
    return "; ".join(distinct[:_REASONS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def describe_fault(error: Exception) -> str:
    return f"the sidecar failed on this input: {type(error).__name__}: {error}"
