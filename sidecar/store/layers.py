"""An answer is stored in layers, each of which holds only the fields that it changes.

The lowest is the columns of `answers`. On them lie its reasons, its facts, which are the rest of
what outlives its text, and its text. So no value is stored twice, and losing the text is losing
a layer.
"""

from collections.abc import Iterable, Mapping
from itertools import compress
from operator import ne
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from sidecar.domain.evidence import Evidence
from sidecar.domain.scores import SCORE_NAMES, Assessment, Scores, Verdict
from sidecar.domain.turn import Turn

if TYPE_CHECKING:
    TurnFields = dict[str, Any]
    EvidenceFields = dict[str, Any]
    AssessmentFields = dict[str, Any]
    VerdictFields = dict[str, Any]
else:
    TurnFields, EvidenceFields, AssessmentFields, VerdictFields = (
        TypedDict(kind.__name__, get_type_hints(kind), total=False)
        for kind in (Turn, Evidence, Assessment, Verdict)
    )

LONGEST_NAME = 200  # In a column.

_texts = msgspec.json.Decoder(dict[str, str]).decode
_numbers = msgspec.json.Decoder(dict[str, float]).decode
_scores = msgspec.json.Decoder(Scores).decode


class AnswerParts(NamedTuple):
    turn: Turn
    evidence: Evidence
    assessment: Assessment
    verdict: Verdict


class Layer(Struct, omit_defaults=True):
    turn: TurnFields = {}
    evidence: EvidenceFields = {}
    assessment: AssessmentFields = {}
    verdict: VerdictFields = {}


def in_columns(row: Mapping[Any, Any]) -> AnswerParts:
    """The lowest layer."""
    turn = Turn(
        id=row["id"],
        service=row["service"],
        model=row["model"] or None,
        trace_id=row["trace_id"],
        response_id=row["response_id"],
        session_id=row["session_id"],
        library=row["library"] or None,
        tags=_texts(row["tags"]) if row["tags"] else {},
    )
    assessment = Assessment(
        scores=Scores(*[row[name] for name in SCORE_NAMES]),
        methods=_texts(row["methods"]),
        free_scores=_scores(row["free_scores"]) if row["free_scores"] else None,
        tool_confidence=row["tool_confidence"],
        signals=_numbers(row["signals"]) if row["signals"] else {},
        signal_log_odds=row["signal_log_odds"],
    )
    verdict = Verdict(
        flagged=row["flagged"],
        stage_in_doubt=row["stage_in_doubt"],
        p_correct=row["p_correct"],
        doubt=row["doubt"],
        fixed_doubt=row["fixed_doubt"],
    )
    return AnswerParts(turn, Evidence(tokens=row["tokens_spent"]), assessment, verdict)


def as_in_columns(whole: AnswerParts) -> AnswerParts:
    """What `in_columns` would give for its row, without parsing anything."""
    turn, evidence, assessment, verdict = whole
    return AnswerParts(
        Turn(
            id=turn.id,
            service=turn.service,
            model=turn.model or None,
            trace_id=turn.trace_id,
            response_id=turn.response_id,
            session_id=turn.session_id,
            library=(turn.library or "")[:LONGEST_NAME] or None,
            tags=turn.tags,
        ),
        Evidence(tokens=evidence.tokens),
        Assessment(
            scores=assessment.scores,
            methods=assessment.methods,
            free_scores=assessment.free_scores,
            tool_confidence=assessment.tool_confidence,
            signals=assessment.signals,
            signal_log_odds=assessment.signal_log_odds,
        ),
        Verdict(
            flagged=verdict.flagged,
            stage_in_doubt=verdict.stage_in_doubt,
            p_correct=verdict.p_correct,
            doubt=verdict.doubt,
            fixed_doubt=verdict.fixed_doubt,
        ),
    )


def layer_between(below: AnswerParts, above: AnswerParts) -> Layer:
    return Layer(*map(_changed, below, above))


def with_layers(below: AnswerParts, layers: Iterable[Layer]) -> AnswerParts:
    changes: list[dict[str, Any]] = [{} for _ in below]
    for layer in layers:
        for fields, more in zip(changes, astuple(layer), strict=True):
            fields |= more
    return AnswerParts._make(replace(part, **c) for part, c in zip(below, changes, strict=True))


def _changed(old: Struct, new: Struct) -> dict[str, Any]:
    if old is new or old == new:
        return {}
    values = astuple(new)
    return dict(
        compress(zip(new.__struct_fields__, values, strict=True), map(ne, astuple(old), values))
    )
