"""An answer as every command and route returns it."""

from sidecar.domain.answer import Answer, AnswerTool, StoredAnswer
from sidecar.redaction.text_state import text_state
from sidecar.signals.registry import BOUGHT_SIGNALS
from sidecar.signals.wording import reason_text, worded


def present(scored: StoredAnswer) -> Answer:
    turn, assessment, verdict = scored.turn, scored.assessment, scored.verdict
    tools = tuple(
        AnswerTool(
            name=use.name,
            kind=reading.kind,
            arguments=use.arguments,
            result=use.result,
            error=use.error,
            entropy=reading.entropy,
            reason=reading.reason,
            distribution=reading.distribution,
            scores=reading.scores,
        )
        for use, reading in zip(turn.tools, assessment.tools, strict=True)
    )
    not_bought = [name for name in BOUGHT_SIGNALS if name in assessment.unavailable]
    return Answer(
        id=turn.id,
        trace_id=turn.trace_id,
        response_id=turn.response_id,
        session_id=turn.session_id,
        tags=turn.tags,
        time=scored.time,
        service=turn.service,
        model=turn.model,
        request_model=turn.request_model,
        status=scored.status,
        text=text_state(turn),
        question=turn.question,
        answer=turn.answer,
        token_logprobs=tuple(token.logprob for token in turn.tokens) if turn.tokens else None,
        tools=tools,
        steps=turn.steps,
        doubt=verdict.doubt,
        findings=tuple(map(worded, assessment.findings)),
        signals={**assessment.signals, **dict.fromkeys([*assessment.unmeasured, *not_bought])},
        scores=assessment.scores,
        free_scores=assessment.free_scores,
        unavailable=assessment.unavailable
        | {name: reason_text(name, code) for name, code in assessment.unmeasured.items()}
        | ({"p_correct": verdict.uncalibrated} if verdict.uncalibrated else {}),
        methods=assessment.methods,
        notes=assessment.notes,
        gaps={str(gap): reason for gap, reason in turn.gaps.items()},
        score_version=scored.score_version,
        ensemble=assessment.ensemble,
        step_certainty=assessment.step_certainty,
        predicted_class=assessment.predicted_class,
        p_correct=verdict.p_correct,
        p_correct_interval=verdict.p_correct_interval,
        stage_in_doubt=verdict.stage_in_doubt,
        flagged=verdict.flagged,
        flag_reasons=verdict.flag_reasons,
        audit=scored.audit,
        tokens_spent=scored.evidence.tokens,
        label=scored.label,
        true_label=scored.true_label,
    )
