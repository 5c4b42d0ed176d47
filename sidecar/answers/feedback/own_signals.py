"""Joins a team's own signals to their answers, whichever comes first, and judges those again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.storing import store_dead_letters
from sidecar.answers.feedback import addressing
from sidecar.answers.settling import save_revised
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import AnswerAddress, FeedbackResult, SentSignals
from sidecar.domain.turn import Turn
from sidecar.signals.own import MOST_PER_SERVICE, check_signals
from sidecar.store import answers, sent_signals
from sidecar.store.database import lock
from sidecar.store.dead_letters import DeadLetter

# A name that has not been sent for this long no longer counts against its service's limit.
_NAME_KEPT_FOR = timedelta(days=7)
_NAME_RENEWED_AFTER = timedelta(hours=6)

_Holder = str | AnswerAddress  # An answer's id, or the address at which values wait.


def store_signals(tx: Transaction, sent: Sequence[SentSignals]) -> list[FeedbackResult]:
    """One result for each item, which counts whole or not at all. A repeat changes nothing."""
    results, locked = addressing.lock_addressed(tx, [each.address for each in sent])
    room = tx.settings.feedback.max_pending
    unanswered = [s.address for s, r in zip(sent, results, strict=True) if r.status == "pending"]
    if unanswered:
        room -= sent_signals.count_waiting(tx.connection)
    ledger = _Ledger(tx, locked.values(), unanswered, room)
    for index, (each, result) in enumerate(zip(sent, results, strict=True)):
        if result.status != "rejected":
            try:
                ledger.take(result.answer_id or each.address, each)
            except InvalidInputError as error:
                results[index] = FeedbackResult("rejected", reason=str(error))
    _save(tx, locked, ledger.close())
    return results


def hold(tx: Transaction, sent: Sequence[SentSignals]) -> None:
    """Let signals wait for a trace that is stored next, so that its first flag can use them.

    Nothing is refused here: `store_signals` says afterwards what became of each.
    """
    addresses = [each.address for each in sent]
    addressing.lock_addresses(tx, addresses)
    erased = addressing.erased(tx, addresses)
    ledger = _Ledger(tx, (), addresses, room=sum(len(each.values) for each in sent))
    for each in sent:
        if each.address not in erased:
            with suppress(InvalidInputError):
                ledger.take(each.address, each)
    ledger.close()


def with_waiting(tx: Transaction, arriving: Sequence[StoredAnswer]) -> list[StoredAnswer]:
    """Answers that are about to be stored, with the signals that were waiting for them."""
    turns = [scored.turn for scored in arriving]
    ids = {scored.id for scored in arriving}
    found = _waiting_for(tx, addressing.ids_of(turns), turns)
    changed = _join(tx, arriving, [each for each in found if each[1] in ids])
    return [changed.get(scored.id, scored) for scored in arriving]


def join_waiting(tx: Transaction, targets: Collection[str]) -> None:
    """Apply what waits for these ids of stored answers. The caller holds their locks."""
    _join_stored(tx, _waiting_for(tx, targets))


def carry_over(tx: Transaction, from_id: str, to_id: str) -> None:
    """For an answer that proved to be part of another."""
    sent = sent_signals.applied(tx.connection, [from_id])
    _join_stored(tx, [(number, to_id, each) for number, _, each in sent])


def set_aside(tx: Transaction, answer_id: str) -> None:
    """Signals that named the trace are about the turn, and stay. Those that named the reply go."""
    sent = sent_signals.applied(tx.connection, [answer_id])
    of_reply = {row: each for row, _, each in sent if each.address.target_kind != "trace_id"}
    sent_signals.remove(tx.connection, of_reply)
    gone = {name for each in of_reply.values() for name in each.values}
    for old in answers.lock(tx.connection, [answer_id] if gone else []):
        kept = {name: value for name, value in old.turn.own_signals.items() if name not in gone}
        _save(tx, {old.id: old}, {old.id: _judged_with(tx, old, kept)})


def refused_records(tx: Transaction, turns: Iterable[Turn]) -> dict[str, InvalidInputError]:
    """Why the signals of some of these records cannot be taken, by answer id."""
    names, refused = _Names(tx), {}
    for turn in turns:
        try:
            check_signals(turn.own_signals)
            names.admit(turn.service, turn.own_signals)
        except InvalidInputError as error:
            refused[turn.id] = InvalidInputError(f"the record {turn.id!r} is refused: {error}")
    return refused


def expire(tx: Transaction) -> None:
    sent_signals.expire_waiting(tx.connection, tx.now - tx.settings.feedback.pending_for)
    sent_signals.expire_names(tx.connection, tx.now - _NAME_KEPT_FOR)


class _Names:
    """Keeps each service within its number of names."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._used: dict[str, dict[str, datetime]] = {}

    def admit(self, service: str, names: Collection[str]) -> None:
        if not names:
            return
        connection, now = self._tx.connection, self._tx.now
        if service not in self._used:
            self._used[service] = sent_signals.names_of(connection, service)
        used = self._used[service]
        if all(name in used and now - used[name] < _NAME_RENEWED_AFTER for name in names):
            return
        self._check(service, names)
        lock(connection, "duty", ["signal names"])
        self._used[service] = sent_signals.names_of(connection, service)
        self._check(service, names)
        sent_signals.use_names(connection, service, names, now)
        self._used[service] |= dict.fromkeys(names, now)

    def _check(self, service: str, names: Collection[str]) -> None:
        new = sorted(set(names) - self._used[service].keys())
        if new and len(self._used[service]) + len(new) > MOST_PER_SERVICE:
            raise InvalidInputError(
                f"a service may use at most {MOST_PER_SERVICE} names for its own signals, and "
                f"{new[0]!r} would be one too many for {service!r}. A name is freed after "
                f"{_NAME_KEPT_FOR.days} days without use"
            )


