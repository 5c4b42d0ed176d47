"""One turn on its way through resampling, and whether more draws could change its flag."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest
from sidecar.domain.evidence import Branch, Evidence, Method, Sample, Share, Vote
from sidecar.domain.turn import Turn
from sidecar.evidence.replay import sample_length
from sidecar.providers.entailment import Sameness
from sidecar.providers.model import Model
from sidecar.providers.needs import Route
from sidecar.uncertainty import served_vote

Flag = Callable[[Evidence], bool | None]

# The least and the most likely that a drawn token can be reported to be.
_LOGPROBS = (0.0, -999.0)
# As many as `samples` allows, and more than a closed set has.
_MOST_MEANINGS = 200
SEMANTIC = "semantic_entropy"
PREDICTIVE = "predictive_entropy"
MARGINAL = "marginal_entropy"
ENSEMBLE = "ensemble_certainty"
JUDGE = "judge_doubt"
STEPS = "step_certainty"


def is_decided(
    evidence: Evidence,
    flag: Flag,
    samples_left: int,
    votes_left: int,
    served: Vote | None,
    branches_left: bool = False,
) -> bool:
    """Whether the flag is the same now as after the most extreme draws that could follow.

    The flag must be monotone in each score, as thresholds are and a learned risk need not be:
    then what holds at the extremes holds between them.
    """
    now = flag(evidence)
    endings = product(
        _sample_endings(evidence.samples, samples_left),
        _vote_endings(evidence.votes, votes_left, served),
        _branch_endings(evidence.branches, branches_left),
    )
    return now is not None and all(
        flag(
            replace(
                evidence,
                samples=evidence.samples + samples,
                votes=evidence.votes + votes,
                branches=branches,
            )
        )
        == now
        for samples, votes, branches in endings
    )


def _sample_endings(drawn: tuple[Sample, ...], left: int) -> Iterator[tuple[Sample, ...]]:
    """Entropy is least when all join the largest meaning, and most when each has its own."""
    yield ()
    if not left:
        return
    meanings = Counter(sample.meaning or 0 for sample in drawn)
    largest = max(meanings, key=meanings.__getitem__, default=0)
    unused = max(meanings, default=0) + 1
    for logprob in _LOGPROBS:
        yield (Sample("?", (logprob,), largest),) * left
        yield tuple(Sample("?", (logprob,), unused + index) for index in range(left))


def _branch_endings(known: tuple[Branch, ...], left: bool) -> Iterator[tuple[Branch, ...]]:
    """All outcomes lead to one meaning, or to as many as can be; weighed exactly, or drawn."""
    yield known
    for meanings, draws in product((1, _MOST_MEANINGS), (0, 1)) if left else ():
        replies = tuple(Share("?", 1 / meanings, meaning) for meaning in range(meanings))
        yield (Branch(("?",), 1.0, replies, draws),)


def _vote_endings(
    cast: tuple[Vote, ...], left: int, served: Vote | None
) -> Iterator[tuple[Vote, ...]]:
    """All go to the served decision, all to one other, or each to a new one."""
    yield ()
    if not (left and served):
        return
    decisions = {(vote.choice, vote.parameters) for vote in (*cast, served)}
    for choice, parameters in {*decisions, ("(another)", None)}:
        yield (Vote(choice, parameters, "?"),) * left
    yield tuple(Vote(f"(another {index})", None, "?") for index in range(left))


@dataclass(frozen=True)
class EvidenceTask:
    turn: Turn
    evidence: Evidence = field(default_factory=Evidence)  # What a record brought; it is kept.
    # Gives the flag that some evidence would lead to. With it, draws may stop early.
    flag: Flag | None = None
    replay: bool = True  # False: only group the samples that it has.
    seed: int = 0
    methods: Sequence[Method] = ("samples", "votes")
    withheld: Mapping[Method, str] = field(default_factory=dict)  # Why others are not used.
    earlier: Sequence[Turn] = ()  # Stored turns of its session that its messages leave out.
    was_judged_wrong: bool = False  # The judge has flagged an earlier answer of its session.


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
    needs_room: bool = False  # A sample of the usual length was too short for its model.

    def sample_length(self, most: int) -> int:
        return most if self.needs_room else sample_length(self.turn, most)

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
