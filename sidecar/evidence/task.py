"""One turn on its way through resampling."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.evidence.replay import sample_length
from sidecar.evidence.stopping import Flag, is_decided
from sidecar.providers.entailment import Sameness
from sidecar.providers.model import Model
from sidecar.providers.needs import Route
from sidecar.uncertainty import served_vote

SEMANTIC = "semantic_entropy"
PREDICTIVE = "predictive_entropy"
MARGINAL = "marginal_entropy"
ENSEMBLE = "ensemble_certainty"


@dataclass(frozen=True)
class EvidenceTask:
    turn: Turn
    evidence: Evidence = field(default_factory=Evidence)  # What a record brought; it is kept.
    # Gives the flag that some evidence would lead to. With it, draws may stop early.
    flag: Flag | None = None
    replay: bool = True  # False: only group the samples that it has.
    seed: int = 0


@dataclass
class TurnInProgress:
    task: EvidenceTask
    evidence: Evidence
    sameness: Sameness | None = field(default=None, kw_only=True)  # Keeps the judge's verdicts.

    @property
    def turn(self) -> Turn:
        return self.task.turn

    def update(self, **changes: Any) -> None:
        self.evidence = replace(self.evidence, **changes)

    def spend(self, tokens: int) -> None:
        self.update(tokens=self.evidence.tokens + tokens)

    def explain(self, score: str, problem: str | None) -> None:
        """Give the reason for a missing score, or a caveat for one that is there."""
        known = self.evidence.problems.get(score)
        if problem and problem not in (known or ""):
            text = f"{known}; {problem}" if known else problem
            self.update(problems=self.evidence.problems | {score: text})


@dataclass
class Replay(TurnInProgress):
    """A case whose request can be put to a model."""

    route: Route
    model: Model
    request: ChatRequest
    samples_left: int = 0
    votes_left: int = 0
    branches_left: bool = False
    thinks: bool = False  # Its model's reasoning has used up a sample of the usual length.

    def sample_length(self, most: int) -> int:
        return most if self.thinks else sample_length(self.turn, most)

    def is_decided(self) -> bool:
        """Never before the first draw: a job exists because something was worth measuring."""
        flag, evidence = self.task.flag, self.evidence
        drawn = evidence.drawn or evidence.outcomes or evidence.branches
        if flag is None or not (drawn or evidence.votes):
            return False
        return is_decided(
            evidence,
            flag,
            self.samples_left,
            self.votes_left,
            served_vote(self.turn),
            self.branches_left,
        )

    def mark_stopped(self, *scores: str) -> None:
        self.update(stopped_early=self.evidence.stopped_early + scores)