class _Ledger:
    """The latest value of each signal of some answers and addresses. `room` more may wait."""

    def __init__(
        self,
        tx: Transaction,
        held: Iterable[StoredAnswer],
        addresses: Sequence[AnswerAddress] = (),
        room: int = 0,
    ) -> None:
        self._tx, self._room, self._names = tx, room, _Names(tx)
        self._answers = {scored.id: scored for scored in held}
        self._values: dict[_Holder, dict[str, float]] = defaultdict(dict)
        self._values |= {key: dict(each.turn.own_signals) for key, each in self._answers.items()}
        self._latest: dict[tuple[_Holder, str], SentSignals] = {}
        self._rows: dict[tuple[_Holder, str], int] = {}
        self._changed: set[tuple[_Holder, str]] = set()
        waiting = sent_signals.waiting(tx.connection, {each.target for each in addresses})
        rows: list[tuple[int, _Holder, SentSignals]] = [
            *sent_signals.applied(tx.connection, list(self._answers)),
            *((number, each.address, each) for number, each in waiting.items()),
        ]
        for number, holder, each in rows:
            [name] = each.values
            self._latest[holder, name], self._rows[holder, name] = each, number
            self._values[holder] |= each.values

    def take(self, holder: _Holder, sent: SentSignals) -> None:
        values = self._values[holder]
        check_signals(values | sent.values)
        if isinstance(holder, str):
            self._names.admit(self._answers[holder].turn.service, sent.values)
        else:
            self._make_room(len(sent.values.keys() - values.keys()))
        for name, value in sent.values.items():
            latest = self._latest.get((holder, name))
            if values.get(name) != value and (latest is None or latest.order <= sent.order):
                values[name] = value
                self._latest[holder, name] = replace(sent, values={name: value})
                self._changed.add((holder, name))

    def close(self) -> dict[str, StoredAnswer]:
        """Store the rows. Gives the answers that changed, judged again, for the caller to save."""
        tx, changed = self._tx, self._changed
        sent_signals.remove(tx.connection, [self._rows[k] for k in changed if k in self._rows])
        rows = [(key[0] if isinstance(key[0], str) else None, self._latest[key]) for key in changed]
        sent_signals.add(tx.connection, rows, tx.now)
        return {
            key: _judged_with(tx, scored, self._values[key])
            for key, scored in self._answers.items()
            if self._values[key] != scored.turn.own_signals
        }

    def _make_room(self, count: int) -> None:
        if count > max(self._room, 0):
            limit = self._tx.settings.feedback.max_pending
            raise InvalidInputError(
                f"no such answer, and only {limit} signals may wait ([feedback] max_pending)"
            )
        self._room -= count


def _waiting_for(
    tx: Transaction, targets: Collection[str], arriving: Sequence[Turn] = ()
) -> list[tuple[int, str, SentSignals]]:
    """A signal whose id proves to name several answers keeps waiting, and expires."""
    waiting = sent_signals.waiting(tx.connection, addressing.as_written(targets))
    if not waiting:
        return []
    results = addressing.resolve(tx, [each.address for each in waiting.values()], arriving)
    pairs = zip(waiting.items(), results, strict=True)
    return [(row, result.answer_id, each) for (row, each), result in pairs if result.answer_id]


def _join(
    tx: Transaction, held: Iterable[StoredAnswer], found: Sequence[tuple[int, str, SentSignals]]
) -> dict[str, StoredAnswer]:
    if not found:
        return {}
    wanted = {answer_id for _, answer_id, _ in found}
    sent_signals.remove(tx.connection, [number for number, _, _ in found])
    ledger = _Ledger(tx, [scored for scored in held if scored.id in wanted])
    for _, answer_id, each in sorted(found, key=lambda row: row[2].order):
        try:
            ledger.take(answer_id, each)
        except InvalidInputError as error:
            store_dead_letters(tx, [_letter(tx, answer_id, each, error)])
    return ledger.close()


def _letter(
    tx: Transaction, answer_id: str, sent: SentSignals, error: InvalidInputError
) -> DeadLetter:
    """Its sender was told that it is pending, and can no longer be told otherwise."""
    payload = msgspec.json.encode({"answer_id": answer_id, "signals": sent.values})
    reason = f"a signal waited for the answer {answer_id!r}, and found no room: {error}"
    return DeadLetter(reason, payload, tx.now, kind="feedback", sent_at=sent.given_at)


def _join_stored(tx: Transaction, found: Sequence[tuple[int, str, SentSignals]]) -> None:
    locked = {each.id: each for each in answers.lock(tx.connection, {row[1] for row in found})}
    _save(tx, locked, _join(tx, locked.values(), [row for row in found if row[1] in locked]))


def _judged_with(
    tx: Transaction, scored: StoredAnswer, values: Mapping[str, float]
) -> StoredAnswer:
    """Nothing is measured again, so this also serves an answer whose text is gone."""
    turn = replace(scored.turn, own_signals=dict(values))
    built_in = {
        n: v for n, v in scored.assessment.signals.items() if n not in scored.turn.own_signals
    }
    assessment = replace(scored.assessment, signals={**built_in, **values})
    return tx.scorer.judged(replace(scored, turn=turn, assessment=assessment))


def _save(
    tx: Transaction, before: Mapping[str, StoredAnswer], changed: Mapping[str, StoredAnswer]
) -> None:
    save_revised(tx, [(before[key], new) for key, new in changed.items()])
