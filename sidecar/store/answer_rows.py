"""Turns an answer into its rows, and back. `layers` says how they are laid out."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from sidecar.calibration.columns import true_share
from sidecar.calibration.terms import packed_terms
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import METHODS
from sidecar.domain.findings import StoredFinding
from sidecar.domain.ids import draw
from sidecar.domain.turn import Turn
from sidecar.store import reasons
from sidecar.store.bodies import Body, body_of, with_requests, with_results
from sidecar.store.layers import (
    LONGEST_NAME,
    AnswerParts,
    Layer,
    as_in_columns,
    in_columns,
    layer_between,
    with_layers,
)
from sidecar.store.packing import pack, unpack
from sidecar.store.reasons import ReasonSet
from sidecar.store.stripping import EXPIRED, bare_parts, marked_removed
from sidecar.store.texts import NewText

_encode = msgspec.json.Encoder().encode
_layer = msgspec.json.Decoder(Layer).decode
_body = msgspec.json.Decoder(Body).decode
_findings = msgspec.json.Decoder(tuple[StoredFinding, ...]).decode


class AnswerRows(NamedTuple):
    answers: list[dict[str, Any]]
    reasons: dict[int, ReasonSet]  # By code.
    texts: list[NewText]


def rows_of(stored: Sequence[StoredAnswer], with_class_names: Sequence[bool]) -> AnswerRows:
    """Each stage runs over the whole batch, which takes a third less time than one by one."""
    whole = [
        AnswerParts(each.turn, each.evidence, each.assessment, each.verdict) for each in stored
    ]
    bare = list(map(bare_parts, whole, with_class_names))
    facts = list(map(layer_between, list(map(as_in_columns, whole)), bare))
    sets = list(map(_reason_set, stored, facts))
    codes = list(map(reasons.code_of, sets))
    rows = list(map(_columns, stored))
    for row, code, encoded in zip(rows, codes, list(map(_encode, facts)), strict=True):
        row["reasons_code"], row["facts"] = code, pack(encoded)
    texts = list(map(_text, stored, bare, whole, with_class_names))
    for text, scored in zip(texts, stored, strict=True):
        text.row["terms"] = packed_terms(scored.turn)
    for text in texts:
        text.row["body"] = pack(text.row["body"])
    return AnswerRows(rows, dict(zip(codes, sets, strict=True)), texts)


def answer_of(row: Mapping[Any, Any], chains: Mapping[str, Sequence[bytes]] | None) -> StoredAnswer:
    """`row` has the columns of its text and its reasons too. No `chains` gives no requests."""
    layers = [_layer(row["reasons"] or b"{}"), _layer(unpack(row["facts"]))]
    body = row["body"] and _body(unpack(row["body"]))
    if body:
        body.layer.turn |= {"question": row["question"], "answer": row["reply"]}
        if row["borrowed_findings"]:
            body.layer.assessment["findings"] = _findings(row["borrowed_findings"])
        layers.append(body.layer)
    turn, evidence, assessment, verdict = with_layers(in_columns(row), layers)
    if body:
        turn = with_results(turn, body)
        turn = turn if chains is None else with_requests(turn, body, chains)
    elif not turn.text_removed:
        turn = marked_removed(turn, EXPIRED)
    return StoredAnswer(
        turn=turn,
        evidence=evidence,
        assessment=assessment,
        verdict=verdict,
        borrowed_since=row["borrowed_since"],
        **{name: row[name] for name in (*_STATE, "label", "true_label")},
    )


def turn_size(turn: Turn) -> int:
    """What reading it as an earlier turn of its session takes."""
    if not turn.session_id:
        return 0
    return len(_encode(replace(turn, request=None, partial_request=None, call_request=None)))


# The fields of `StoredAnswer` that are columns as they are. `save_labels` writes the label.
_STATE = (
    *("status", "received_at", "audit", "audit_rate", "score_version", "revision", "settle_by"),
    *("settled", "announced", "withheld", "arrival", "exchange", "disputes", "turns_read"),
    "priority",
)
_state_of = attrgetter(*_STATE)


def _columns(scored: StoredAnswer) -> dict[str, Any]:
    turn, assessment, verdict = scored.turn, scored.assessment, scored.verdict
    tools = sorted({use.name[:LONGEST_NAME] for use in turn.tools}) if len(turn.tools) > 1 else ()
    spent = scored.evidence.method_tokens
    codes = sorted({each.code for each in assessment.findings if each.turns_ago <= 0})
    return {
        **assessment.measures(),
        **dict(zip(_STATE, _state_of(scored), strict=True)),
        "id": turn.id,
        "trace_id": turn.trace_id,
        "response_id": turn.response_id,
        "session_id": turn.session_id,
        "service": turn.service,
        "model": turn.model or "",
        "library": (turn.library or "")[:LONGEST_NAME],
        "tool": turn.tools[0].name[:LONGEST_NAME] if turn.tools else None,
        "tool_names": _encode(tools).decode() if len(tools) > 1 else None,
        "predicted_class": assessment.predicted_class and assessment.predicted_class[:LONGEST_NAME],
        "time": scored.time,
        "turn_size": turn_size(turn),
        "methods": _encode(assessment.methods).decode(),
        "free_scores": assessment.free_scores and _encode(assessment.free_scores).decode(),
        "signals": _encode(assessment.signals).decode() if assessment.signals else None,
        "finding_codes": _encode(codes).decode() if codes else None,
        "tags": _encode(turn.tags).decode() if turn.tags else None,
        "signal_log_odds": assessment.signal_log_odds,
        "doubt": verdict.doubt,
        "fixed_doubt": verdict.fixed_doubt,
        "free_verdict": verdict.free and _encode(verdict.free).decode(),
        "p_correct": verdict.p_correct,
        "flagged": verdict.flagged,
        "stage_in_doubt": verdict.stage_in_doubt,
        "sample_key": draw("lot", turn.id),
        "tokens_spent": scored.evidence.tokens,
        "method_tokens": _encode([spent.get(m, 0) for m in METHODS]).decode() if spent else None,
        "true_share": true_share(assessment.ensemble, scored.true_label),
    }


def _reason_set(scored: StoredAnswer, facts: Layer) -> ReasonSet:
    week = reasons.week_of(scored.received_at)
    return ReasonSet(scored.group, week, _encode(reasons.taken_from(facts)))


def _text(
    scored: StoredAnswer, bare: AnswerParts, whole: AnswerParts, with_class_names: bool
) -> NewText:
    turn, findings, borrowed = scored.turn, scored.assessment.findings, None
    borrowed_since = None if turn.text_removed else scored.borrowed_since
    if borrowed_since and (own := _without_earlier_quotes(findings)) != findings:
        borrowed = _encode(findings).decode()
        whole = whole._replace(assessment=replace(whole.assessment, findings=own))
    body, chains = body_of(bare, whole)
    encoded = _encode(body)
    size = len(encoded) + len(turn.question or "") + len(turn.answer or "")
    size += sum(len(piece) for chain in chains.values() for piece in chain)
    row = {
        "answer_id": turn.id,
        "received_at": scored.received_at,
        "size": 0 if turn.text_removed else size,
        "with_class_names": with_class_names,
        "borrowed_since": borrowed_since,
        "borrowed_findings": borrowed,
        "question": turn.question,
        "reply": turn.answer,
        "body": encoded,
    }
    return NewText(row, turn.service, chains)


def _without_earlier_quotes(findings: Sequence[StoredFinding]) -> tuple[StoredFinding, ...]:
    return tuple(replace(f, quote=None, detail=None) if f.turns_ago > 0 else f for f in findings)
