"""Delivers answers' scores from the outbox to Langfuse, Phoenix or an OTLP endpoint."""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from msgspec.structs import replace

from sidecar.answers.context import Context
from sidecar.answers.writing_back import scores_of, target_of
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.notice import Destination
from sidecar.domain.written_scores import WrittenScores, withdrawal
from sidecar.notify.channels import DeliveryError
from sidecar.notify.notifier import back_off
from sidecar.platforms.client import PlatformError
from sidecar.platforms.langfuse import LangfuseApi
from sidecar.platforms.otlp import OtlpEndpoint
from sidecar.platforms.phoenix import PhoenixApi
from sidecar.store import answers, outbox, written_back
from sidecar.store.outbox import ChannelLease, WaitingIds
from sidecar.store.written_back import LastWritten

log = logging.getLogger(__name__)

_AT_ONCE = 30
_TIMEOUTS_IN_A_LEASE = 12
# A span may reach us before it reaches the destination. These waits add up to about ten minutes.
_FIRST_WAIT, _MOST_TRIES = timedelta(seconds=5), 8

_Outcome = Literal["unknown_span", "refused"]


class _Update(NamedTuple):
    """What to send about one answer, and what the destination then has."""

    messages: list[WrittenScores]
    state: LastWritten | None


class ScoreWriter:
    """Replicas take turns. An answer leaves the outbox only after the destination has replied."""

    def __init__(
        self, context: Context, channel: Destination, public_url: Callable[[], str]
    ) -> None:
        self._context, self._channel, self._public_url = context, channel, public_url
        self._settings = context.settings.write_back
        self._api = _open(channel, context.settings)
        self._signed_in = False

    def close(self) -> None:
        self._api.close()

    def step(self) -> bool:
        if not self._is_due():
            return False
        with self._context.transaction() as tx:
            until = tx.now + _TIMEOUTS_IN_A_LEASE * self._settings.timeout
            lease = outbox.begin(tx.connection, self._channel, tx.now, until)
            if lease is None:
                return False
            waiting = outbox.pick_ids(tx.connection, lease, tx.now, _AT_ONCE)
        updates = self._updates(list(waiting.tries))
        try:
            failed = self._send([each for update in updates.values() for each in update.messages])
        except PlatformError as error:
            back_off(self._context, lease, DeliveryError(str(error), error.wait), "scores")
            return False
        self._finish(lease, waiting, updates, failed)
        return True

    def _is_due(self) -> bool:
        if not self._signed_in:
            with self._context.transaction() as tx:
                outbox.serve(tx.connection, self._channel, tx.now)
            self._signed_in = True
        with self._context.database.read() as connection:
            return outbox.has_due_ids(connection, self._channel, self._context.clock())

    def _updates(self, ids: list[str]) -> dict[str, _Update]:
        """Of the answers that differ from what the destination has."""
        with self._context.database.read() as connection:
            stored = {scored.id: scored for scored in answers.get_many(connection, ids, "turn")}
            before = written_back.load(connection, self._channel, ids)
        updates = {key: self._update(key, stored.get(key), before.get(key)) for key in ids}
        return {key: update for key, update in updates.items() if update.messages}

    def _update(self, key: str, scored: StoredAnswer | None, old: LastWritten | None) -> _Update:
        version = old.version + 1 if old else 1
        undo = [withdrawal(key, old.target, version)] if old else []
        if scored is None:
            return _Update(undo, None)
        target = target_of(scored)
        scores, url, content = scores_of(scored, self._public_url(), self._settings.include_text)
        if not (scores and self._api.can_attach(target)):
            return _Update(undo, None)
        if old and (old.target.trace_id, old.target.span_id) == (target.trace_id, target.span_id):
            if old.content == content:
                return _Update([], old)
            # With another time, Langfuse would keep both scores.
            target, undo = old.target, []
        new = WrittenScores(key, target, version, scores, url)
        return _Update([*undo, new], LastWritten(target, version, content))

    def _send(self, batch: Sequence[WrittenScores]) -> dict[str, _Outcome]:
        """Gives the answers that failed. A refusal is narrowed down, so that it blocks no other."""
        try:
            unknown = self._api.write(batch) if batch else []
        except PlatformError as error:
            if not error.is_about_the_content:
                raise
            if len(batch) > 1:
                return self._send(batch[: len(batch) // 2]) | self._send(batch[len(batch) // 2 :])
            # A reply may repeat what it refuses.
            detail = "" if self._settings.include_text else f": {error.detail!r:.300}"
            log.error("the scores of %r are dropped: %s%s", batch[0].answer_id, error, detail)
            return {batch[0].answer_id: "refused"}
        return {each.answer_id: "unknown_span" for each in unknown if not each.withdrawn}

    def _finish(
        self,
        lease: ChannelLease,
        waiting: WaitingIds,
        updates: dict[str, _Update],
        failed: dict[str, _Outcome],
    ) -> None:
        with self._context.transaction() as tx:
            outbox.end(tx.connection, lease, replace(lease.pace, failures=0), tx.now)
            # The others were erased meanwhile, or have passed to another replica.
            ours = outbox.remove_ids(tx.connection, lease, waiting) & updates.keys()
            sent = {key: updates[key].state for key in sorted(ours - failed.keys())}
            written_back.save(tx.connection, self._channel, sent)
            tx.changes.written_back[self._channel, "sent"] += len(sent)
            for key in sorted(ours & failed.keys()):
                tries = waiting.tries[key] + 1
                if failed[key] == "unknown_span" and tries < _MOST_TRIES:
                    due = tx.now + _FIRST_WAIT * 2 ** (tries - 1)
                    outbox.add_ids(tx.connection, self._channel, {key: tries}, due)
                    continue
                tx.changes.written_back[self._channel, failed[key]] += 1
                if failed[key] == "unknown_span":
                    self._log_unknown(updates[key].messages[-1])

    def _log_unknown(self, dropped: WrittenScores) -> None:
        target = dropped.target
        log.warning(
            "the scores of %r are dropped: after ten minutes, %s still has no %s %r",
            dropped.answer_id,
            self._api.name,
            "span" if target.span_id else "trace",
            target.span_id or target.trace_id,
        )


def _open(channel: Destination, settings: Settings) -> LangfuseApi | PhoenixApi | OtlpEndpoint:
    timeout = settings.write_back.timeout.total_seconds()
    if channel == "langfuse":
        return LangfuseApi(settings.langfuse, timeout)
    if channel == "phoenix":
        return PhoenixApi(settings.phoenix, timeout)
    return OtlpEndpoint(settings.write_back, timeout)
