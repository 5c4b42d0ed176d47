"""Plain words for the scores and the stages."""

from sidecar.domain.scores import Stage

_SCORES = {
    "tool_entropy": "Doubt of the tool",
    "tool_confidence": "Confidence of the tool",
    "predictive_entropy": "Doubt in the wording",
    "semantic_entropy": "Doubt in the meaning",
    "sta_p": "Tool plus wording",
    "sta_s": "Tool plus meaning",
    "marginal_entropy": "Doubt over the tool's outcomes",
    "ensemble_certainty": "Agreement of the votes",
    "served_share": "Votes for what was served",
    "call_confidence": "Confidence in the call",
    "risk": "Learned risk",
}

STAGES: dict[Stage, str] = {"call": "The call", "tool": "The tool", "answer": "The reply"}

DOUBTS: dict[Stage, str] = {
    "call": "The model was unsure what to call",
    "tool": "The tool was unsure",
    "answer": "The model was unsure of its reply",
}


def score(name: str) -> str:
    return _SCORES.get(name, name)
