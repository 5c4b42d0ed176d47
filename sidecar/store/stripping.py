"""An answer without its text. It is built from a list of safe fields, so a new field is dropped."""

import re
from collections.abc import Set
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from sidecar.config.privacy import PrivacySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence
from sidecar.domain.ids import digest
from sidecar.domain.scores import Assessment, Ensemble, ToolReading
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import Gap, ToolUse, Turn
from sidecar.store.layers import AnswerParts
from sidecar.uncertainty.tools.distribution import OTHER
from sidecar.uncertainty.tools.failure import failure_of
from sidecar.uncertainty.votes import NO_TOOL

K = TypeVar("K")

NOT_STORED = "the text is not stored ([privacy] store_text)"
EXPIRED = "the text was removed for its age ([privacy] keep_text)"
REPEATED_ERASED = "its prompt was removed, because it repeated a turn that was erased"

_TEXT, _LOGPROB = attrgetter("text"), attrgetter("logprob")
_LOST: tuple[Gap, ...] = ("question", "answer", "request")
_CLASS_NAME = re.compile(r"(?=.{1,40}$)[\w/&+.-]+(?: [\w/&+.-]+){0,2}")
_CONCEALED = re.compile(r"~[0-9a-f]{8}")
# Where our reasons go on with the words of a model server, a traced app or an exception.
_QUOTING = re.compile(
    r"(the model call failed|answered \d{3}|sent no chat completion|is malformed"
    r"|failed on this input: \w+)[: ].*",
    re.DOTALL,
)
# Every answer has about ten reasons, and nearly all are the same few. None of these quotes anyone.
_plain_reasons: set[str] = set()
_MOST_PLAIN_REASONS = 1000


def without_text(scored: StoredAnswer, why: str, settings: PrivacySettings) -> StoredAnswer:
    if scored.turn.text_removed:
        return scored
    whole = AnswerParts(scored.turn, scored.evidence, scored.assessment, scored.verdict)
    turn, evidence, assessment, _ = bare_parts(whole, settings.keep_class_names)
    bare = replace(scored, turn=marked_removed(turn, why), evidence=evidence, assessment=assessment)
    return replace(bare, true_label=concealed_label(scored.true_label, bare), borrowed_since=None)


def bare_parts(whole: AnswerParts, with_class_names: bool) -> AnswerParts:
    """What outlives the text."""
    if whole.turn.text_removed:
        return whole
    turn, assessment = _turn(whole.turn), _assessment(whole.assessment, with_class_names)
    if ensemble := whole.assessment.ensemble:
        concealed = _ensemble(ensemble, turn.id, _public_names(turn, assessment))
        assessment = replace(assessment, ensemble=concealed)
    drawn = whole.evidence
    evidence = Evidence(
        tokens=drawn.tokens,
        method_tokens=drawn.method_tokens,
        stand_in=drawn.stand_in,
        judge=drawn.judge,
    )
    return AnswerParts(turn, evidence, assessment, whole.verdict)


def marked_removed(bare: Turn, why: str) -> Turn:
    return replace(bare, gaps=bare.gaps | dict.fromkeys(_LOST, why), text_removed=True)


def without_prompt(turn: Turn) -> Turn:
    gaps = turn.gaps | {"request": REPEATED_ERASED}
    return replace(turn, request=None, partial_request=None, call_request=None, gaps=gaps)


def repeated_erased(turn: Turn) -> bool:
    return turn.gaps.get("request") == REPEATED_ERASED


def is_class_name(name: str) -> bool:
    """Whether it is short and plain enough to outlive the text."""
    return _CLASS_NAME.fullmatch(name) is not None


def concealed_label(label: str | None, bare: StoredAnswer) -> str | None:
    """A true label may be a whole reply. Its digest still matches that of a vote for it."""
    return label and _concealed(label, bare.id, _public_names(bare.turn, bare.assessment))


def without_quotes(reason: str) -> str:
    return _QUOTING.sub(r"\1", reason)


