"""Removes the copies of one turn's text that other answers of its conversation hold."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.locks import lock_traces
from sidecar.answers.settling import give_up
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import Evidence, Sample, StepVotes
from sidecar.domain.turn import Turn
from sidecar.ingest.staged_retention import unstage_answered
from sidecar.signals.registry import BOUGHT_FINDINGS
from sidecar.store import answers, past_runs, quoting
from sidecar.store.stripping import REPEATED_ERASED, without_prompt

_REMOVED = "(removed)"
_TURNS_AFTER = 200
_TURNS_NEAR = 25
_DISTINCTIVE = 20  # A text this long is not found inside another by chance.


def erase_copies(tx: Transaction, erased: Sequence[StoredAnswer]) -> None:
    """Those answers keep their own question, reply, tools and scores."""
    near = (quoting.reacted_to(tx.connection, each, _TURNS_NEAR) for each in erased)
    before = set().union(*near)
    after = _later(tx, erased)
    lock_traces(tx, (each.turn.trace_id for each in answers.lock(tx.connection, after)))
    _rewrite(tx, before, lambda old: _without_reaction(old, erased))
    _rewrite(tx, after, _without_earlier_quotes)
    repeating = [
        each
        for each in answers.lock(tx.connection, after)
        if any(_repeats(each.turn, gone.turn) for gone in erased)
    ]
    give_up(tx, [each for each in repeating if each.status == "resampling"], REPEATED_ERASED)
    _rewrite(tx, {each.id for each in repeating}, _without_prompt)
    past_runs.forget(tx.connection, [each.id for each in repeating], tx.now)
    _forget_readers(tx, erased)
    unstage_answered(tx, {each.turn.trace_id or "" for each in repeating})


def _forget_readers(tx: Transaction, gone: Sequence[StoredAnswer]) -> None:
    """A past run hashes the words of the stored turns that were read for it."""
    if tx.settings.privacy.store_text:
        readers = _later(tx, gone, tx.settings.history.earlier_turns)
        past_runs.forget(tx.connection, readers, tx.now)


def _later(tx: Transaction, gone: Iterable[StoredAnswer], turns: int = _TURNS_AFTER) -> set[str]:
    return {
        key
        for each in gone
        if each.turn.session_id
        for key in quoting.later(tx.connection, each, turns)
    }


def _rewrite(
    tx: Transaction, ids: set[str], change: Callable[[StoredAnswer], StoredAnswer]
) -> None:
    locked = answers.lock(tx.connection, ids)
    answers.save(tx.connection, [new for old in locked if (new := change(old)) != old])


def _repeats(later: Turn, gone: Turn) -> bool:
    requests = filter(None, (later.request, later.partial_request, later.call_request))
    messages = [message for request in requests for message in request.messages]
    if gone.text_removed:  # There is nothing to compare, so any earlier turn may be that one.
        return any(each.role == "assistant" and not each.tool_calls for each in messages)
    texts = [text for text in (gone.question, gone.answer) if text and text != later.question]
    return any(
        text == said or (len(text) >= _DISTINCTIVE and text in said)
        for said in (message.content or "" for message in messages)
        for text in texts
    )


def _without_prompt(scored: StoredAnswer) -> StoredAnswer:
    return _without_model_words(replace(scored, turn=without_prompt(scored.turn)))


def _without_model_words(scored: StoredAnswer) -> StoredAnswer:
    """The judge and the replays read the prompt, so their words may repeat any of it."""
    said, polls = scored.evidence.judgement, scored.evidence.step_votes
    evidence = replace(
        scored.evidence,
        judgement=said and replace(said, reason=None, quote=said.quote and _REMOVED),
        samples=_without_drawn_text(scored.evidence),
        step_votes=tuple(map(_without_rivals, polls)),
    )
    findings = tuple(
        replace(each, quote=None, detail=None) if each.code in BOUGHT_FINDINGS else each
        for each in scored.assessment.findings
    )
    assessment = replace(scored.assessment, findings=findings)
    return replace(scored, evidence=evidence, assessment=assessment)


def _without_drawn_text(evidence: Evidence) -> tuple[Sample, ...]:
    """Their meanings keep the score. Without those, equal placeholders would read as agreement."""
    if not evidence.drawn:
        return evidence.samples
    if any(each.meaning is None for each in evidence.samples):
        return ()
    return tuple(replace(each, text=_REMOVED) for each in evidence.samples)


def _without_rivals(poll: StepVotes) -> StepVotes:
    """The tally stays the same."""
    votes = (v if poll.agrees(v) else replace(v, parameters=_REMOVED) for v in poll.votes)
    return replace(poll, votes=tuple(votes))


def _without_reaction(scored: StoredAnswer, erased: Sequence[StoredAnswer]) -> StoredAnswer:
    message, turns = scored.turn.next_message, [each.turn for each in erased]
    if not message or not any(t.text_removed or message in (t.question or "") for t in turns):
        return scored
    bare = _without_quotes(scored, lambda turns_ago: turns_ago < 0)
    return replace(bare, turn=replace(scored.turn, next_message=None))


def _without_earlier_quotes(scored: StoredAnswer) -> StoredAnswer:
    return _without_quotes(scored, lambda turns_ago: turns_ago > 0)


def _without_quotes(scored: StoredAnswer, is_meant: Callable[[int], bool]) -> StoredAnswer:
    findings = tuple(
        replace(each, quote=None, detail=None) if is_meant(each.turns_ago) else each
        for each in scored.assessment.findings
    )
    return replace(scored, assessment=replace(scored.assessment, findings=findings))
