"""Scores a turn from its evidence. Pure: no I/O, no clock, no model."""

from sidecar.uncertainty.assessment import assess, needs_judge
from sidecar.uncertainty.entropy import entropy
from sidecar.uncertainty.labels import known_labels, label_in
from sidecar.uncertainty.semantic import group_meanings
from sidecar.uncertainty.thinking import visible_logprobs, visible_text
from sidecar.uncertainty.votes import NO_TOOL, evidence_of, served_vote, vote_of

__all__ = [
    "NO_TOOL",
    "assess",
    "entropy",
    "evidence_of",
    "group_meanings",
    "known_labels",
    "label_in",
    "needs_judge",
    "served_vote",
    "visible_logprobs",
    "visible_text",
    "vote_of",
]