def _turn(turn: Turn) -> Turn:
    return Turn(
        id=turn.id,
        service=turn.service,
        time=turn.time,
        model=turn.model,
        request_model=turn.request_model,
        trace_id=turn.trace_id,
        response_id=turn.response_id,
        session_id=turn.session_id,
        other_session_ids=turn.other_session_ids,
        user_ids=turn.user_ids,
        tags=turn.tags,
        own_signals=turn.own_signals,
        steps=tuple(map(_step, turn.steps)),
        library=turn.library,
        part_ids=turn.part_ids,
        replied=turn.replied,
        zone_unknown=turn.zone_unknown,
        paused_calls=turn.paused_calls,
        resumed_calls=turn.resumed_calls,
        tokens=turn.tokens and _tokens(turn.tokens),
        tools=tuple(map(_tool, turn.tools)),
        gaps=_reasons(turn.gaps),
        is_record=turn.is_record,
    )


def _step(step: TurnStep) -> TurnStep:
    if step.text is None and step.error is None:
        return step
    return replace(step, text=None, error=step.error and "failed")


def _tokens(tokens: tuple[Token, ...]) -> tuple[Token, ...]:
    has_text = any(map(_TEXT, tokens))
    return tuple(map(Token, map(_LOGPROB, tokens))) if has_text else tokens


def _tool(use: ToolUse) -> ToolUse:
    error = None if failure_of(use) is None else "failed"
    return ToolUse(use.name, error=error, retriever=use.retriever)


def _assessment(assessment: Assessment, with_classes: bool) -> Assessment:
    predicted = assessment.predicted_class or ""
    return Assessment(
        scores=assessment.scores,
        unavailable=_reasons(assessment.unavailable),
        methods=assessment.methods,
        notes=_reasons(assessment.notes),
        free_scores=assessment.free_scores,
        tools=tuple(_reading(reading, with_classes) for reading in assessment.tools),
        tool_confidence=assessment.tool_confidence,
        predicted_class=predicted if with_classes and is_class_name(predicted) else None,
        step_certainty=assessment.step_certainty,
        informative=assessment.informative,
        signals=assessment.signals,
        unmeasured=assessment.unmeasured,
        findings=tuple(replace(each, quote=None, detail=None) for each in assessment.findings),
        signal_log_odds=assessment.signal_log_odds,
        signal_parts=assessment.signal_parts,
        signal_flags=assessment.signal_flags,
    )


def _reading(reading: ToolReading, with_classes: bool) -> ToolReading:
    shares = {
        name
        if name == OTHER or (with_classes and is_class_name(name))
        else f"(class {rank})": share
        for rank, (name, share) in enumerate((reading.distribution or {}).items(), 1)
    }
    return ToolReading(
        *(reading.kind, reading.entropy, reading.reason, shares or None, reading.scores),
        searches=reading.searches,
        confidence=reading.confidence,
        chance_right=reading.chance_right,
        peak_entropy=reading.peak_entropy,
    )


def _ensemble(ensemble: Ensemble | None, answer_id: str, public: Set[str]) -> Ensemble | None:
    if ensemble is None:
        return None
    votes: dict[str, int] = {}
    for choice, count in ensemble.votes.items():
        name = _concealed(choice, answer_id, public)
        votes[name] = votes.get(name, 0) + count
    return Ensemble(
        votes=votes,
        prediction=_concealed(ensemble.prediction, answer_id, public),
        served_share=ensemble.served_share,
        served=ensemble.served and _concealed(ensemble.served, answer_id, public),
        tool=_ensemble(ensemble.tool, answer_id, public),
    )


def _public_names(turn: Turn, bare: Assessment) -> set[str]:
    classes = [name for reading in bare.tools for name in reading.distribution or ()]
    tools = [use.name for use in turn.tools]
    names = (*classes, *tools, bare.predicted_class or "", NO_TOOL)
    return {name.casefold() for name in names}


def _concealed(name: str, answer_id: str, public: Set[str]) -> str:
    folded = name.strip().casefold()
    if folded in public or _CONCEALED.fullmatch(name):
        return name
    return f"~{digest(answer_id, folded)[:8]}"


def _reasons(reasons: dict[K, str]) -> dict[K, str]:
    if _plain_reasons.issuperset(reasons.values()):
        return reasons
    bare = {name: without_quotes(reason) for name, reason in reasons.items()}
    if len(_plain_reasons) > _MOST_PLAIN_REASONS:
        _plain_reasons.clear()
    _plain_reasons.update(bare.values())
    return bare
