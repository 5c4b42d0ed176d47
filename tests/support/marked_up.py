"""An answer with markup in every field that a trace, a model or a reviewer can fill."""

from sidecar.domain.chat import ChatRequest, Message, Token
from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.turn import ToolUse, Turn
from sidecar.pipeline.intake import FeedbackMessage, accept_feedback
from sidecar.store import answers

FIELDS = (
    *("id", "service", "model", "trace", "response", "session", "question", "reply", "system"),
    *("tool", "argument", "class", "document", "error", "result", "gap", "sample", "wording"),
    *("vote", "paraphrase", "problem", "reviewer", "comment", "truth"),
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
        request=ChatRequest((Message("system", marked("system")), Message("user", "Hello"))),
        gaps={"call_logprobs": marked("gap")},
    )
    samples = [(marked("sample"), 0), (marked("wording"), 0), ("No.", 1)]
    evidence = Evidence(
        samples=tuple(Sample(text, meaning=meaning) for text, meaning in samples),
        votes=(Vote(marked("vote"), question=marked("paraphrase")),) * 2,
        problems={"ensemble_certainty": marked("problem")},
    )
    with context.work() as work:
        answers.add(work.connection, [work.scorer.score(turn, evidence, work.now)])
    said = {"reviewer": marked("reviewer"), "comment": marked("comment")}
    given = {"answer_id": turn.id, "correct": False, "true_label": marked("truth"), **said}
    accept_feedback(context, [FeedbackMessage([given], context.clock())], "api")
