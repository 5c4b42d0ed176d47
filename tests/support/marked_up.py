"""An answer with markup in every field that a trace, a model or a reviewer can fill."""

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Message, Token, ToolCall
from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.findings import StoredFinding
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import ToolUse, Turn
from sidecar.ingest.intake import FeedbackMessage, accept_feedback
from sidecar.signals.registry import FINDING_KINDS
from sidecar.store import answers

FIELDS = (
    *("id", "service", "model", "trace", "response", "session", "question", "reply", "system"),
    *("tool", "argument", "class", "document", "error", "result", "gap", "sample", "wording"),
    *("vote", "paraphrase", "problem", "reviewer", "comment", "truth"),
    *("tag", "own", "agent", "thought", "crash", "earlier", "called", "next", "quote", "detail"),
)


def marked(field):
    return f"'\"></title></textarea><img class=planted src=/planted>{{{{7*7}}}}&amp;{field}"


def store_marked_up(context):
    odds = {marked("class"): 0.55, "other": 0.45}
    documents = [{"content": marked("document"), "score": 0.8}, {"content": "b", "score": 0.7}]
    turn = Turn(
        id=marked("id"),
        service=marked("service"),
        model=marked("model"),
        trace_id=marked("trace"),
        response_id=marked("response"),
        session_id=marked("session"),
        question=marked("question"),
        answer=marked("reply"),
        tokens=(Token(-2.0, marked("reply")),),
        tools=(
            ToolUse(marked("tool"), marked("argument"), {"probabilities": odds}),
            ToolUse("search", result=documents, retriever=True),
            ToolUse("broken", result=marked("result"), error=marked("error")),
        ),
        steps=(
            TurnStep("agent", marked("agent"), error=marked("crash")),
            TurnStep("model", parent=0, text=marked("thought")),
            *(TurnStep("tool", tool=number) for number in range(3)),
            TurnStep("model"),
        ),
        tags={marked("key"): marked("tag")},
        own_signals={marked("own"): 1.5},
        next_message=marked("next"),
        request=ChatRequest(
            (
                Message("system", marked("system")),
                Message("user", marked("earlier")),
                Message("assistant", tool_calls=(ToolCall(marked("called"), {}, "c"),)),
                Message("tool", "Error: down", tool_call_id="c"),
                Message("assistant", "Sorry."),
                Message("user", "Hello"),
            )
        ),
        gaps={"call_logprobs": marked("gap")},
    )
    samples = [(marked("sample"), 0), (marked("wording"), 0), ("No.", 1)]
    evidence = Evidence(
        samples=tuple(Sample(text, meaning=meaning) for text, meaning in samples),
        votes=(Vote(marked("vote"), question=marked("paraphrase")),) * 2,
        problems={"ensemble_certainty": marked("problem")},
    )
    with context.transaction() as tx:
        scored = tx.scorer.score(turn, evidence, tx.now)
        findings = [
            StoredFinding(code, 4, quote, marked("tool"), marked("detail"))
            for code, kind in FINDING_KINDS.items()
            if "{detail}" in kind.message
            for quote in (marked("quote"), "<img class=planted")
        ]
        assessment = replace(scored.assessment, findings=tuple(findings))
        answers.add(tx.connection, [replace(scored, assessment=assessment)])
    said = {"reviewer": marked("reviewer"), "comment": marked("comment")}
    given = {"answer_id": turn.id, "correct": False, "true_label": marked("truth"), **said}
    accept_feedback(context, [FeedbackMessage([given], context.clock())], "api")
